"""Labels a pool of images by letting neighbours correct each other, or declines to."""

import torch
from torch import Tensor

from skyshot.methods.layer_probe.ridge import Ridge

ROUNDS = 10
NEIGHBOUR_WEIGHT = 10.0
PENALTY = 1.0
# Taking off all of a class's mean score would force the classes to be equally common.
CENTRING = 0.5
# The least share of the listed classes that the pool must cover in effect, before and after.
COVERAGE_BEFORE, COVERAGE_AFTER = 0.8, 0.85
# With fewer listed classes, the mistakes on a pool of one class can pass for coverage.
LEAST_CLASSES = 4


def self_train(features: Tensor, logits: Tensor) -> Tensor | None:
    """Each image's class, from unit features and the fitted model's logits. None where that is unsafe.

    Self-training strengthens whichever class leads in a cluster. That mends a class that loses some images to
    another, but in a pool of few classes a wrong leader takes everything, and nothing shows that it is wrong.
    """
    if logits.shape[1] < LEAST_CLASSES or coverage(logits) < COVERAGE_BEFORE:
        return None
    ridge, each_alone = Ridge(features, (), torch.ones(len(features)), PENALTY), torch.arange(len(features))
    own = logits - CENTRING * logits.mean(dim=0)
    agreed = own
    for _ in range(ROUNDS):
        agreed = own + NEIGHBOUR_WEIGHT * ridge.left_out(agreed.softmax(dim=1), each_alone)
    return agreed.argmax(dim=1) if coverage(agreed) >= COVERAGE_AFTER else None


def coverage(logits: Tensor) -> float:
    """The effective number of predicted classes, as a share of those listed."""
    shares = logits.argmax(dim=1).bincount() / len(logits)
    return torch.special.entr(shares).sum().exp().item() / logits.shape[1]
