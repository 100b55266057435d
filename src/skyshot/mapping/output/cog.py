"""Writes a Cloud-Optimised GeoTIFF from the tiles of a map that hold something.

GDAL makes the tags, and the tiles are laid out here. Its own COG driver visits every empty tile of every
overview, so that two small scenes far apart take minutes, and it marks a band beside a palette as alpha.
"""

import math
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import rasterio
from rasterio.windows import Window

from skyshot.mapping.output.canvas import corners
from skyshot.mapping.output.drafts import TILE
from skyshot.mapping.output.grids import Grid

SUBFILE_TYPE, WIDTH, HEIGHT, TILE_OFFSETS, TILE_SIZES = 254, 256, 257, 324, 325
# The georeferencing and GDAL's metadata, which overviews do not repeat.
FULL_IMAGE_TAGS = {33550, 33922, 34264, 34735, 34736, 34737, 42112}
LONG, LONG8 = 4, 16
TYPE_SIZES = {1: 1, 2: 1, 3: 2, LONG: 4, 5: 8, 12: 8, LONG8: 8}
# By this note after the header, GDAL knows the layout.
NOTE = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
# Some readers other than GDAL need every tile to be there, so only vast empty spaces are left out.
MOST_EMPTY_TILES = 4096
BIGTIFF_FROM_BYTES = 4_000_000_000
DEFLATE_LEVEL = 4

Tags = dict[int, tuple[int, bytes]]
"""Each tag's type and value."""


class _Level(NamedTuple):
    """The image or one of its overviews."""

    width: int
    height: int
    tiles: dict[tuple[int, int], tuple[int, int]]
    """From a tile's row and column to its start and size in the spool."""

    @property
    def shape(self) -> tuple[int, int]:
        return math.ceil(self.height / TILE), math.ceil(self.width / TILE)


@contextmanager
def template(path: Path, grid: Grid, count: int, dtype: np.dtype, **options: Any) -> Iterator[Any]:
    """Start a COG as a GeoTIFF of one pixel, on which to set names, colours and tags."""
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "interleave": "pixel", "sparse_ok": True}
    storage = {"compress": "deflate", "bigtiff": "no", "endianness": "little"}
    with rasterio.open(
        path, "w", "GTiff", 1, 1, count, grid.crs, grid.transform, dtype, **layout, **storage, **options
    ) as file:
        yield file


