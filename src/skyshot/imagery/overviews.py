"""A look at all of a scene, at a cost that does not grow with it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from skyshot.imagery.bands import MOST_MULTISPECTRAL
from skyshot.imagery.blanks import FLAT
from skyshot.imagery.raster import EIGHT_BIT, Raster
from skyshot.imagery.source import Shape, Source

MOST_VALUES = 2**24
# Thinning a file without overviews reads all of it, so a larger one is seen in patches.
MOST_PIXELS_READ, MOST_PIXELS_FETCHED = 6000**2, 2000**2
PATCHES_A_SIDE, REMOTE_PATCHES_A_SIDE = 10, 4
PATCH = 64
LEAST_FLAT = 0.0005


class Patches(NamedTuple):
    """The rows and columns of a scene that its overview holds."""

    rows: np.ndarray
    columns: np.ndarray


def overview_shape(source: Source, side: int) -> Shape:
    side = min(side, round((MOST_VALUES / len(source.bands)) ** 0.5))
    thinning = max(1, max(source.width, source.height) / side)
    return max(1, round(source.height / thinning)), max(1, round(source.width / thinning))


def read_overview(source: Source, side: int) -> tuple[Raster, Patches | None]:
    """Stored values: every so many pixels, or patches from all over, side by side."""
    limit = MOST_PIXELS_FETCHED if source.is_remote else MOST_PIXELS_READ
    shape, is_small = overview_shape(source, side), source.width * source.height <= limit
    # GDAL thins a band at a time, and would decode every block again for each of many bands.
    if source.has_overviews or (is_small and len(source.bands) <= MOST_MULTISPECTRAL):
        overview = source.stored(source.whole, shape)
        is_blurred = source.has_overviews and shape != (source.height, source.width)
        # A file's overviews blur the edges that tell fill from ground, and mix the two.
        if not (is_blurred and _may_hold_fill(overview, source)):
            return overview, None
    if is_small:
        return _picked(source, shape), None
    count = min(REMOTE_PATCHES_A_SIDE if source.is_remote else PATCHES_A_SIDE, max(2, max(shape) // PATCH))
    downs, acrosses = _spans(source.height, count), _spans(source.width, count)
    parts = [[source.stored(Window.from_slices(down, across)) for across in acrosses] for down in downs]
    rows, columns = (np.concatenate([np.arange(*span) for span in spans]) for spans in (downs, acrosses))
    return _joined(parts), Patches(rows, columns)


def _may_hold_fill(overview: Raster, source: Source) -> bool:
    """Whether some area has one value in all bands, other than the nodata that the overviews respect."""
    if source.is_product:
        return False
    values = overview.values
    first = values[1:, 1:, 0]
    flat = (first == values[:-1, 1:, 0]) & (first == values[1:, :-1, 0]) & (first == values[1:, 1:, -1])
    if overview.valid is not None:
        flat &= overview.valid[1:, 1:]
    if overview.units == EIGHT_BIT:
        flat &= (first <= FLAT) | (first >= 255 - FLAT)
    if not source.is_lossy:
        flat &= first != next(iter(source.bands.values())).nodata
    return bool(flat.mean() > LEAST_FLAT) if flat.size else False


def _picked(source: Source, shape: Shape) -> Raster:
    """Every so many pixels at full resolution."""
    rows, columns = (
        ((np.arange(count) + 0.5) * length / count).astype(int)
        for count, length in zip(shape, (source.height, source.width), strict=True)
    )
    step, parts = max(1, MOST_VALUES // (source.width * len(source.bands))), []
    for top in range(0, source.height, step):
        strip = source.stored(Window(0, top, source.width, min(step, source.height - top)))
        parts.append([strip.cut(rows[(rows >= top) & (rows < top + step), None] - top, columns)])
    return _joined(parts)


def _joined(parts: list[list[Raster]]) -> Raster:
    values = np.concatenate([np.concatenate([part.values for part in row], axis=1) for row in parts])
    valid = np.block(
        [
            [np.ones(each.values.shape[:2], bool) if each.valid is None else each.valid for each in row]
            for row in parts
        ]
    )
    return replace(parts[0][0], values=values, valid=None).hiding(~valid)


def _spans(length: int, count: int) -> list[tuple[int, int]]:
    """From one edge to the other, and each within one of a file's blocks."""
    starts = np.linspace(0, max(0, length - PATCH), count).astype(int)
    starts[:-1] -= starts[:-1] % PATCH
    return [(start, min(start + PATCH, length)) for start in np.unique(starts).tolist()]
