"""The features of chosen cells: those that were labelled, and a sample that stands for the scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skyshot.features.pixels.filters import FILTER_HALO, Filters, measure
from skyshot.features.pixels.lattice import TOKEN_CELLS, Span
from skyshot.features.pixels.surface import Surface, WindowIndex
from skyshot.imagery.raster import Raster
from skyshot.support.errors import SkyshotError

SAMPLE_WINDOWS, SAMPLE_CELLS, WALKS = 64, 4096, 12


class Cells(NamedTuple):
    """A row for each cell."""

    tokens: Tensor
    filtered: Tensor

    def take(self, rows: Tensor) -> Cells:
        return Cells(self.tokens[rows], self.filtered[rows])

    @staticmethod
    def joined(parts: Sequence[Cells]) -> Cells:
        return Cells(*map(torch.cat, zip(*parts, strict=True)))


class Places(NamedTuple):
    """Cells whose tokens are blended from the rows of a table, which saves holding them all."""

    corners: Tensor
    """Cells × 4 rows of the table."""
    weights: Tensor
    filtered: Tensor

    def blend(self, table: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.corners, table, per_sample_weights=self.weights, mode="sum"
        )


@dataclass(frozen=True)
class Sample:
    """Cells drawn evenly from some windows. It depends on no label, so every refit reuses it."""

    tokens: Tensor
    """The table of those windows' tokens."""
    cells: Places
    walks: Places
    """For each cell in turn, the ends of WALKS random walks, over which its scores are smoothed."""
    positions: Tensor
    """Each cell's row and column in its scene."""

    def __len__(self) -> int:
        return len(self.cells.corners)

    @cached_property
    def token_centre(self) -> Tensor:
        return self._cell_tokens().mean(dim=0)

    @cached_property
    def token_variance(self) -> Tensor:
        return self._cell_tokens().var(dim=0, correction=0)

    def _cell_tokens(self) -> Tensor:
        """Each cell's nearest token."""
        return self.tokens[self.cells.corners.gather(1, self.cells.weights.argmax(dim=1, keepdim=True))[:, 0]]

    def take(self, rows: Tensor) -> Cells:
        chosen = Places(*(each[rows] for each in self.cells))
        return Cells(chosen.blend(self.tokens), chosen.filtered)


