"""Scores every item of a collection for a query. It sees vectors, and no file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import splu
from torch import Tensor

from skyshot.methods.training import seeded
from skyshot.search.phrases import Phrases

ROWS_AT_ONCE = 2048
# Only this many of the best are ranked again by their neighbours, so that a query's time stays linear.
SHORTLIST = 1024
NEIGHBOURS, NEIGHBOUR_WEIGHT = 12, 2
# What looks like a phrase's best hits gains a little. More than this would bury a thing that is rare.
FEEDBACK_HITS, FEEDBACK_WEIGHT = 20, 0.5
UNLIKE_WEIGHT = 0.25
# From this cosine up, an item is the example itself.
SAME = 0.998


class Projection(NamedTuple):
    """Onto the axes along which a collection varies most, so that what all its items share is ignored."""

    centre: Tensor
    axes: Tensor

    @staticmethod
    def fit(sample: Tensor, width: int) -> Projection:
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
        smooth = _smoother(looks)
        evidence[best] = smooth(evidence[best])
        if phrase is not None:
            meaning = smooth(self.meaning[best])
            evidence[best, 0] = meaning @ phrase - self._background(meaning)
        scores = standardised(standardised(evidence) @ weights)
        if phrase is not None:
            feedback = self._like_the_best(scores)
            feedback[best] = smooth(feedback[best])
            scores += FEEDBACK_WEIGHT * standardised(feedback)
        for examples, end in (like, scores.max() + 0.01), (unlike, scores.min() - 0.01):
            scores[best[(looks @ examples.T > SAME).any(dim=1)]] = end
        return standardised(scores)

    def _like_the_best(self, scores: Tensor) -> Tensor:
        """Each hit counts by how far it stands above the last of them."""
        top, rows = scores.topk(min(FEEDBACK_HITS + 1, len(scores)))
        return _products(self.appearance, (top - top[-1]) @ self.appearance[rows].float())

    def _background(self, meaning: Tensor) -> Tensor:
        """How well the vocabulary explains each row."""
        return (meaning.float() @ self.phrases.background.T * self.logit_scale).logsumexp(dim=1)

    @cached_property
    def _stored_background(self) -> Tensor:
        return torch.cat([*map(self._background, self.meaning.split(ROWS_AT_ONCE))])


def standardised(scores: Tensor) -> Tensor:
    """Each column by itself. One that does not vary becomes zeros."""
    return (scores - scores.mean(dim=0)) / scores.std(dim=0, correction=0).clamp(min=1e-4)


def _smoother(looks: Tensor) -> Callable[[Tensor], Tensor]:
    """Averages rows over the graph of mutual nearest neighbours: (I + λL)⁻¹, with L its Laplacian.

    A rare thing is among the nearest of few others, so it keeps its own values.
    """
    count = len(looks)
    cosines, nearest = (looks @ looks.T).fill_diagonal_(0).topk(min(NEIGHBOURS, count))
    weights = NEIGHBOUR_WEIGHT * cosines.clamp(min=0).double().numpy() ** 3
    links = csr_array(
        (weights.ravel(), (np.indices(weights.shape)[0].ravel(), nearest.numpy().ravel())), (count, count)
    )
    factors = splu((eye_array(count) + laplacian(links.minimum(links.T))).tocsc(), "MMD_AT_PLUS_A")
    return lambda rows: torch.from_numpy(factors.solve(rows.double().numpy())).float()


def _products(table: Tensor, vector: Tensor) -> Tensor:
    """Tables are kept in half precision, in which processors multiply slowly and ranks would tie."""
    return torch.cat([rows.float() @ vector for rows in table.split(ROWS_AT_ONCE)])
