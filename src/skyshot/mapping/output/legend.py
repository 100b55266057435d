"""Each class code's label and colour, and the sidecars from which a GIS shows them."""

import colorsys
import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from skyshot.datasets.classes import ClassInfo

# A reader expects water to be blue. The first class with one of the words gets the colour.
EXPECTED = {
    "water sea lake ocean": "#1f5fbf",
    "river stream pond water": "#56b4e9",
    "forest woodland tree trees": "#0b6e2e",
    "meadow grass grassland pasture": "#b5e04a",
    "crop crops cropland farmland field fields": "#f2c230",
    "urban residential town city built buildings": "#d7263d",
    "industrial commercial": "#8e44ad",
    "road highway freeway": "#ff7f0e",
    "sand beach desert bare": "#e8d3a2",
    "cloud clouds snow": "#f4f4f4",
}
OTHERS = ("#e377c2", "#17becf", "#8c564b", "#3b2f8f", "#00876c", "#ffb3a7", "#6b6b00", "#c5b0d5", "#222222")
UNSURE_COLOUR = "#9a9a9a"


class Entry(NamedTuple):
    code: int
    label: str
    name: str
    colour: str

    @property
    def title(self) -> str:
        """The label, with the name where the label is a mere code."""
        coded = (
            self.name
            and any(character.isdigit() for character in self.label)
            and self.name != self.label.lower()
        )
        return re.sub(
            r"[\x00-\x1f\ud800-\udfff]", " ", f"{self.label} ({self.name})" if coded else self.label
        )

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.colour[1:]))


def make_legend(classes: Sequence[ClassInfo], unsure: bool) -> list[Entry]:
    expected, others, entries = dict(EXPECTED), list(OTHERS), []
    for code, each in enumerate(classes, start=1):
        if words := next(
            (key for key in expected if set(key.split()) & set(each.name.lower().split())), None
        ):
            colour = expected.pop(words)
        elif others:
            colour = others.pop(0)
        else:  # Steps of the golden angle keep neighbouring codes apart.
            shade = colorsys.hsv_to_rgb(
                code * 0.618034 % 1, 0.45 + 0.25 * (code % 3), 0.95 - 0.3 * (code % 2)
            )
            colour = "#" + bytes(round(255 * part) for part in shade).hex()
        entries.append(Entry(code, each.label, each.name, colour))
    return [*entries, Entry(len(classes) + 1, "unsure", "", UNSURE_COLOUR)] if unsure else entries


def gdal_sidecar(legend: Sequence[Entry]) -> bytes:
    """A GeoTIFF holds colours but no class names. GDAL reads those from FILE.aux.xml."""
    root = Element("PAMDataset")
    names = SubElement(SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for title in ["", *(entry.title for entry in legend)]:
        SubElement(names, "Category").text = title
    return tostring(root, "utf-8")


def qgis_style(legend: Sequence[Entry]) -> bytes:
    """Without this beside the map, QGIS takes its two bands for red and green."""
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(SubElement(root, "pipe"), "rasterrenderer", type="paletted", band="1", opacity="1")
    palette = SubElement(renderer, "colorPalette")
    for entry in legend:
        SubElement(
            palette, "paletteEntry", value=str(entry.code), label=entry.title, color=entry.colour, alpha="255"
        )
    return tostring(root, "utf-8")


def qgis_polygon_style(legend: Sequence[Entry]) -> str:
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr="class")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for entry in legend:
        code = str(entry.code)
        SubElement(categories, "category", value=code, symbol=code, label=entry.title, render="true")
        fill = SubElement(
            SubElement(symbols, "symbol", name=code, type="fill"), "layer", {"class": "SimpleFill"}
        )
        options = SubElement(fill, "Option", type="Map")
        for name, value in {"color": ",".join(map(str, entry.rgb)), "outline_style": "no"}.items():
            SubElement(options, "Option", name=name, value=value, type="QString")
    return tostring(root, "unicode")
