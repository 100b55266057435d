"""Several labels from names alone: each name is held against the background, not against the others."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.methods.background import background_features
from skyshot.methods.head import MultiLabelHead, Scorer
from skyshot.methods.zero_shot import ZeroShot

# A logistic regression of presence on a name's cosine, less the background's mean cosine, and the threshold
# with the best F1. All three come from the training images of UC Merced's multi-label version.
SLOPE, INTERCEPT, NAME_THRESHOLD = 42.0, -2.2, 0.25


class MultiLabelNames(MultiLabelHead, ZeroShot):
    """Class names alone. Learns nothing."""

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        text = self.text_of(classes) - background_features(self.space.text).mean(dim=0)
        return lambda features: name_logits(features.embedding, text)

    def thresholds(self, classes: Sequence[ClassInfo]) -> Tensor:
        return torch.full((len(classes),), NAME_THRESHOLD)


def name_logits(embedding: Tensor, text: Tensor) -> Tensor:
    """Log odds of presence. `text` has a row a class, with the background's mean taken off."""
    return SLOPE * F.normalize(embedding, dim=-1) @ text.T + INTERCEPT
