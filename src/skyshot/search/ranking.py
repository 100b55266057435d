"""Scores every item of a collection for a query. It sees vectors, and no file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.methods.training import seeded
from skyshot.search.phrases import Phrases

ROWS_AT_ONCE = 2048
# Only this many of the best are ranked again by their neighbours, so that a query's time stays linear.
SHORTLIST = 1024
NEIGHBOURS, NEIGHBOUR_WEIGHT = 12, 2
# What looks like a phrase's best hits gains a little. More than this would bury a thing that is rare.
FEEDBACK_HITS, FEEDBACK_WEIGHT = 20, 0.5
UNLIKE_WEIGHT = 0.5
# From this cosine up, an item is the example itself.
SAME = 0.998


class Projection(NamedTuple):
    """Onto the axes along which a collection varies most, so that what all its items share is ignored."""

    centre: Tensor
    axes: Tensor

    @staticmethod
    def fit(sample: Tensor, width: int) -> "Projection":
        centre = sample.mean(dim=0)
        with seeded(0):
            return Projection(centre, torch.svd_lowrank(sample - centre, min(width, *sample.shape))[2])

    def __call__(self, rows: Tensor) -> Tensor:
        return F.normalize((rows - self.centre) @ self.axes, dim=1)


@dataclass(frozen=True)
class Ranker:
    appearance: Tensor
    """A unit vector for each item, which examples are compared with."""
    meaning: Tensor
    """A unit vector for each item, which phrases are compared with."""
    phrases: Phrases
    logit_scale: float
    """The inverse temperature at which a phrase competes with the background."""

    def scores(self, texts: Sequence[str], like: Tensor, unlike: Tensor) -> Tensor:
        """In standard deviations above the collection's mean. The examples are rows of appearance."""
        phrase = self.logit_scale * self.phrases(texts) if texts else None
        # The phrase's log odds, and the likeness to the examples for and against.
        evidence = torch.zeros(len(self.appearance), 3)
        if phrase is not None:
            evidence[:, 0] = _products(self.meaning, phrase) - self._stored_background
        for column, examples in (1, like), (2, unlike):
            if len(examples):
                evidence[:, column] = _products(self.appearance, examples.mean(dim=0))
        weights = torch.tensor([1.0, 1.0, -UNLIKE_WEIGHT])

        best = (standardised(evidence) @ weights).topk(min(SHORTLIST, len(evidence))).indices
        looks = self.appearance[best].float()
        smoothing = _smoothing(looks)
        evidence[best] = smoothing @ evidence[best]
        if phrase is not None:
            meaning = smoothing @ self.meaning[best].float()
            evidence[best, 0] = meaning @ phrase - self._background(meaning)
        scores = standardised(standardised(evidence) @ weights)
        if phrase is not None:
            scores += FEEDBACK_WEIGHT * self._like_the_best(scores)
        if len(like):
            scores[best[(looks @ like.T).amax(dim=1) > SAME]] = scores.max() + 0.01
        return standardised(scores)

    def _like_the_best(self, scores: Tensor) -> Tensor:
        """Each hit counts by how far it stands above the last of them."""
        top, rows = scores.topk(min(FEEDBACK_HITS + 1, len(scores)))
        return standardised(_products(self.appearance, (top - top[-1]) @ self.appearance[rows].float()))

    def _background(self, meaning: Tensor) -> Tensor:
        """How well the vocabulary explains each row."""
        return (meaning.float() @ self.phrases.background.T * self.logit_scale).logsumexp(dim=1)

    @cached_property
    def _stored_background(self) -> Tensor:
        return torch.cat([*map(self._background, self.meaning.split(ROWS_AT_ONCE))])


def standardised(scores: Tensor) -> Tensor:
    """Each column by itself. One that does not vary becomes zeros."""
    return (scores - scores.mean(dim=0)) / scores.std(dim=0, correction=0).clamp(min=1e-4)


def _smoothing(looks: Tensor) -> Tensor:
    """The matrix that averages values over the graph of mutual nearest neighbours: (I + λL)⁻¹.

    A rare thing is among the nearest of few others, so it keeps its own value.
    """
    cosines, nearest = (looks @ looks.T).fill_diagonal_(0).topk(min(NEIGHBOURS, len(looks)))
    links = torch.zeros(len(looks), len(looks)).scatter_(1, nearest, cosines.clamp(min=0) ** 3)
    links = NEIGHBOUR_WEIGHT * torch.minimum(links, links.T).double()
    # In single precision, far items' weights are denormal numbers, which processors multiply slowly.
    inverse = torch.cholesky_inverse(torch.linalg.cholesky((1 + links.sum(dim=1)).diag() - links))
    return inverse.where(inverse > 1e-12, 0).float()


def _products(table: Tensor, vector: Tensor) -> Tensor:
    """Tables are kept in half precision, in which processors multiply slowly and ranks would tie."""
    return torch.cat([rows.float() @ vector for rows in table.split(ROWS_AT_ONCE)])
