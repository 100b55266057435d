"""Decides whether an image belongs to a class with examples, or to one known only by name.

The probe's scores and CLIP's are on different scales, so they are never added. Each ranks its own classes,
and the gate shares the probability between the two sets.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.methods.head import LOGIT_SCALE

# The share of the training images' mean embedding that is taken off before names are scored.
NAME_CENTRING = 0.25
# Log odds of a named class: for each unit by which CLIP prefers those names, for each unit by which the
# probe is less sure than it usually is, and to start with.
NAME_EVIDENCE = 0.7
DOUBT_EVIDENCE = 7.0
START = -0.3
# Of the training images, left out in turn, the named classes may take this much of their share of the class
# list. That holds the gate in place when the seen classes' names are codes, or mislead CLIP.
MOST_LOST = 0.6


def top_score(scores: Tensor, trained_classes: int) -> Tensor:
    """The probe's top score, from 0 for no preference to about 1."""
    return (scores.amax(dim=1) - 1 / trained_classes) / (1 - 1 / trained_classes)


def name_logits(embedding: Tensor, training_mean: Tensor, text: Tensor) -> Tensor:
    """CLIP's logits, less some of what all the training images share."""
    return LOGIT_SCALE * (F.normalize(embedding, dim=-1) - NAME_CENTRING * training_mean) @ text.T


def named_odds(seen_text: Tensor, named_text: Tensor, doubt: Tensor) -> Tensor:
    """Log odds that each image is of a named class, from CLIP's logits and the probe's doubt."""
    odds = START + DOUBT_EVIDENCE * doubt
    if seen_text.shape[1]:
        odds += NAME_EVIDENCE * (named_text.logsumexp(dim=1) - seen_text.logsumexp(dim=1))
    return odds


def correction(training_odds: Tensor, named_share: float) -> float:
    """What to take off the log odds so that no more than that is lost."""
    return max(0.0, training_odds.quantile(1 - MOST_LOST * named_share).item())


def share(seen_logits: Tensor, named_logits: Tensor, odds: Tensor) -> Tensor:
    """Log probabilities of the seen classes, then the named ones."""
    odds = odds[:, None]
    seen = F.logsigmoid(-odds) + seen_logits.log_softmax(dim=1)
    return torch.cat([seen, F.logsigmoid(odds) + named_logits.log_softmax(dim=1)], dim=1)
