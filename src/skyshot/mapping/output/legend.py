"""Each class code's label and colour, and the sidecars from which a GIS shows them."""

import re
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from rasterio.crs import CRS

from skyshot.datasets.classes import ClassInfo
from skyshot.mapping.output.colours import UNSURE_COLOUR, choose_colours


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
    """An entry for each position that a painter may give, from 1."""
    codes = _codes(classes)
    entries = [
        Entry(code, each.label, each.name, colour)
        for each, code, colour in zip(classes, codes, choose_colours(classes), strict=True)
    ]
    return [*entries, Entry(max(codes) + 1, "unsure", "", UNSURE_COLOUR)] if unsure else entries


def _codes(classes: Sequence[ClassInfo]) -> list[int]:
    """A class's own code, or else its position, or else the lowest number that is free."""
    own = {each.code for each in classes}
    codes = [each.code or (None if at in own else at) for at, each in enumerate(classes, start=1)]
    taken = set(codes)
    free = (code for code in count(1) if code not in taken)
    return [code or next(free) for code in codes]


def code_table(legend: Sequence[Entry]) -> np.ndarray:
    """From a position to its code, in the smallest type that holds them all."""
    codes = [0, *(entry.code for entry in legend)]
    return np.array(codes, np.min_scalar_type(max(codes)))


def gdal_sidecar(legend: Sequence[Entry], crs: CRS | None) -> bytes:
    """What a GeoTIFF cannot hold, and GDAL reads from FILE.aux.xml: class names, and some kinds of CRS."""
    root = Element("PAMDataset")
    if crs:
        SubElement(root, "SRS").text = crs.to_wkt(version="WKT2_2019")
    if titles := {entry.code: entry.title for entry in legend}:
        names = SubElement(SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
        for code in range(max(titles) + 1):
            SubElement(names, "Category").text = titles.get(code, "")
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