def draw_sample(
    surfaces: Sequence[Surface], overviews: Sequence[Raster], filters: Filters | None = None
) -> tuple[Sample, Filters]:
    """The filters are fitted on the sample, unless they are given."""
    draw, windows = torch.Generator().manual_seed(0), _spread_windows(surfaces, overviews)
    chosen = []
    for surface, own in zip(surfaces, windows, strict=True):
        for index, tokens in zip(own, surface.each_windows_tokens(own), strict=True):
            if tokens is not None:
                raster = surface.read(surface.lattice.square(*index, surface.lattice.window_cells))
                valid = np.ones(raster.values.shape[:2], bool) if raster.valid is None else raster.valid
                chosen.append(
                    (surface, index, tokens, torch.tensor(valid).nonzero() // surface.lattice.cell_samples)
                )
    if not sum(len(cells) for *_, cells in chosen):
        raise SkyshotError(
            f"{surfaces[0].source.name} holds nothing but nodata. Check `nodata=` and `mask=`."
        )
    chosen = [each for each in chosen if len(each[-1])]
    share = SAMPLE_CELLS / sum(len(cells) for *_, cells in chosen)
    picks = [
        cells[torch.randint(len(cells), (int(share * len(cells)) + 1,), generator=draw)]
        for *_, cells in chosen
    ]
    filters = filters or _fit_filters(surfaces, overviews, [each[:2] for each in chosen], picks)

    starts: list[Places] = []
    ends: list[Places] = []
    side = surfaces[0].lattice.window_tokens
    for number, ((surface, index, _, _), cells) in enumerate(zip(chosen, picks, strict=True)):
        span, corner = _with_halo(surface, index)
        features = surface.cell_features(filters, span)
        walked = features.walk((cells + corner).repeat_interleave(WALKS, dim=0), draw) - corner
        for places, each in (starts, cells), (ends, walked):
            corners, weights = _bilinear(each, side, side)
            rows = (number * side + corners[..., 0]) * side + corners[..., 1]
            places.append(Places(rows, weights, features.values[:, *(each + corner).T].T))
    table = torch.cat([tokens.flatten(0, 1) for _, _, tokens, _ in chosen])
    cells_and_walks = (Places(*map(torch.cat, zip(*each, strict=True))) for each in (starts, ends))
    positions = [
        cells + torch.tensor(index) * surface.lattice.window_cells
        for (surface, index, _, _), cells in zip(chosen, picks, strict=True)
    ]
    sampled, walks = cells_and_walks
    return Sample(table, sampled, walks, torch.cat(positions)), filters


def features_at(surface: Surface, cells: Tensor, filters: Filters, centre: Tensor) -> Cells:
    """Of these rows and columns, as a map computes them. `centre` stands for a window with no data."""
    lattice = surface.lattice
    corners, weights = _bilinear(cells, *map(len, lattice.whole.coarsened(TOKEN_CELLS)))
    tokens, corners = centre.repeat(len(cells), 1), corners.flatten(0, 1)
    needed = _by_window(corners // lattice.window_tokens)
    for rows, grid in zip(needed.values(), surface.each_windows_tokens(list(needed)), strict=True):
        if grid is not None:
            found = grid[*(corners[rows] % lattice.window_tokens).T] - centre
            tokens.index_add_(0, rows // 4, found * weights.flatten()[rows, None])
    filtered = torch.empty(len(cells), 2 * len(filters.whitening) + len(filters.texture_centre))
    for index, rows in _by_window(cells // lattice.window_cells).items():
        span, corner = _with_halo(surface, index)
        places = cells[rows] % lattice.window_cells + corner
        filtered[rows] = surface.cell_features(filters, span).values[:, *places.T].T
    return Cells(tokens, filtered)


def _fit_filters(
    surfaces: Sequence[Surface],
    overviews: Sequence[Raster],
    windows: Sequence[tuple[Surface, WindowIndex]],
    picks: Sequence[Tensor],
) -> Filters:
    pairs = (surface.bands(overview) for surface, overview in zip(surfaces, overviews, strict=True))
    sums, counts = zip(
        *((bands.abs_().where(valid, 0).sum((1, 2)), valid.sum()) for bands, valid in pairs), strict=True
    )
    knees = 0.5 * torch.stack(sums).sum(dim=0) / max(1, int(sum(counts))) + 1e-12
    brightness, texture = [], []
    for (surface, index), cells in zip(windows, picks, strict=True):
        span, corner = _with_halo(surface, index)
        found = measure(*surface.bands(surface.read(span)), knees, surface.lattice.cell_samples)
        brightness.append(found.brightness[:, *(cells + corner).T])
        texture.append(found.texture[:, *(cells + corner).T])
    return Filters.fit(knees, torch.cat(brightness, dim=1), torch.cat(texture, dim=1))


def _spread_windows(surfaces: Sequence[Surface], overviews: Sequence[Raster]) -> list[list[WindowIndex]]:
    """Every window of small scenes. Of larger ones, some that hold data, spread evenly."""
    counts = [len(each.lattice.windows.rows) * len(each.lattice.windows.columns) for each in surfaces]
    shares = np.diff((SAMPLE_WINDOWS * np.cumsum([0, *counts]) / sum(counts)).round().astype(int))
    windows = []
    for surface, overview, share in zip(surfaces, overviews, shares, strict=True):
        lattice = surface.lattice
        if sum(counts) <= SAMPLE_WINDOWS:
            windows.append(
                [(row, column) for row in lattice.windows.rows for column in lattice.windows.columns]
            )
            continue
        places = torch.quasirandom.SobolEngine(2).draw(SAMPLE_CELLS).numpy()
        if overview.valid is not None:
            places = places[overview.valid[*(places * overview.valid.shape).astype(int).T]]
        found = (places * [len(each) for each in lattice.whole] // lattice.window_cells).astype(int).tolist()
        distinct = list(dict.fromkeys((row, column) for row, column in found))
        windows.append(sorted(distinct[:share]))
    return windows


def _with_halo(surface: Surface, index: WindowIndex) -> tuple[Span, Tensor]:
    """A window with the cells that its filters read, and where its own corner is among them."""
    side = surface.lattice.window_cells
    span = surface.lattice.square(*index, side, FILTER_HALO)
    return span, torch.tensor([at * side - each.start for at, each in zip(index, span, strict=True)])


def _bilinear(cells: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """Each cell's four nearest tokens on a grid of this size, cells × 4 × 2, and their weights."""
    places = ((cells + 0.5) / TOKEN_CELLS - 0.5)[:, None]
    corners = places.floor() + torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    weights = (1 - (places - corners).abs()).prod(dim=2)
    return corners.long().clamp(min=0).minimum(torch.tensor([rows - 1, columns - 1])), weights


def _by_window(windows: Tensor) -> dict[WindowIndex, Tensor]:
    """The rows that hold each window's index, in the scene's order."""
    rows: dict[WindowIndex, list[int]] = {}
    for at, (row, column) in enumerate(windows.tolist()):
        rows.setdefault((row, column), []).append(at)
    return {index: torch.tensor(rows[index]) for index in sorted(rows)}
