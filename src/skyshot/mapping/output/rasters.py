"""Writes the painted scenes as one GeoTIFF and measures it, a block at a time."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from affine import Affine
from rasterio import warp, windows
from rasterio.crs import CRS
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from skyshot.imagery.ground import pixel_areas, to_map
from skyshot.imagery.scenes import Scene
from skyshot.mapping.output.canvas import blocks, code_type
from skyshot.mapping.output.legend import Entry
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import progress

MAX_SIDE = 500_000


class Grid(NamedTuple):
    crs: CRS | None
    transform: Affine
    width: int
    height: int


def grid_of(scene: Scene) -> Grid:
    return Grid(scene.crs, scene.transform, scene.width, scene.height)


def common_grid(scenes: Sequence[Scene]) -> Grid:
    """The first scene's grid, widened to hold them all."""
    first = grid_of(scenes[0])
    if len(scenes) == 1:
        return first
    if unplaced := [scene.name for scene in scenes if not scene.crs]:
        raise SkyshotError(f"{unplaced[0]} has no coordinate system, so it cannot share a map. Map it alone.")
    whole = windows.union(*(_place(grid_of(scene), first) for scene in scenes))
    if max(whole.width, whole.height) > MAX_SIDE:
        raise SkyshotError(
            f"Together the scenes span more than the limit of {MAX_SIDE:,} pixels. Map them apart."
        )
    return Grid(first.crs, windows.transform(whole, first.transform), whole.width, whole.height)


def _place(inner: Grid, outer: Grid) -> Window:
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


def write_blocks(
    path: Path, grid: Grid, legend: Sequence[Entry], painter: Callable[[Window], np.ndarray]
) -> int:
    """Write a tiled GeoTIFF, and return how many of its pixels have a class."""
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "bigtiff": "if_safer", "sparse_ok": True}
    values: dict[str, Any] = {
        "count": 2,
        "dtype": code_type(len(legend)),
        "nodata": 0,
        "photometric": "palette",
    }
    painted, todo = 0, list(blocks(grid.width, grid.height))
    with (
        rasterio.open(
            path, "w", "GTiff", compress="zstd", zstd_level=1, **grid._asdict(), **layout, **values
        ) as out,
        progress("Painting the map", len(todo)) as advance,
    ):
        out.write_colormap(1, {0: (0, 0, 0), **{entry.code: entry.rgb for entry in legend}})
        out.descriptions = ("class", "confidence")
        out.update_tags(1, **{f"CLASS_{entry.code}": entry.label for entry in legend})
        for block in todo:
            if (pixels := painter(block)).any():
                out.write(pixels.astype(values["dtype"], copy=False), window=block)
                painted += int(np.count_nonzero(pixels[0]))
            advance(1)
    return painted


def merge(parts: Sequence[Path], path: Path, grid: Grid, legend: Sequence[Entry]) -> int:
    """Where scenes overlap, the more confident answer wins."""
    places = []
    for part in parts:
        with rasterio.open(part) as file:
            places.append(_place(Grid(file.crs, file.transform, file.width, file.height), grid))

    def painter(block: Window) -> np.ndarray:
        best = np.zeros((2, block.height, block.width), np.uint16)
        for part, place in zip(parts, places, strict=True):
            if windows.intersect(block, place):
                with ExitStack() as stack:
                    warped = WarpedVRT(stack.enter_context(rasterio.open(part)), **grid._asdict())
                    pixels = stack.enter_context(warped).read(window=block)
                best = np.where(pixels[1] > best[1], pixels, best)
        return best

    return write_blocks(path, grid, legend, painter)


def tally(path: Path, codes: int) -> tuple[np.ndarray, np.ndarray | None]:
    """For each code from 0, its pixels and, where the map is on the Earth, its square metres."""
    counts, areas = np.zeros(codes + 1, np.int64), np.zeros(codes + 1)
    measured = True
    with rasterio.open(path) as file:
        for block in blocks(file.width, file.height):
            classes = file.read(1, window=block)
            if not classes.any():
                continue
            # In degrees, a pixel's area changes from row to row.
            by_row = np.stack([np.bincount(row, minlength=codes + 1) for row in classes])
            rows = block.row_off + np.arange(block.height)
            row_areas = pixel_areas(
                file.crs, file.transform, np.full_like(rows, block.col_off + block.width // 2), rows
            )
            counts += by_row.sum(axis=0)
            measured = measured and row_areas is not None
            areas += 0 if row_areas is None else row_areas @ by_row
    return counts, areas if measured else None
