"""Scenes: sources of any size that have been looked over once, and are then read a window at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from skyshot.imagery.bands import choose_bands
from skyshot.imagery.fill import Fill, find_fill
from skyshot.imagery.options import DEFAULT_OPTIONS, ReadOptions
from skyshot.imagery.products import is_band_file
from skyshot.imagery.raster import Raster
from skyshot.imagery.sources import Source
from skyshot.support.errors import ImageError, UsageError

OVERVIEW_SIDE = 1024


class Scene:
    """A source, with its undeclared fill known. It never changes, so every read gives the same answer."""

    def __init__(self, source: Source, fill: Fill | None) -> None:
        self.source, self.fill = source, fill
        self.name, self.files, self.layout, self.units = (
            source.name,
            source.files,
            source.layout,
            source.units,
        )
        self.numbers = (1, 2, 3) if source.palette is not None else tuple(source.bands)
        self.width, self.height = source.width, source.height
        self.crs, self.transform, self.metres = source.crs, source.transform, source.metres

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    def read(self, window: Window, shape: tuple[int, int] | None = None) -> Raster:
        """A window, resampled to `shape` (rows, columns) if one is given."""
        raster = self.source.read(window, shape)
        return raster.hiding(self.fill.covers(raster)) if self.fill else raster

    def valid(self, window: Window) -> np.ndarray:
        """Which pixels of a window hold data."""
        valid = self.read(window).valid
        return np.ones((window.height, window.width), bool) if valid is None else valid

    def window_at(self, column: int, row: int, side: int) -> Window:
        """A square from this corner, moved inside the scene, and cut only if the scene is smaller."""
        width, height = min(side, self.width), min(side, self.height)
        return Window(
            min(max(column, 0), self.width - width), min(max(row, 0), self.height - height), width, height
        )


@dataclass(frozen=True)
class Cutout:
    """A window of a scene, as the source of a chip."""

    scene: Scene
    window: Window


def open_scenes(
    paths: Sequence[Path], options: ReadOptions = DEFAULT_OPTIONS, all_bands: bool = False
) -> list[tuple[Scene, Raster]]:
    """Each scene with its overview: all of it, thinned so that the overviews together fit in memory.

    Without `all_bands`, a scene holds only the bands that are shown as red, green and blue.
    """
    if not paths:
        raise UsageError("Give at least one scene.")
    sources = [Source(path) for path in paths]
    lone_bands = [path for path, each in zip(paths, sources, strict=True) if each.layout.is_grey]
    if sum(map(is_band_file, lone_bands)) > 1:
        raise UsageError(f"{paths[0].name} and the others are single bands of a product. Give their folder.")
    if not all_bands:
        sources = [each.only(choose_bands(each.layout, options.bands, each.name)) for each in sources]
    return [_look_over(source, max(64, round(OVERVIEW_SIDE / len(sources) ** 0.5))) for source in sources]


def _look_over(source: Source, side: int) -> tuple[Scene, Raster]:
    if source.unrectified:
        raise ImageError(
            f"{source.name} is placed by control points, not on a grid. Warp it first, with gdalwarp."
        )
    thinning = max(1, max(source.width, source.height) / side)
    shape = max(1, round(source.height / thinning)), max(1, round(source.width / thinning))
    overview = replace(
        source.read(Window(0, 0, source.width, source.height), shape, smooth=False), ground=None
    )
    fill = find_fill(overview, source.name) if source.palette is None else None
    return Scene(source, fill), overview.hiding(fill.covers(overview)) if fill else overview
