"""A raster of class codes with its legend, read on its own grid or on another."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.io import MemoryFile
from rasterio.windows import Window

from skyshot.datasets.classes import clean_label
from skyshot.datasets.grids import BLOCK, PlainGrid, pixels_at
from skyshot.datasets.names import fold, whole_number
from skyshot.datasets.placing import Grid
from skyshot.datasets.sources import files_of
from skyshot.datasets.tables import as_heading, find_table, read_table
from skyshot.imagery.sources import reading
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import log

NO_CLASS = -1
LEGEND_COLUMNS = {"code": ("value", "id"), "label": ("class", "class_name", "name")}
# What a legend calls the code 0 when it is no class.
NOTHING = ("nodata", "none", "unknown", "unlabelled", "unlabeled", "unclassified", "undefined", "ignore")


class ClassRaster:
    """Band 1 of a raster, on `grid` by nearest neighbour. Close it, or use it in a `with` block.

    Nodata and negative values are `NO_CLASS`. So is 0, unless the legend names it, or there is no legend and
    the file declares another nodata value.
    """

    def __init__(self, path: str | os.PathLike[str], grid: Grid | None = None) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise SkyshotError(f"{path} does not exist. Check the path.")
        with reading(path):
            self._file = file = rasterio.open(path)
            try:
                self.own = PlainGrid(str(path), file.crs, file.transform, file.width, file.height)
                self.grid: Grid = grid or self.own
                self.tags: dict[str, str] = file.tags()
                self.legend, self.legend_file = self._read_legend()
                """Each code's label, and the table that gave them. Empty where codes are all there is."""
            except BaseException:
                file.close()
                raise
        if fold(self.legend.get(0, "")) in NOTHING:
            del self.legend[0]
        self.zero_is_class = file.nodata != 0 and (
            0 in self.legend if self.legend else file.nodata is not None
        )
        same_size = (self.grid.width, self.grid.height) == (file.width, file.height)
        placed = bool(self.grid.crs and file.crs)
        if not (placed or same_size):
            self.close()
            raise SkyshotError(
                f"{path} cannot be placed on {self.grid.name}. "
                "Both need a coordinate system, or else the same size in pixels."
            )
        self._same_grid = same_size and (
            not placed or (file.crs == self.grid.crs and file.transform == self.grid.transform)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    @property
    def files(self) -> list[Path]:
        """All that it is read from, which no output may replace."""
        return [*files_of(self.path), *filter(None, [self.legend_file])]

    def label(self, code: int) -> str:
        """A code that the legend does not name is its own label."""
        return self.legend.get(code, str(code))

    def colour(self, code: int) -> str | None:
        """As #rrggbb, where the file has a palette."""
        if self._file.colorinterp[0].name != "palette":
            return None
        entry = self._file.colormap(1).get(code)
        return entry and "#" + bytes(entry[:3]).hex()

    def windows(self) -> Iterator[Window]:
        """Windows of about a million pixels that cover the grid, in the order that is fastest to read."""
        width, height = self.grid.width, self.grid.height
        in_strips = self._same_grid and self._file.block_shapes[0][1] >= width
        across, down = (width, max(1, BLOCK**2 // width)) if in_strips else (BLOCK, BLOCK)
        for top in range(0, height, down):
            for left in range(0, width, across):
                yield Window(left, top, min(across, width - left), min(down, height - top))

    def read(self, window: Window) -> np.ndarray:
        """The codes in a window of the grid."""
        if self._same_grid:
            return self._read_own(window)
        rows, columns = np.mgrid[window.toslices()] + 0.5
        return self.at(columns.ravel(), rows.ravel()).reshape(rows.shape)

    def at(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The codes at places in the grid's pixels."""
        inside, columns, rows = pixels_at(self.own, self.grid, columns, rows)
        blocks = rows // BLOCK * self.own.width + columns // BLOCK
        order, found = np.argsort(blocks, kind="stable"), np.empty(len(rows), np.int64)
        for near in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1) if len(order) else ():
            left, top = columns[near].min(), rows[near].min()
            across, down = columns[near] - left, rows[near] - top
            found[near] = self._read_own(Window(left, top, across.max() + 1, down.max() + 1))[down, across]
        codes = np.full(len(inside), NO_CLASS, np.int64)
        codes[inside] = found
        return codes

    def _read_own(self, window: Window) -> np.ndarray:
        with reading(self.path):
            read = self._file.read(1, window=window, masked=True)
        values = read.data
        valid = ~np.ma.getmaskarray(read) & (values >= (0 if self.zero_is_class else 1e-30))
        if (
            values.dtype.kind == "f"
            and (odd := values[valid & ((values != values.round()) | (values > 2**53))]).size
        ):
            raise SkyshotError(
                f"{self.path} holds values such as {odd[0]:g}, which are not class codes. "
                "Give a raster of whole numbers, and resample it only by nearest neighbour."
            )
        codes = np.full(values.shape, NO_CLASS, np.int64)
        np.copyto(codes, values, casting="unsafe", where=valid)
        return codes

    def _read_legend(self) -> tuple[dict[int, str], Path | None]:
        file = self._file
        tags = file.tags(1) if file.count else {}
        tagged = {int(key[6:]): text for key, text in tags.items() if re.fullmatch(r"CLASS_\d+", key)}
        if not tagged and not (1 <= file.count <= 2 and "complex" not in file.dtypes[0]):
            raise SkyshotError(
                f"{self.path} has {file.count} bands, so it is not a raster of classes. "
                "Give one whose first band holds a code for each class."
            )
        if own := _cleaned(tagged) or _cleaned(self._category_names()):
            return own, None
        for table in (
            Path(f"{self.path}.csv"),
            self.path.with_suffix(".csv"),
            self.path.with_name("legend.csv"),
        ):
            if table.is_file() and (table.name == "legend.csv" or _is_legend(table)):
                log.info(f"The classes of {self.path} are named by {table}.")
                return _legend_table(table), table
        return {}, None

    def _category_names(self) -> dict[int, str]:
        """rasterio has no call for them, but GDAL writes them into a VRT."""
        with MemoryFile(ext=".vrt") as vrt:
            rasterio.shutil.copy(self._file, vrt.name, driver="VRT")
            root = ElementTree.fromstring(vrt.read().decode(errors="replace"))
        names = root.findall("VRTRasterBand[@band='1']/CategoryNames/Category")
        return {code: name.text or "" for code, name in enumerate(names)}


def _cleaned(legend: dict[int, str]) -> dict[int, str]:
    return {code: label for code in sorted(legend) if (label := clean_label(legend[code]))}


def _is_legend(path: Path) -> bool:
    """A table of the same name may as well hold points."""

    def is_header(cells: list[str]) -> bool:
        headings = set(map(as_heading, cells))
        names = all({name, *others} & headings for name, others in LEGEND_COLUMNS.items())
        return names and not headings & {"x", "lon", "longitude", "easting", "wkt", "path"}

    try:
        return bool(find_table(path, is_header, "a legend"))
    except SkyshotError:
        return False


def _legend_table(path: Path) -> dict[int, str]:
    legend: dict[int, str] = {}
    for place, cells in read_table(path, LEGEND_COLUMNS):
        if not (code := whole_number(cells["code"])):
            raise SkyshotError(f"{place}: the code {cells['code']!r} is not a whole number. Correct it.")
        if legend.setdefault(int(code), cells["label"]) != cells["label"]:
            raise SkyshotError(f"{place} gives the code {code} a second label. Keep one row.")
    return _cleaned(legend)
