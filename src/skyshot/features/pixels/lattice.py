"""The grids that pixel features lie on. All start at the scene's corner, so no cut of the work moves them.

A cell is the finest unit that is scored. A token covers 8 × 8 cells, and a window is what CLIP sees at once.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from rasterio.windows import Window

TOKEN_CELLS = 8


class Span(NamedTuple):
    """A rectangle of cells."""

    rows: range
    columns: range

    def within(self, outer: Span) -> tuple[slice, slice]:
        """Where it lies in an array that covers a larger span."""
        rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(self, outer, strict=True))
        return rows, columns

    def coarsened(self, factor: int) -> Span:
        """The tokens or windows that it meets, given their side in cells."""
        return Span(*(range(each.start // factor, math.ceil(each.stop / factor)) for each in self))


@dataclass(frozen=True)
class Lattice:
    width: int
    height: int
    """Of the scene, in its pixels."""
    cell: float
    """The side of a cell in the scene's pixels: a power of two."""
    cell_samples: int
    """The side of a cell in the pixels that it is read as, which are those of the model's own imagery."""
    window_tokens: int

    @property
    def whole(self) -> Span:
        return Span(range(math.ceil(self.height / self.cell)), range(math.ceil(self.width / self.cell)))

    @property
    def window_cells(self) -> int:
        return self.window_tokens * TOKEN_CELLS

    @property
    def windows(self) -> Span:
        return self.whole.coarsened(self.window_cells)

    def square(self, row: int, column: int, side: int, halo: int = 0) -> Span:
        """One of the squares of this side that tile the scene, with a halo, and cut at the edge."""
        ranges = zip((row, column), self.whole, strict=True)
        return Span(
            *(range(max(0, at * side - halo), min(len(all_), (at + 1) * side + halo)) for at, all_ in ranges)
        )

    def view(self, row: int, column: int) -> Span:
        """What CLIP is shown for a window. At the far edges it moves back, to be full of real ground."""
        ranges, side = [], self.window_cells
        for at, all_ in zip((row, column), self.whole, strict=True):
            start = min(at * side, max(0, math.ceil(len(all_) / TOKEN_CELLS) * TOKEN_CELLS - side))
            ranges.append(range(start, min(start + side, len(all_))))
        return Span(*ranges)

    def pixels(self, span: Span) -> Window:
        """The scene's pixels under a span."""
        top, left = (int(each.start * self.cell) for each in span)
        bottom, right = (math.ceil(each.stop * self.cell) for each in span)
        return Window(left, top, min(right, self.width) - left, min(bottom, self.height) - top)

    def span(self, window: Window) -> Span:
        """The cells under some of the scene's pixels."""
        return Span(
            *(range(int(start / self.cell), math.ceil(stop / self.cell)) for start, stop in window.toranges())
        )

    def read_shape(self, window: Window) -> tuple[int, int]:
        rows, columns = (
            math.ceil(side * self.cell_samples / self.cell) for side in (window.height, window.width)
        )
        return rows, columns
