"""The files of a finished map. They are built aside, checked, and only then put in place."""

import csv
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import rasterio

from skyshot.datasets.classes import ClassInfo
from skyshot.imagery.display import Display
from skyshot.imagery.sources import GDAL_OPTIONS
from skyshot.mapping.output import rasters
from skyshot.mapping.output.canvas import Canvas
from skyshot.mapping.output.cog import to_cog
from skyshot.mapping.output.legend import Entry, gdal_sidecar, make_legend, qgis_style
from skyshot.mapping.output.polygons import DRIVERS, write_polygons
from skyshot.mapping.output.preview import draw_preview
from skyshot.report.predictions import as_text
from skyshot.support.errors import SkyshotError, UsageError, first_line
from skyshot.support.files import atomic


@dataclass(frozen=True)
class ClassArea:
    code: int
    label: str
    pixels: int
    share: float
    """Of all that has a class, from 0 to 1."""
    hectares: float | None
    """None where the scene is not georeferenced."""


def output_files(path: Path) -> dict[str, Path]:
    """The map comes last, so that where it exists the rest do."""
    if path.suffix.lower() not in (".tif", ".tiff", *DRIVERS):
        raise UsageError(f"A map is a .tif, .gpkg or .geojson file, not {path.name}.")
    files = {"preview": Path(f"{path}.png"), "areas": Path(f"{path}.csv")}
    if path.suffix.lower() not in DRIVERS:
        files |= {"names": Path(f"{path}.aux.xml"), "style": path.with_suffix(".qml")}
    return files | {"map": path}


def write_outputs(
    canvases: Sequence[Canvas],
    classes: Sequence[ClassInfo],
    display: Display,
    folder: Path,
    path: Path,
    unsure: bool,
) -> list[ClassArea]:
    files, scenes = output_files(path), [canvas.scene for canvas in canvases]
    drafts = {kind: folder / f"{kind}{file.suffix.lower()}" for kind, file in files.items()}
    legend, cog = make_legend(classes, unsure), folder / "map.tif"
    for left_over in (*folder.glob("*.tif*"), *drafts.values()):
        left_over.unlink(missing_ok=True)
    try:
        with rasterio.Env(**GDAL_OPTIONS):
            parts = [folder / f"scene-{index}.tif" for index in range(len(canvases))]
            for canvas, part in zip(canvases, parts, strict=True):
                painted = rasters.write_blocks(part, rasters.grid_of(canvas.scene), legend, canvas.paint)
                if len(parts) > 1 and rasters.tally(part, len(legend))[0][1:].sum() != painted:
                    raise OSError("it does not read back as it was written")
            whole = folder / "merged.tif" if len(parts) > 1 else parts[0]
            if len(parts) > 1:
                painted = rasters.merge(parts, whole, rasters.common_grid(scenes), legend)
            if not painted:
                raise SkyshotError("Nothing is left to map: it is all nodata, masked, or outside `aoi=`.")
            to_cog(whole, cog)
            areas = _areas(cog, legend, painted)
            shares = [(entry, area.share) for entry, area in zip(legend, areas, strict=True)]
            draw_preview(cog, canvases, display, shares, drafts["preview"])
            _write_areas(areas, drafts["areas"])
            if "style" in files:
                cog.replace(drafts["map"])
                drafts["names"].write_bytes(gdal_sidecar(legend))
                drafts["style"].write_bytes(qgis_style(legend))
            else:
                write_polygons(cog, drafts["map"], path.stem, legend)
    except SkyshotError:
        raise
    except Exception as error:  # GDAL's errors come in many classes, some of them private.
        raise SkyshotError(
            f"Cannot build the map in {folder} ({first_line(error)}). If the disk is full, free some space "
            "and run again to resume."
        ) from error
    with ExitStack() as together:
        for kind, file in reversed(files.items()):
            shutil.copyfile(drafts[kind], together.enter_context(atomic(file)))
    return areas


def _areas(cog: Path, legend: Sequence[Entry], painted: int) -> list[ClassArea]:
    counts, metres = rasters.tally(cog, len(legend))
    if counts[1:].sum() != painted:  # On a full disk, GDAL may fail without saying so.
        raise OSError("it does not read back as it was written")
    sizes = counts if metres is None else metres
    return [
        ClassArea(
            entry.code,
            entry.label,
            int(counts[entry.code]),
            float(sizes[entry.code] / sizes[1:].sum()),
            None if metres is None else float(metres[entry.code] / 10_000),
        )
        for entry in legend
    ]


def _write_areas(areas: Sequence[ClassArea], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(["code", "label", "pixels", "hectares", "percent"])
        for area in areas:
            hectares = "" if area.hectares is None else f"{area.hectares:.4f}"
            writer.writerow(
                [area.code, as_text(area.label), area.pixels, hectares, f"{100 * area.share:.2f}"]
            )
