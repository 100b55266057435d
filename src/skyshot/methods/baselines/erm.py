"""Empirical risk minimisation: an ordinary classifier, here on CLIP's frozen embedding."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo
from skyshot.features.features import Features
from skyshot.methods.head import Examples, FeatureSpace, Scorer
from skyshot.methods.schedules import TrainingSettings
from skyshot.methods.settings import Settings
from skyshot.methods.training import Loss, TrainedHead


class ErmSettings(TrainingSettings):
    batch_size: int = TrainingSettings.field("batch_size", 16)
    # DANN's unlabelled images have one view, and its critic would tell the domains apart by the cropping.
    views: int = TrainingSettings.field("views", 1)

    @property
    def closed_set(self) -> bool:
        return True


class Erm(TrainedHead):
    """A projection and a linear head on the embedding. Reads no names."""

    settings_class: ClassVar[type[Settings]] = ErmSettings
    mean: Tensor
    spread: Tensor

    def __init__(self, space: FeatureSpace, settings: ErmSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        d = space.width
        self.projection = nn.Sequential(nn.Linear(d, d), nn.ReLU())
        self.head = nn.Linear(d, len(seen))
        self.register_buffer("mean", torch.zeros(d))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, examples: Examples, seed: int) -> None:
        # Overhead images lie close together in CLIP's space, and SGD would barely tell them apart unscaled.
        unit = F.normalize(examples.first_view().embedding.to(self.device), dim=-1)
        self.mean = unit.mean(dim=0)
        self.spread = (unit - self.mean).std().clamp(min=1e-6)
        super().fit(examples, seed)

    def representation(self, features: Features) -> Tensor:
        unit = F.normalize(features.embedding.to(self.device), dim=-1)
        return self.projection((unit - self.mean) / self.spread)

    def loss(self) -> Loss:
        return lambda features, targets: F.cross_entropy(self.head(self.representation(features)), targets)

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        columns = self.columns(classes)
        return lambda features: self.head(self.representation(features))[:, columns].cpu()
