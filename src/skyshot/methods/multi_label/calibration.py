"""Turns left-out scores into each class's probability and threshold."""

import torch
import torch.nn.functional as F
from torch import Tensor

# The probability is sigmoid(slope · (score - centre)), as in Platt scaling. These are what to expect before
# any evidence, and how far evidence may pull all the classes together, and then each from the others.
USUAL_SLOPE, USUAL_CENTRE = 9.0, 0.45
LOG_SLOPE_SPREAD, CENTRE_SPREAD = 0.3, 0.08
SLOPES, CENTRES = USUAL_SLOPE * torch.linspace(-2.5, 1.5, 33).exp(), torch.linspace(-0.3, 1.2, 61)
MAX_ROWS = 4000
LEAST_THRESHOLD = 0.2


def platt_scaling(scores: Tensor, truth: Tensor, judged: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's slope and centre. One that cannot be `judged` gets those of the classes together."""
    losses = torch.zeros(len(judged), len(SLOPES), len(CENTRES))
    for at in judged.nonzero()[:, 0].tolist():
        signs = 1 - 2 * truth[:MAX_ROWS, at].float()
        margins = signs * (scores[:MAX_ROWS, at] - CENTRES[:, None])
        losses[at] = F.softplus(SLOPES[:, None, None] * margins).sum(dim=2)
    shared = _likeliest(losses.sum(dim=0), torch.tensor(USUAL_SLOPE), torch.tensor(USUAL_CENTRE))
    return _likeliest(losses, *shared)


def _likeliest(losses: Tensor, slope: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    """On the grid of the last two axes, under a normal prior round this slope and centre."""
    by_slope, by_centre = (SLOPES / slope).log() / LOG_SLOPE_SPREAD, (CENTRES - centre) / CENTRE_SPREAD
    best = (losses + (by_slope[:, None] ** 2 + by_centre**2) / 2).flatten(-2).argmin(dim=-1)
    return SLOPES[best // len(CENTRES)], CENTRES[best % len(CENTRES)]


def f1_thresholds(probabilities: Tensor, truth: Tensor) -> Tensor:
    """Half of each class's best F1, which is where calibrated probabilities reach that F1.

    It is far steadier than the very cut that did best on a few images.
    """
    hits = truth.gather(0, probabilities.argsort(dim=0, descending=True)).cumsum(dim=0)
    f1 = 2 * hits / (torch.arange(1, len(truth) + 1)[:, None] + truth.sum(dim=0))
    return (f1.amax(dim=0) / 2).clamp(min=LEAST_THRESHOLD)
