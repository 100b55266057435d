"""Scores a window of a scene. The answer for a pixel is the same in any window that holds it."""

from collections.abc import Iterable
from itertools import product

import torch
import torch.nn.functional as F
from rasterio.windows import Window
from torch import Tensor

from skyshot.features.pixels.filters import SMOOTHING_HALO
from skyshot.features.pixels.lattice import TOKEN_CELLS, Lattice, Span
from skyshot.features.pixels.surface import Surface, WindowIndex
from skyshot.methods.pixel_probe.probe import PixelProbe


def context_of(lattice: Lattice, window: Window) -> Span:
    """The cells that the scores of some pixels depend on, in whole tokens."""
    ranges = []
    for tokens, all_ in zip(lattice.span(window).coarsened(TOKEN_CELLS), lattice.whole, strict=True):
        start, stop = tokens.start * TOKEN_CELLS - SMOOTHING_HALO, tokens.stop * TOKEN_CELLS + SMOOTHING_HALO
        ranges.append(range(max(0, start), min(len(all_), stop)))
    return Span(*ranges)


def join_windows(
    lattice: Lattice, span: Span, classes: int, windows: Iterable[tuple[WindowIndex, Tensor]]
) -> Tensor:
    """A probe's `token_scores` over a span, for this many classes. They are zero where no window is given."""
    met, side = span.coarsened(lattice.window_cells), lattice.window_tokens
    grid = torch.zeros(len(met.rows), side, len(met.columns), side, classes + 1)
    for (row, column), scores in windows:
        grid[row - met.rows.start, :, column - met.columns.start] = scores
    covered = Span(*(range(each.start * side, each.stop * side) for each in met))
    return grid.flatten(2, 3).flatten(0, 1)[span.coarsened(TOKEN_CELLS).within(covered)]


def token_scores(surface: Surface, probe: PixelProbe, span: Span) -> Tensor:
    """As `join_windows`, encoding whichever windows the cache lacks."""
    met = span.coarsened(surface.lattice.window_cells)
    windows = list(product(met.rows, met.columns))
    found = zip(windows, surface.each_windows_tokens(windows), strict=True)
    scored = ((index, probe.token_scores(tokens)) for index, tokens in found if tokens is not None)
    return join_windows(surface.lattice, span, len(probe.bias), scored)


def at_pixels(logits: Tensor, lattice: Lattice, span: Span, window: Window) -> Tensor:
    """From the logits of a span of cells to those of a window of pixels in it."""
    if lattice.cell != 1:
        logits = F.interpolate(logits[None], scale_factor=float(lattice.cell), mode="bilinear")[0]
    covered = lattice.pixels(span)
    top, left = window.row_off - covered.row_off, window.col_off - covered.col_off
    return logits[:, top : top + window.height, left : left + window.width]
