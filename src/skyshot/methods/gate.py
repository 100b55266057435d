"""Decides whether an image belongs to a class with examples, or to one known only by name.

The probe's scores and CLIP's are on different scales, so they are never added. Each ranks its own classes,
and the gate shares the probability between the two sets.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.methods.head import LOGIT_SCALE

# The share of the training images' mean embedding that is taken off before names are scored.
NAME_CENTRING = 0.25
# The doubt at which names alone get half of the `fallback`, and how steeply their say rises there.
FALLBACK_DOUBT, FALLBACK_SLOPE = 0.4, 5.0


class Gate(NamedTuple):
    """Log odds of a named class."""

    start: float
    by_name: float
    """For each unit by which CLIP prefers those names."""
    by_doubt: float
    """For each unit by which the head is less sure than it usually is."""
    most_lost: float
    """Of the training images, left out in turn, the named classes may take this much of their share of the
    class list. That holds the gate in place when the seen classes' names are codes, or mislead CLIP."""
    fallback: float = 0.0
    """The most say that names alone get, over all the classes, in an image that the head doubts."""

    def named_odds(self, seen_text: Tensor, named_text: Tensor, doubt: Tensor) -> Tensor:
        """For each image, from CLIP's logits and the head's doubt."""
        odds = self.start + self.by_doubt * doubt
        if seen_text.shape[1]:
            odds += self.by_name * (named_text.logsumexp(dim=1) - seen_text.logsumexp(dim=1))
        return odds

    def correction(self, training_odds: Tensor, named_share: float) -> float:
        """What to take off the log odds so that no more is lost than may be."""
        return max(0.0, training_odds.quantile(1 - self.most_lost * named_share).item())

    def with_fallback(self, gated: Tensor, by_names: Tensor, doubt: Tensor) -> Tensor:
        """Log probabilities. On imagery of another kind every image is doubted, and names know better."""
        say = self.fallback * (FALLBACK_SLOPE * (doubt[:, None] - FALLBACK_DOUBT)).sigmoid()
        return torch.logaddexp((-say).log1p() + gated, say.log() + by_names.log_softmax(dim=1))


def top_score(scores: Tensor, trained_classes: int) -> Tensor:
    """The probe's top score, from 0 for no preference to about 1."""
    return (scores.amax(dim=1) - 1 / trained_classes) / (1 - 1 / trained_classes)


def name_logits(embedding: Tensor, training_mean: Tensor, text: Tensor) -> Tensor:
    """CLIP's logits, less some of what all the training images share."""
    return LOGIT_SCALE * (F.normalize(embedding, dim=-1) - NAME_CENTRING * training_mean) @ text.T


def share(seen_logits: Tensor, named_logits: Tensor, odds: Tensor) -> Tensor:
    """Log probabilities of the seen classes, then the named ones."""
    odds = odds[:, None]
    seen = F.logsigmoid(-odds) + seen_logits.log_softmax(dim=1)
    return torch.cat([seen, F.logsigmoid(odds) + named_logits.log_softmax(dim=1)], dim=1)
