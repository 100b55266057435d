"""Carries places from one raster's pixels to another's, and finds the pixels under shapes."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import shapely
from affine import Affine
from pyproj import Transformer
from pyproj.exceptions import ProjError
from rasterio import features
from rasterio.windows import Window

from skyshot.datasets.placing import Grid
from skyshot.datasets.shapes import as_crs
from skyshot.imagery.ground import to_map
from skyshot.support.errors import SkyshotError

BLOCK = 1024


class PlainGrid(NamedTuple):
    name: str
    crs: Any
    transform: Affine
    width: int
    height: int


def pixels_at(
    grid: Grid, source: Grid, columns: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which places, in the source's pixels, lie on the grid, and the columns and rows of those that do.

    Pictures without a coordinate system are matched pixel for pixel.
    """
    if grid.crs and source.crs:
        x, y = to_map(source.transform, columns, rows)
        try:
            transformer, in_degrees = _transformer(*(_as_text(each.crs) for each in (source, grid)))
        except ProjError as error:
            raise SkyshotError(
                f"There is no way from the coordinate system of {source.name} to that of {grid.name}. "
                "Warp one to the other's."
            ) from error
        x, y = transformer.transform(x, y) if transformer else (x, y)
        with np.errstate(invalid="ignore"):  # A place that the grid's projection cannot show is infinite.
            if in_degrees:
                middle = (grid.transform @ (grid.width / 2, grid.height / 2))[0]
                x = x - 360 * np.round((x - middle) / 360)
            # A place on a pixel's edge must not cross it by the noise of arithmetic.
            columns, rows = (each.round(5) for each in to_map(~grid.transform, x, y))
    inside = (columns >= 0) & (columns < grid.width) & (rows >= 0) & (rows < grid.height)
    return inside, columns[inside].astype(np.int64), rows[inside].astype(np.int64)


def burned(shapes: np.ndarray, grid: Grid, all_touched: bool = False) -> Iterator[tuple[Window, np.ndarray]]:
    """Windows that hold shapes, with the position of the last shape over each pixel, or -1.

    The shapes are in the grid's pixels.
    """
    tree = shapely.STRtree(shapes)
    for top in range(0, grid.height, BLOCK):
        for left in range(0, grid.width, BLOCK):
            right, bottom = min(left + BLOCK, grid.width), min(top + BLOCK, grid.height)
            near = np.sort(tree.query(shapely.box(left, top, right, bottom), "intersects"))
            if len(near):
                owners = features.rasterize(
                    zip(shapes[near], near.tolist(), strict=True),
                    (bottom - top, right - left),
                    fill=-1,
                    transform=Affine.translation(left, top),
                    all_touched=all_touched,
                    dtype="int32",
                )
                yield Window(left, top, right - left, bottom - top), owners


def _as_text(crs: Any) -> str:
    return crs.to_wkt() if hasattr(crs, "to_wkt") else str(crs)


@lru_cache(maxsize=32)
def _transformer(source: str, target: str) -> tuple[Transformer | None, bool]:
    """None between equal systems, and whether the target is in degrees."""
    one, other = as_crs(source), as_crs(target)
    same = one.equals(other, ignore_axis_order=True)
    return None if same else Transformer.from_crs(one, other, always_xy=True), other.is_geographic
