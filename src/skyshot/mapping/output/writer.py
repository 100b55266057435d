"""From painted scenes to the finished map. Its files are built aside, and only then put in place."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import rasterio

from skyshot.imagery.display import Display
from skyshot.imagery.scenes import Scene
from skyshot.imagery.sources import GDAL_OPTIONS
from skyshot.mapping.output.areas import ClassArea, measure, write_areas
from skyshot.mapping.output.canvas import Canvas, code_type
from skyshot.mapping.output.dataset import check_dataset_size, to_dataset
from skyshot.mapping.output.drafts import Draft, paint_scenes
from skyshot.mapping.output.files import Files, publish
from skyshot.mapping.output.geotiffs import write_classes, write_probabilities
from skyshot.mapping.output.grids import common_grid
from skyshot.mapping.output.legend import Entry, qgis_style
from skyshot.mapping.output.polygons import write_polygons
from skyshot.mapping.output.preview import draw_preview
from skyshot.mapping.output.sieve import Sieve
from skyshot.support.errors import SkyshotError, UsageError, first_line

if TYPE_CHECKING:
    from xarray import Dataset

MOST_PROBABILITIES = 254


class MapWriter:
    """It is made before any long work, and refuses then what it could not write afterwards."""

    def __init__(
        self,
        scenes: Sequence[Scene],
        legend: Sequence[Entry],
        classes: int,
        files: Files,
        min_area: float,
        tags: Mapping[str, str],
    ) -> None:
        self.tags = tags
        self.legend, self.classes, self.files, self.grid = legend, classes, files, common_grid(scenes)
        self.sieve = Sieve(self.grid, min_area, scenes[0].name) if min_area else None
        if "map" not in files:
            check_dataset_size(self.grid)
        elif "style" not in files and not self.grid.crs:
            raise SkyshotError(
                f"{scenes[0].name} has no coordinate system, so its polygons would have no place. "
                "Write a .tif."
            )
        if "probabilities" in files and classes > MOST_PROBABILITIES:
            raise UsageError(
                f"`probabilities=` holds up to {MOST_PROBABILITIES} classes, and there are {classes:,}. "
                "Choose some with `classes=`."
            )

    def write(self, canvases: Sequence[Canvas], display: Display, folder: Path) -> list[ClassArea] | Dataset:
        """Each class's area, or the map itself if it has no file. `folder` is for the drafts alone."""
        built = {kind: folder / f"{kind}{file.suffix.lower()}" for kind, file in self.files.items()}
        planes = 2 + self.classes * ("probabilities" in built)
        with _building(folder):
            painted = paint_scenes(canvases, self.grid, planes, code_type(self.classes), folder)
            if not painted.filled:
                raise SkyshotError("Nothing is left to map: it is all nodata, masked, or outside `aoi=`.")
            if "probabilities" in built:
                classes = self.legend[: self.classes]
                write_probabilities(painted, classes, built["probabilities"], built["probabilities' crs"])
            draft = self.sieve.apply(painted) if self.sieve else painted
            areas = measure(draft, self.legend)
            if "map" in built:
                shares = [(entry, area.share) for entry, area in zip(self.legend, areas, strict=True)]
                draw_preview(draft, canvases, display, shares, built["preview"])
                write_areas(areas, built["areas"])
                self._write_map(draft, built)
            result = areas if "map" in built else to_dataset(draft, self.legend, areas)
            if built:
                publish(built, self.files)
        return result

    def _write_map(self, draft: Draft, built: Files) -> None:
        if "style" in built:
            write_classes(draft, self.legend, built["map"], built["names"], self.tags)
            built["style"].write_bytes(qgis_style(self.legend))
        else:
            write_polygons(draft, self.legend, built["map"], self.files["map"].stem)


@contextmanager
def _building(folder: Path) -> Iterator[None]:
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir()
        with rasterio.Env(**GDAL_OPTIONS):
            yield
    except Exception as error:
        # GDAL's errors come in many classes, some of them private.
        if not (isinstance(error, OSError) or type(error).__module__.startswith(("rasterio", "pyogrio"))):
            raise
        raise SkyshotError(
            f"Cannot build the map in {folder} ({first_line(error)}). If the disk is full, free some space "
            "and run again to resume."
        ) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
