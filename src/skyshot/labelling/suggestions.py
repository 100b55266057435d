"""Which places a pixel model would learn most from.

A place is worth a click if it is like many places that the model doubts, and unlike those that are labelled.
That is the variance which its label would take from a Gaussian process, summed over the doubted places.
"""

import torch
from torch import Tensor

from skyshot.features.pixels.cells import WALKS, Cells, Sample
from skyshot.methods.pixel_probe.fitting import FILTER_WEIGHT, PENALTY
from skyshot.methods.pixel_probe.probe import PixelProbe, likeness

# The share of the sample, by the smallest margins, among which places are chosen.
DOUBTED_SHARE = 0.2
MOST_KNOWN = 1000


def margins(scores: Tensor) -> Tensor:
    """How far each row's best class is ahead of the next."""
    best, second = scores.topk(2, dim=1).values.T
    return best - second


def most_telling(sample: Sample, probe: PixelProbe, labelled: Cells, passed: Tensor) -> int | None:
    """The row of the sample to label next. `passed` are rows that were answered or skipped."""
    smoothed = probe.scores_at(sample.walks, sample.tokens).unflatten(0, (-1, WALKS)).mean(dim=1)
    order = margins(smoothed).argsort(stable=True)
    rows = order[~torch.isin(order, passed)][: max(1, int(DOUBTED_SHARE * len(sample)))]
    if not len(rows):
        return None
    known = Cells.joined([labelled, sample.take(passed)])
    known = known.take(torch.arange(0, len(known.tokens), len(known.tokens) // MOST_KNOWN + 1))
    doubted = sample.take(rows)

    def kernel(one: Cells, other: Cells) -> Tensor:
        context = (one.tokens - sample.token_centre) @ (other.tokens - sample.token_centre).T
        detail = likeness(one.filtered, other.filtered.T)
        return context / (sample.token_variance.sum() + 1) + FILTER_WEIGHT * detail

    across = kernel(known, doubted)
    among = kernel(known, known) + PENALTY * torch.eye(len(across))
    covariance = kernel(doubted, doubted) - across.T @ torch.linalg.solve(among, across)
    return int(rows[(covariance.square().sum(dim=1) / (covariance.diag() + PENALTY)).argmax()])