def fill_cog(path: Path, grid: Grid, parts: Iterable[Window], read: Callable[[Window], np.ndarray]) -> None:
    """Turn a template into the whole image. It is nodata but for `parts`, where `read` gives the bands."""
    with rasterio.open(path) as file:
        empty = np.full((TILE, TILE, file.count), file.nodata, np.dtype(file.dtypes[0]).newbyteorder("<"))
    tags, levels = _read_tags(path.read_bytes()), [_Level(grid.width, grid.height, {})]
    while max(levels[-1].shape) > 1:
        levels.append(_Level(math.ceil(levels[-1].width / 2), math.ceil(levels[-1].height / 2), {}))
    filled = corners(parts, TILE, TILE)
    wanted = [{(top // TILE >> at, left // TILE >> at) for top, left in filled} for at in range(len(levels))]

    with TemporaryFile(dir=path.parent) as spool:

        def keep(tile: np.ndarray) -> tuple[int, int]:
            data = zlib.compress(tile.data, DEFLATE_LEVEL)
            return spool.tell(), spool.write(data)

        def build(level: int, row: int, column: int) -> np.ndarray:
            """Spool a tile after the four below it, so that only one tile a level is ever in memory."""
            tile, half = empty.copy(), TILE // 2
            if not level:
                window = Window(column * TILE, row * TILE, TILE, TILE).crop(grid.height, grid.width)
                for band, values in enumerate(read(window)):
                    tile[: window.height, : window.width, band] = values
            for down, across in product((0, 1), repeat=2):
                if level and (below := (2 * row + down, 2 * column + across)) in wanted[level - 1]:
                    # Pixels are picked, since an average of two class codes would be a third class.
                    tile[down * half :, across * half :][:half, :half] = build(level - 1, *below)[::2, ::2]
            levels[level].tiles[row, column] = keep(tile)
            return tile

        build(len(levels) - 1, 0, 0)
        if math.prod(levels[0].shape) - len(filled) <= MOST_EMPTY_TILES:
            blank = keep(empty)
            for level in levels:
                level.tiles.update({at: blank for at in np.ndindex(level.shape) if at not in level.tiles})
        _write(path, tags, levels, spool)


def _write(path: Path, tags: Tags, levels: list[_Level], spool: IO[bytes]) -> None:
    """The directories come first, and then the tiles from the smallest overview up."""
    big = spool.tell() > BIGTIFF_FROM_BYTES
    offsets, sizes = ([np.zeros(level.shape, np.uint64) for level in levels] for _ in range(2))
    with path.open("wb") as out:
        out.write(_header(tags, levels, offsets, sizes, big))
        for index in reversed(range(len(levels))):
            for at, (start, size) in sorted(levels[index].tiles.items()):
                spool.seek(start)
                data = spool.read(size)
                offsets[index][at], sizes[index][at] = out.tell() + 4, size
                out.write(struct.pack("<I", size) + data + data[-4:])
        out.seek(0)
        out.write(_header(tags, levels, offsets, sizes, big))


def _header(
    tags: Tags, levels: list[_Level], offsets: list[np.ndarray], sizes: list[np.ndarray], big: bool
) -> bytes:
    word, counter = ("Q", "Q") if big else ("I", "H")
    width = struct.calcsize(word)
    directories = []
    for index, level in enumerate(levels):
        own = {tag: value for tag, value in tags.items() if not (index and tag in FULL_IMAGE_TAGS)}
        numbers = {WIDTH: level.width, HEIGHT: level.height, **({SUBFILE_TYPE: 1} if index else {})}
        own |= {tag: (LONG, struct.pack("<I", number)) for tag, number in numbers.items()}
        own[TILE_OFFSETS] = LONG8 if big else LONG, offsets[index].astype(f"<u{width}").tobytes()
        own[TILE_SIZES] = LONG, sizes[index].astype("<u4").tobytes()
        directories.append(sorted(own.items()))

    note = _even(b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n" % len(NOTE) + NOTE)
    first = 2 * width + len(note)
    head = b"II" + (struct.pack("<HHHQ", 43, 8, 0, first) if big else struct.pack("<HI", 42, first)) + note
    end = first + sum(struct.calcsize(f"<{counter}{f'HH2{word}' * len(each)}{word}") for each in directories)
    long_values = b""
    for entries in directories:
        head += struct.pack(f"<{counter}", len(entries))
        for tag, (kind, value) in entries:
            head += struct.pack(f"<HH{word}", tag, kind, len(value) // TYPE_SIZES[kind])
            if len(value) <= width:
                head += value.ljust(width, b"\0")
            else:
                head += struct.pack(f"<{word}", end + len(long_values))
                long_values += _even(value)
        head += struct.pack(f"<{word}", 0 if entries is directories[-1] else len(head) + width)
    return head + long_values


def _read_tags(tiff: bytes) -> Tags:
    (start,) = struct.unpack_from("<I", tiff, 4)
    (entries,) = struct.unpack_from("<H", tiff, start)
    tags = {}
    for at in range(start + 2, start + 2 + 12 * entries, 12):
        tag, kind, count, offset = struct.unpack_from("<HHII", tiff, at)
        size = count * TYPE_SIZES[kind]
        tags[tag] = kind, tiff[offset if size > 4 else at + 8 :][:size]
    return tags


def _even(data: bytes) -> bytes:
    return data + bytes(len(data) % 2)
