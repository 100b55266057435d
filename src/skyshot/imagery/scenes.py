"""Scenes: sources of any size that have been looked over once, and are then read a window at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from skyshot.imagery.bands import Bands, choose_bands, false_colour, natural_bands, require_bands
from skyshot.imagery.fill import Fill, find_fill, without_empty_bands
from skyshot.imagery.offsets import CIRRUS_BANDS, sure_offset
from skyshot.imagery.opening import SceneLike, open_sources
from skyshot.imagery.options import DEFAULT_OPTIONS, ReadOptions
from skyshot.imagery.overviews import PATCH, Patches, read_overview
from skyshot.imagery.raster import Raster
from skyshot.imagery.resampling import averaged
from skyshot.imagery.source import Shape, Source
from skyshot.support.errors import ImageError, some
from skyshot.support.progress import log
from skyshot.support.version import work_key

OVERVIEW_SIDE = 1024


class Scene:
    """A source, with its fill known. It never changes, so every read gives the same answer."""

    def __init__(self, source: Source, fill: Fill, patches: Patches | None = None, shift: float = 0) -> None:
        self.source, self.fill = source, fill
        self.patches = patches
        """What the overview holds, if the scene was too large to be thinned."""
        self.shift = shift
        """What is added to every value, to match other imagery."""
        self.name, self.files = source.name, list(source.files)
        self.layout, self.units, self.numbers = source.layout, source.units, tuple(source.bands)
        self.width, self.height = source.width, source.height
        self.crs, self.transform, self.metres = source.crs, source.transform, source.metres

    @property
    def whole(self) -> Window:
        return self.source.whole

    @cached_property
    def identity(self) -> str:
        """Equal for scenes that read the same. Files are told by their sizes and dates, and are not read."""
        zones = [None if each.zone is None else np.packbits(each.zone).tobytes() for each in self.fill.blanks]
        grid = self.width, self.height, self.crs and self.crs.to_wkt(), tuple(self.transform)
        bands = [(number, band[1:]) for number, band in self.source.bands.items()]
        return work_key(repr((self.source.stamp(), bands, self.layout, grid, self.fill, zones, self.shift)))

    def shifted(self, amount: float) -> Scene:
        return Scene(self.source, self.fill, self.patches, self.shift + amount) if amount else self

    def read(self, window: Window, shape: Shape | None = None) -> Raster:
        """A window, resampled to `shape` (rows, columns) if one is given."""
        if shape in (None, (window.height, window.width)):
            stored = self._stored(window)
        elif self.source.has_overviews and self.fill.is_declared:
            stored = self._without_fill(self.source.stored(window, shape, smooth=True), window)
        else:
            # GDAL would average the fill that it does not know of into the data.
            stored = averaged(self._stored, window, shape or (0, 0), len(self.numbers))
        return replace(self.source.physical(stored).shifted(self.shift), ground=self.source.ground(window))

    def thinned(self, window: Window, shape: Shape) -> Raster:
        """Every so many pixels of a window, which is quicker than their averages."""
        stored = self._without_fill(self.source.stored(window, shape), window)
        return self.source.physical(stored).shifted(self.shift)

    def _stored(self, window: Window) -> Raster:
        margin = self.fill.margin
        wider = Window(
            window.col_off - margin,
            window.row_off - margin,
            window.width + 2 * margin,
            window.height + 2 * margin,
        ).crop(self.height, self.width)
        top, left = window.row_off - wider.row_off, window.col_off - wider.col_off
        stored = self._without_fill(self.source.stored(wider), wider)
        return stored.cut(slice(top, top + window.height), slice(left, left + window.width))

    def _without_fill(self, stored: Raster, window: Window) -> Raster:
        return stored.hiding(self.fill.covers(stored, window))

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
    paths: Sequence[SceneLike], options: ReadOptions = DEFAULT_OPTIONS, all_bands: bool = False
) -> list[tuple[Scene, Raster]]:
    """Each scene with its overview, thinned so that the overviews together fit in memory.

    Files of one band each that cover the same ground are one scene. Without `all_bands`, a scene holds only
    the bands that are shown as red, green and blue. With it, those need not be known, and the scene holds
    every band but empty ones, alpha, heat, quality flags and the panchromatic band.
    """
    sources = open_sources(paths)
    side = max(64, round(OVERVIEW_SIDE / len(sources) ** 0.5))
    return [_look_over(source, options, all_bands, side) for source in sources]


def _look_over(whole: Source, options: ReadOptions, all_bands: bool, side: int) -> tuple[Scene, Raster]:
    name = whole.name
    if whole.unrectified:
        raise ImageError(f"{name} is placed by control points, not on a grid. Warp it first, with gdalwarp.")
    shown: Bands = ()
    if not all_bands or options.bands or natural_bands(whole.layout):
        shown = choose_bands(whole.layout, options.bands, name)
    source = whole.only(
        sorted({*whole.data_bands, *shown}) if all_bands else list(dict.fromkeys(shown)), shown
    )
    stored, patches = read_overview(source, side)
    stored = without_empty_bands(stored, source, options.nodata)
    require_bands(shown, stored.numbers, name)
    if empty := [number for number in source.bands if number not in stored.numbers]:
        log.info(f"{name} has no data in band {some(empty)}, which is left out.")
        source = source.only(stored.numbers, shown or list(source.bands))

    is_thinned = stored.values.shape[:2] != (source.height, source.width)
    slack = 2 * PATCH if patches else 2 * is_thinned
    fill = find_fill(stored, source, shown or false_colour(stored.numbers), options.nodata, slack)
    covered = fill.covers(stored, source.whole)
    if fill.undeclared:
        log.info(
            f"{name} has undeclared fill ({', '.join(fill.undeclared)}), which is taken for nodata. "
            'If it is ground, give `nodata="none"`.'
        )
    if source.is_product and is_thinned and source.has_overviews and covered.any():
        from scipy.ndimage import maximum_filter

        # A product's own overviews have averaged its zeros into the pixels beside them.
        covered = maximum_filter(covered, 5)
    stored = stored.hiding(covered)
    if (corrected := source.true_to(stored)) is not source:
        log.info(f"{name} has had Sentinel-2's offset taken off already, whatever its metadata says.")
    overview = corrected.physical(stored)
    return Scene(corrected, fill, patches), replace(overview, offset=_offset(whole, overview, side))


def _offset(whole: Source, overview: Raster, side: int) -> int | None:
    offset = sure_offset(overview)
    if offset is None and whole.layout.is_sentinel2 and set(CIRRUS_BANDS) <= set(whole.bands):
        cirrus, _ = read_overview(whole.only(CIRRUS_BANDS), side // 4)
        cirrus = replace(cirrus.hiding(cirrus.values.min(axis=-1) <= 0), units=overview.units)
        return sure_offset(cirrus)
    return offset
