"""Scores every item of a collection for a query. It sees vectors, and no file."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.methods.training import seeded
from skyshot.search.phrases import Phrases

ROWS_AT_ONCE = 2048
NEIGHBOURS = 10
EXPANSION_WEIGHT = 2
UNLIKE_WEIGHT = 0.5
LOGIT_SCALE = 30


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

    def scores(self, texts: list[str], like: Tensor, unlike: Tensor) -> Tensor:
        """In standard deviations above the collection's mean. The examples are rows of appearance."""
        scores = torch.zeros(len(self.appearance))
        if texts:
            logits = LOGIT_SCALE * _products(self.meaning, self.phrases(texts).mean(dim=0))
            scores += standardised(logits - self._background)
        if len(like):
            scores += self._likeness(like)
        against = UNLIKE_WEIGHT * self._likeness(unlike) if len(unlike) else 0
        scores = standardised(scores)
        best = (scores - against).topk(min(NEIGHBOURS, len(scores))).indices
        scores = standardised(scores + EXPANSION_WEIGHT * self._likeness(self.appearance[best].float()))
        return standardised(scores - against)

    def _likeness(self, examples: Tensor) -> Tensor:
        return standardised(_products(self.appearance, examples.mean(dim=0)))

    @cached_property
    def _background(self) -> Tensor:
        terms = LOGIT_SCALE * self.phrases.background.T
        return torch.cat(
            [(rows.float() @ terms).logsumexp(dim=1) for rows in self.meaning.split(ROWS_AT_ONCE)]
        )


def standardised(scores: Tensor) -> Tensor:
    return (scores - scores.mean()) / scores.std(correction=0).clamp(min=1e-6)


def _products(table: Tensor, vector: Tensor) -> Tensor:
    """Tables are kept in half precision, in which processors multiply slowly and ranks would tie."""
    return torch.cat([rows.float() @ vector for rows in table.split(ROWS_AT_ONCE)])
