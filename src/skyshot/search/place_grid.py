"""The grid of a scene's places: which hold data, their tokens, and those under a shape."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from affine import Affine
from rasterio import features
from torch import Tensor

from skyshot.features.pixels.lattice import TOKEN_CELLS
from skyshot.features.pixels.surface import Surface, WindowIndex


def place_side(surface: Surface) -> int:
    """In the scene's pixels."""
    return round(surface.lattice.cell * TOKEN_CELLS)


def with_data(surface: Surface, least: float = 0.5) -> Tensor:
    """A grid of the places, true where more than this share of a place holds data."""
    lattice, side = surface.lattice, surface.lattice.window_tokens
    mask = torch.ones(*map(len, lattice.whole.coarsened(TOKEN_CELLS)), dtype=torch.bool)
    for row, column in windows_of(mask, side):
        valid = surface.read(lattice.square(row, column, lattice.window_cells)).valid
        if valid is not None:
            shares = F.avg_pool2d(
                torch.tensor(valid)[None].float(), TOKEN_CELLS * lattice.cell_samples, ceil_mode=True
            )
            mask[row * side :, column * side :][:side, :side] = shares[0] > least
    return mask


def windows_of(mask: Tensor, side: int) -> list[WindowIndex]:
    """Those that hold some of a grid's true places."""
    return [
        (row, column)
        for row, column in F.max_pool2d(mask[None].float(), side, ceil_mode=True)[0].nonzero().tolist()
    ]


def tokens_at(surface: Surface, rows: Tensor, windows: list[WindowIndex]) -> Iterator[tuple[Tensor, Tensor]]:
    side = surface.lattice.window_tokens
    for (row, column), tokens in zip(windows, surface.each_windows_tokens(windows), strict=True):
        assert tokens is not None
        own = rows[row * side :, column * side :][:side, :side]
        yield own[own >= 0], tokens[: own.shape[0], : own.shape[1]][own >= 0]


def touched(shape: Any, rows: Tensor) -> Tensor:
    """The rows of the places with data that a shape touches. It is in places from the grid's corner."""
    left, top, right, bottom = map(int, shape.bounds)
    near = rows[top : bottom + 1, left : right + 1]
    if not near.numel():
        return near.flatten()
    corner = Affine.translation(left, top)
    touched = features.geometry_mask([shape], tuple(near.shape), corner, all_touched=True, invert=True)
    return near[torch.from_numpy(touched) & (near >= 0)]
