"""Patches: the pixels of one class that are joined by their sides, however many blocks they cross.

A block is labelled on its own. Only the pieces that reach a block's edge are remembered, and joined up.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from skyshot.mapping.output.drafts import Draft


class Pieces:
    """The patches of one block, numbered from 0. They are found among runs, far fewer than pixels."""

    def __init__(self, positions: np.ndarray) -> None:
        height, width = self.shape = positions.shape
        begins = np.ones(self.shape, bool)
        begins[:, 1:] = positions[:, 1:] != positions[:, :-1]
        self.starts = np.flatnonzero(begins)
        self.lengths = np.diff(self.starts, append=positions.size)
        values = positions.ravel()[self.starts]

        # Two runs meet between rows where one of them begins.
        meetings = np.flatnonzero(begins[:-1] | begins[1:])
        upper, lower = self._run_at(meetings), self._run_at(meetings + width)
        same = values[upper] == values[lower]
        self.count, self.of_run = _components(len(values), upper[same], lower[same])
        self.values, self.first = np.zeros(self.count, values.dtype), np.zeros(self.count, np.int64)
        self.values[self.of_run] = values
        self.first[:] = positions.size
        np.minimum.at(self.first, self.of_run, self.starts)

        right = np.flatnonzero(self.starts % width)
        runs = np.concatenate([[upper[~same], lower[~same]], [right - 1, right]], axis=1)
        self.contacts = self.of_run[runs]
        """2 × pairs of pieces that share a side, with repeats."""
        across, down = np.arange(width), np.arange(height) * width
        lines = across, across + down[-1], down, down + width - 1
        self.sides = [self.of_run[self._run_at(line)] for line in lines]
        """The piece at each pixel of the top, bottom, left and right."""
        self.outer = np.unique(np.concatenate(self.sides))

    def sizes(self, row_weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_run, self.lengths * row_weights[self.starts // self.shape[1]], self.count)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Rows × columns, from a value for each piece."""
        return values[self.of_run].repeat(self.lengths).reshape(self.shape)

    def _run_at(self, pixels: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, pixels, side="right") - 1


class Measures(NamedTuple):
    """Of some pieces or patches."""

    values: np.ndarray
    sizes: np.ndarray
    first: np.ndarray
    """The index in the whole map of the first pixel."""


class Patches:
    """The patches of a draft that reach the edge of a block, numbered from 0."""

    def __init__(self, draft: Draft, row_weights: np.ndarray) -> None:
        """A pixel's size is its row's weight. Whole numbers add up alike in any order."""
        self.draft, self.row_weights = draft, row_weights
        self._spans: dict[Window, slice] = {}
        found, seams, total = [], [np.zeros((2, 0), np.int64)], 0
        waiting: dict[tuple[str, int, int], np.ndarray] = {}
        for block, positions in draft.read(1):
            pieces = Pieces(positions)
            found.append([each[pieces.outer] for each in self._measures(block, pieces)])
            top, bottom, left, right = (total + np.searchsorted(pieces.outer, side) for side in pieces.sides)
            x, y = block.col_off, block.row_off
            for key, side in {("below", x, y): top, ("beside", x, y): left}.items():
                if key in waiting:
                    pairs = np.stack([waiting.pop(key), side])
                    seams.append(pairs[:, np.diff(pairs, prepend=-1).any(axis=0)])
            waiting["below", x, y + block.height], waiting["beside", x + block.width, y] = bottom, right
            self._spans[block] = slice(total, total := total + len(pieces.outer))

        values, sizes, first = map(np.concatenate, zip(*found, strict=True))
        pairs = np.concatenate(seams, axis=1)
        same = values[pairs[0]] == values[pairs[1]]
        self.count, self._of_piece = _components(total, *pairs[:, same])
        self.measures = Measures(
            np.zeros(self.count, values.dtype),
            np.bincount(self._of_piece, sizes),
            np.full(self.count, first.max()),
        )
        self.measures.values[self._of_piece] = values
        np.minimum.at(self.measures.first, self._of_piece, first)
        self.contacts = self._of_piece[pairs[:, ~same]]
        """2 × pairs of patches that share a side across the edge of a block."""

    def of_outer(self, block: Window) -> np.ndarray:
        """The patch of each of a block's outer pieces."""
        return self._of_piece[self._spans[block]]

    def measures_in(self, block: Window, pieces: Pieces) -> Measures:
        """For each piece of a block, those of the whole patch."""
        measures = self._measures(block, pieces)
        for own, whole in zip(measures, self.measures, strict=True):
            own[pieces.outer] = whole[self.of_outer(block)]
        return measures

    def pieces(self) -> Iterator[tuple[Window, Pieces]]:
        return ((block, Pieces(positions)) for block, positions in self.draft.read(1))

    def _measures(self, block: Window, pieces: Pieces) -> Measures:
        rows, columns = np.divmod(pieces.first, block.width)
        first = (rows + block.row_off) * self.draft.grid.width + columns + block.col_off
        return Measures(pieces.values.copy(), pieces.sizes(self.row_weights[block.toslices()[0]]), first)


def _components(count: int, one: np.ndarray, other: np.ndarray) -> tuple[int, np.ndarray]:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(one), bool), (one, other)), (count, count))
    return connected_components(links, directed=False)
