"""What every band says of a cell: its colour at two scales, its texture, and which neighbours are like it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_COMPONENTS = 16
# The sigmas of the blurs, in pixels.
COLOUR_SCALES, TEXTURE_SCALES = (0.7, 2), (2, 5)
# The smoothing takes each cell's eight neighbours at these distances in turn, in cells.
REACHES = (4, 2, 1, 4, 2, 1)
EDGE_STRENGTH = 8.0
NEIGHBOURS = [(0, 0), *((down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across)]
# How many cells away a pixel can change a feature, and a smoothed score.
FILTER_HALO, SMOOTHING_HALO = 16, 32
# Exponentials are cut off here, since denormal numbers are slow.
LEAST_EXPONENT = -30


class Measurements(NamedTuple):
    """Of some cells, before any standardising. The channels come first."""

    brightness: Tensor
    """Each band, near its logarithm."""
    texture: Tensor
    """The mean gradient at each scale."""
    valid: Tensor


def measure(bands: Tensor, valid: Tensor, knees: Tensor, cell: int) -> Measurements:
    """From bands × rows × columns of pixels. Below its knee a band is linear, so it may be negative."""
    logs = torch.asinh(bands / knees[:, None, None]).where(valid, 0)
    # The gradient is taken before the pixels are pooled, to keep the finest texture.
    grey = F.pad(logs.mean(dim=0).where(valid, torch.nan)[None], (1, 1, 1, 1), value=torch.nan)
    slope = torch.hypot(grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1], grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2]) / 2
    slope, sloped, logs, share = (
        F.avg_pool2d(each, cell, ceil_mode=True) if cell > 1 else each
        for each in (slope.nan_to_num(0), slope.isfinite().float(), logs, valid[None].float())
    )
    texture = torch.cat([_blur(slope, sloped, sigma / cell) for sigma in TEXTURE_SCALES])
    return Measurements(logs / share.clamp(min=1e-6), texture, share[0] > 0)


@dataclass(frozen=True)
class CellFeatures:
    values: Tensor
    """Features × rows × columns."""
    valid: Tensor
    affinities: dict[int, Tensor]
    """For each reach, the weights of a cell's NEIGHBOURS. They sum to one, and are small across an edge."""

    def smooth(self, scores: Tensor) -> Tensor:
        """Classes × rows × columns, averaged within the regions that the bands show."""
        for reach in REACHES:
            total = torch.zeros_like(scores)
            for neighbour, weight in zip(_shifted(scores, reach), self.affinities[reach], strict=True):
                total.addcmul_(neighbour, weight)
            scores = total
        return scores

    def walk(self, cells: Tensor, draw: torch.Generator) -> Tensor:
        """The ends of random walks from these cells. The mean score there is the smoothed one here."""
        for reach in reversed(REACHES):
            bounds = self.affinities[reach][:, cells[:, 0], cells[:, 1]].cumsum(dim=0)
            steps = (bounds < torch.rand(len(cells), generator=draw) * bounds[-1]).sum(dim=0)
            cells = cells + reach * torch.tensor(NEIGHBOURS)[steps]
        return cells


class Filters(NamedTuple):
    """Standardises measurements. It is fitted once on a sample, and is then part of the model."""

    knees: Tensor
    centre: Tensor
    whitening: Tensor
    """Components × bands."""
    texture_floor: Tensor
    texture_centre: Tensor
    texture_spread: Tensor

    @staticmethod
    def fit(knees: Tensor, brightness: Tensor, texture: Tensor) -> Filters:
        """From the measurements of some cells, channels × cells."""
        spread = brightness.std(dim=1, keepdim=True, correction=0) + 1e-6
        variances, axes = torch.linalg.eigh(torch.atleast_2d((brightness / spread).cov(correction=0)))
        whitening = (axes / spread / (variances.clamp(min=0) + 0.02).sqrt()).T[-MOST_COMPONENTS:]
        whitening = whitening / ((whitening @ brightness).var(dim=1, correction=0).mean().sqrt() + 1e-3)
        floor = 0.05 * texture.mean() + 1e-9
        logs = (texture + floor).log()
        return Filters(
            knees,
            brightness.mean(dim=1),
            whitening,
            floor,
            logs.mean(dim=1),
            logs.std(dim=1, correction=0) + 1e-3,
        )

    def __call__(self, bands: Tensor, valid: Tensor, cell: int) -> CellFeatures:
        brightness, texture, valid = measure(bands, valid, self.knees, cell)
        colour = torch.tensordot(self.whitening, brightness - self.centre[:, None, None], 1) * valid
        fine, coarse = (_blur(colour, valid[None].float(), sigma / cell) for sigma in COLOUR_SCALES)
        texture = (texture + self.texture_floor).log() - self.texture_centre[:, None, None]
        values = torch.cat([fine, coarse, texture / self.texture_spread[:, None, None]])
        affinities = {reach: _affinities(fine, valid, reach) for reach in set(REACHES)}
        return CellFeatures(values.div_(len(values) ** 0.5), valid, affinities)


def _affinities(colour: Tensor, valid: Tensor, reach: int) -> Tensor:
    distances = torch.stack([(colour - other).square_().mean(dim=0) for other in _shifted(colour, reach)])
    weights = distances.mul_(-EDGE_STRENGTH).clamp_(min=LEAST_EXPONENT).exp_()
    for weight, present in zip(weights[1:], _shifted(valid[None], reach)[1:], strict=True):
        weight.mul_(present[0])
    return weights.div_(weights.sum(dim=0))


def _shifted(x: Tensor, reach: int) -> list[Tensor]:
    """What each of a cell's NEIGHBOURS holds, with zeros beyond the edge."""
    (height, width), padded = x.shape[1:], F.pad(x, (reach,) * 4)
    corners = (((1 + down) * reach, (1 + across) * reach) for down, across in NEIGHBOURS)
    return [padded[:, top : top + height, left : left + width] for top, left in corners]


def _blur(x: Tensor, weights: Tensor, sigma: float) -> Tensor:
    """A Gaussian mean of x / weights over the cells that have weight. x is zero where they have none."""
    reach = math.ceil(2.5 * sigma)
    taps = (-((torch.arange(-reach, reach + 1) / sigma) ** 2) / 2).softmax(dim=0).tolist()
    both = F.pad(torch.cat([x, weights]), (reach,) * 4)
    for axis in (1, 2):
        length = both.shape[axis] - 2 * reach
        total = both.narrow(axis, 0, length) * taps[0]
        for start, tap in enumerate(taps[1:], start=1):
            total.add_(both.narrow(axis, start, length), alpha=tap)
        both = total
    return both[:-1] / both[-1:].clamp(min=1e-6)
