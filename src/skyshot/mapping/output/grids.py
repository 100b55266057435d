"""The grid that a map lies on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from affine import Affine
from rasterio import warp, windows
from rasterio.crs import CRS
from rasterio.windows import Window

from skyshot.imagery.ground import to_map
from skyshot.imagery.scenes import Scene
from skyshot.support.errors import SkyshotError

MAX_SIDE = 500_000


class Grid(NamedTuple):
    crs: CRS | None
    transform: Affine
    width: int
    height: int

    def part(self, window: Window) -> Grid:
        return Grid(self.crs, windows.transform(window, self.transform), window.width, window.height)


def grid_of(scene: Scene) -> Grid:
    return Grid(scene.crs, scene.transform, scene.width, scene.height)


def common_grid(scenes: Sequence[Scene]) -> Grid:
    """The first scene's grid, widened to hold them all."""
    first = grid_of(scenes[0])
    if len(scenes) == 1:
        return first
    if unplaced := [scene.name for scene in scenes if not scene.crs]:
        raise SkyshotError(f"{unplaced[0]} has no coordinate system, so it cannot share a map. Map it alone.")
    whole = windows.union(*(place(grid_of(scene), first) for scene in scenes))
    if max(whole.width, whole.height) > MAX_SIDE:
        raise SkyshotError(
            f"Together the scenes span more than the limit of {MAX_SIDE:,} pixels. Map them apart."
        )
    return first.part(whole)


def place(inner: Grid, outer: Grid) -> Window:
    """The pixels of one grid that another covers."""
    columns, rows = np.meshgrid(np.linspace(0, inner.width, 21), np.linspace(0, inner.height, 21))
    try:
        x, y = warp.transform(inner.crs, outer.crs, *to_map(inner.transform, columns.ravel(), rows.ravel()))
        spans = [
            (math.floor(each.min() + 0.01), math.ceil(each.max() - 0.01))
            for each in to_map(~outer.transform, np.array(x), np.array(y))
        ]
    except Exception as error:  # rasterio keeps the classes of PROJ's errors private.
        raise SkyshotError("The scenes lie too far apart for the first one's CRS. Map them apart.") from error
    (left, right), (top, bottom) = spans
    return Window(left, top, right - left, bottom - top)
