"""A map's classes as the strata of a sample: which there are, and how much ground each has."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from skyshot.datasets.class_raster import NO_CLASS, ClassRaster
from skyshot.datasets.classes import MAX_CLASSES
from skyshot.datasets.placing import Grid
from skyshot.datasets.training_places import TAG, TrainingPlaces
from skyshot.imagery.ground import pixel_areas
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.progress import progress

UNSURE = "unsure"
MAX_UNNAMED_CODES = 100
COLUMNS_MEASURED = 9


def open_map(path: str | os.PathLike[str]) -> ClassRaster:
    if Path(path).suffix.lower() in (".gpkg", ".geojson", ".shp", ".csv"):
        raise UsageError(f"The map must be a raster, and {path} holds shapes. Make the map as a .tif.")
    return ClassRaster(path)


class Tally(NamedTuple):
    values: np.ndarray
    pixels: np.ndarray
    hectares: np.ndarray
    """NaN where the grid is not on the Earth."""


def tally(values: np.ndarray, window: Window, grid: Grid) -> Tally:
    """The ground under each value from 0 up in a window. Classes come in runs, which saves most sorting."""
    is_start = np.ones(values.shape, bool)
    is_start[:, 1:] = values[:, 1:] != values[:, :-1]
    starts = np.flatnonzero(is_start)
    lengths, heads = np.diff(starts, append=values.size), values.ravel()[starts]
    starts, lengths, heads = (each[heads >= 0] for each in (starts, lengths, heads))
    distinct, which = np.unique(heads, return_inverse=True)
    rows, columns = np.divmod(starts, window.width)
    hectares = _run_hectares(grid, window, rows, columns, lengths) if len(starts) else None
    return Tally(distinct, np.bincount(which, lengths).astype(np.int64), np.bincount(which, hectares))


def _run_hectares(
    grid: Grid, window: Window, rows: np.ndarray, columns: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """A pixel's area is measured in every row, and its slow change along the rows at a few columns."""
    down, across = np.arange(window.height), np.linspace(0, window.width - 1, COLUMNS_MEASURED)
    areas = pixel_areas(
        grid.crs,
        grid.transform,
        window.col_off + np.r_[np.full(len(down), across.mean()), across],
        window.row_off + np.r_[down, np.full(len(across), down.mean())],
    )
    if areas is None:
        return np.full(len(rows), np.nan)
    by_row, by_column = np.split(areas, [len(down)])
    widths = np.interp(np.arange(window.width), across, by_column / by_column[COLUMNS_MEASURED // 2])
    before = np.r_[0, widths.cumsum()]
    return by_row[rows] * (before[columns + lengths] - before[columns]) / 10_000


def require_few_codes(raster: ClassRaster, codes: set[int]) -> None:
    unnamed = len(codes - raster.legend.keys())
    if unnamed > MAX_UNNAMED_CODES or len(codes) > MAX_CLASSES:
        raise SkyshotError(
            f"{raster.path} has {unnamed:,} or more values that no legend names, so it does not look like "
            "a raster of classes. If it is one, put a legend.csv of code,label beside it."
        )


@dataclass(frozen=True)
class Strata:
    """One for each label of the map, and for its unsure pixels if it has any. Codes may share a label."""

    raster: ClassRaster
    labels: list[str]
    codes: dict[int, int]
    """Each code's stratum, in the codes' order."""
    by_window: np.ndarray
    """Windows × strata, in pixels."""
    hectares: np.ndarray | None
    fitted_on: TrainingPlaces

    @staticmethod
    def of(raster: ClassRaster) -> Strata:
        fitted_on = TrainingPlaces.from_tag(raster.tags.get(TAG))
        windows, tallies, found = list(raster.windows()), [], set()
        with progress("Measuring the map", len(windows)) as advance:
            for window in windows:
                tallies.append(tally(raster.read(window), window, raster.grid))
                found.update(tallies[-1].values.tolist())
                require_few_codes(raster, found)
                advance(1)
        if all(raster.label(code) == UNSURE for code in found):
            raise SkyshotError(f"No pixel of {raster.path} has a class. Check that it is the right file.")
        named = {code for code, label in raster.legend.items() if label != UNSURE}
        positions: dict[str, int] = {}
        codes = {c: positions.setdefault(raster.label(c), len(positions)) for c in sorted(found | named)}
        by_window, hectares = np.zeros((len(windows), len(positions)), np.int64), np.zeros(len(positions))
        for pixels, each in zip(by_window, tallies, strict=True):
            at = np.array([codes[code] for code in each.values.tolist()], int)
            np.add.at(pixels, at, each.pixels)
            np.add.at(hectares, at, each.hectares)
        measured = np.isfinite(hectares).all()
        return Strata(raster, list(positions), codes, by_window, hectares if measured else None, fitted_on)

    @property
    def grid(self) -> Grid:
        return self.raster.grid

    @property
    def pixels(self) -> np.ndarray:
        return self.by_window.sum(axis=0)

    @property
    def sizes(self) -> np.ndarray:
        """Hectares, or pixels where the map is not on the Earth."""
        return self.pixels.astype(float) if self.hectares is None else self.hectares

    def read(self, window: Window) -> np.ndarray:
        """Each pixel's stratum, or `NO_CLASS`."""
        return self._of_codes(self.raster.read(window))

    def at(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._of_codes(self.raster.at(columns, rows))

    def _of_codes(self, codes: np.ndarray) -> np.ndarray:
        strata = np.array([NO_CLASS, *self.codes.values()])
        return strata[np.searchsorted(list(self.codes), codes, side="right")]
