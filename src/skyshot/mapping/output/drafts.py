"""A map while it is built: a painter's planes on disk. Only the blocks that hold something cost anything."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from rasterio import windows
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from skyshot.mapping.output.canvas import Canvas, blocks
from skyshot.mapping.output.grids import Grid, grid_of, place
from skyshot.support.progress import progress

TILE = 512
LAYOUT = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "interleave": "band", "bigtiff": "yes"}
STORAGE = {"compress": "zstd", "zstd_level": 1, "sparse_ok": True, "photometric": "minisblack"}


class Draft(NamedTuple):
    path: Path
    grid: Grid
    filled: dict[Window, Window]
    """Each block that has a class, row by row, with the part of it that does."""

    @property
    def extent(self) -> Window:
        return windows.union(*self.filled.values())

    def read(self, planes: int | list[int]) -> Iterator[tuple[Window, np.ndarray]]:
        """Each filled block, with some of its planes, which are counted from 1."""
        with rasterio.open(self.path) as file:
            for block in self.filled:
                yield block, file.read(planes, window=block)


def write_draft(
    path: Path, grid: Grid, planes: int, dtype: str, painted: Iterable[tuple[Window, np.ndarray]]
) -> Draft:
    filled, count = {}, 0
    size = {"width": grid.width, "height": grid.height, "transform": grid.transform}
    with rasterio.open(path, "w", "GTiff", count=planes, dtype=dtype, **size, **LAYOUT, **STORAGE) as out:
        for block, pixels in painted:
            if rows := np.flatnonzero(pixels[0].any(axis=1)).tolist():
                columns = np.flatnonzero(pixels[0].any(axis=0)).tolist()
                corner = block.col_off + columns[0], block.row_off + rows[0]
                filled[block] = Window(*corner, columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0])
                pixels = pixels.astype(dtype, copy=False)
                out.write(pixels, window=block)
                count += int(np.count_nonzero(pixels))
    draft = Draft(path, grid, filled)
    # On a full disk, GDAL may fail without saying so.
    if sum(np.count_nonzero(pixels) for _, pixels in draft.read(list(range(1, planes + 1)))) != count:
        raise OSError("it does not read back as it was written")
    return draft


def paint_scenes(canvases: Sequence[Canvas], grid: Grid, planes: int, dtype: str, folder: Path) -> Draft:
    """All the scenes on one grid."""
    todo = [canvas.blocks() for canvas in canvases]
    with progress("Painting the map", sum(map(len, todo))) as advance:

        def painted(index: int) -> Iterator[tuple[Window, np.ndarray]]:
            for block in todo[index]:
                yield block, canvases[index].paint(block)
                advance(1)

        parts = [
            write_draft(folder / f"scene-{index}.tif", grid_of(canvas.scene), planes, dtype, painted(index))
            for index, canvas in enumerate(canvases)
        ]
    if len(parts) == 1:
        return parts[0]
    return write_draft(folder / "merged.tif", grid, planes, dtype, _merged(parts, grid))


def _merged(parts: Sequence[Draft], grid: Grid) -> Iterator[tuple[Window, np.ndarray]]:
    """Where scenes overlap, the more confident answer wins."""
    reaching = defaultdict(list)
    for part in parts:
        places = (place(part.grid.part(filled), grid) for filled in part.filled.values())
        for block in blocks(grid.width, grid.height, places):
            reaching[block].append(part)
    with progress("Joining the scenes", len(reaching)) as advance:
        for block in blocks(grid.width, grid.height, reaching):
            first, *others = reaching[block]
            best = _warped(first, grid, block)
            for part in others:
                pixels = _warped(part, grid, block)
                np.copyto(best, pixels, where=pixels[1] > best[1])
            yield block, best
            advance(1)


def _warped(part: Draft, grid: Grid, block: Window) -> np.ndarray:
    with rasterio.open(part.path) as file, WarpedVRT(file, src_crs=part.grid.crs, **grid._asdict()) as warped:
        return warped.read(window=block)
