"""The files of a finished map. They are built aside, checked, and only then put in place."""

import csv
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import rasterio

from skyshot.imagery.pixels import Pixels
from skyshot.imagery.scenes import GDAL_OPTIONS
from skyshot.mapping import rasters
from skyshot.mapping.cog import to_cog
from skyshot.mapping.journal import Journal
from skyshot.mapping.legend import Entry, gdal_sidecar, make_legend, qgis_style
from skyshot.mapping.painting import paint
from skyshot.mapping.polygons import DRIVERS, write_polygons
from skyshot.mapping.preview import draw_preview
from skyshot.mapping.survey import Survey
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
    surveys: Sequence[Survey],
    samples: Sequence[Pixels],
    journal: Journal,
    folder: Path,
    path: Path,
    least: float,
) -> list[ClassArea]:
    files, model, scenes = output_files(path), surveys[0].model, [survey.scene for survey in surveys]
    drafts = {kind: folder / f"{kind}{file.suffix.lower()}" for kind, file in files.items()}
    legend, cog = make_legend(model.classes, unsure=least > 0), folder / "map.tif"
    for left_over in (*folder.glob("*.tif*"), *drafts.values()):
        left_over.unlink(missing_ok=True)
    try:
        with rasterio.Env(**GDAL_OPTIONS):
            parts = [folder / f"scene-{index}.tif" for index in range(len(surveys))]
            for index, (survey, part) in enumerate(zip(surveys, parts, strict=True)):
                painter = partial(paint, survey, journal, index, min_confidence=least)
                painted = rasters.write_blocks(part, rasters.grid_of(survey.scene), legend, painter)
                if len(parts) > 1 and rasters.tally(part, len(legend))[0][1:].sum() != painted:
                    raise OSError("it does not read back as it was written")
            whole = folder / "merged.tif" if len(parts) > 1 else parts[0]
            if len(parts) > 1:
                painted = rasters.merge(parts, whole, rasters.common_grid(scenes), legend)
            if not painted:
                raise SkyshotError("Nothing is left to map: it is all nodata, masked, or outside --aoi.")
            to_cog(whole, cog)
            areas = _areas(cog, legend, painted)
            shares = [(entry, area.share) for entry, area in zip(legend, areas, strict=True)]
            draw_preview(
                cog, list(zip(scenes, samples, strict=True)), model.rendering, shares, drafts["preview"]
            )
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
