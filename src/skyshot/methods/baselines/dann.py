"""DANN (Ganin et al. 2016): ERM whose features must also fool a critic of which domain they come from."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo
from skyshot.features.features import Features
from skyshot.methods.baselines.erm import Erm, ErmSettings
from skyshot.methods.head import Examples, FeatureSpace
from skyshot.methods.training import Loss


class DannSettings(ErmSettings):
    reversal: float = Field(1.0, ge=0, description="the strength that the reversed gradient rises to")


class Dann(Erm):
    """ERM against a domain critic. Needs unlabelled images of the target, and reads no names."""

    settings_class = DannSettings
    uses_unlabelled = needs_unlabelled = True

    def __init__(self, space: FeatureSpace, settings: DannSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        d = space.width
        hidden = [
            nn.Sequential(nn.Linear(d, d, bias=False), nn.BatchNorm1d(d), nn.LeakyReLU()) for _ in range(2)
        ]
        self.critic = nn.Sequential(*hidden, nn.Linear(d, 1))

    def fit(self, examples: Examples, seed: int) -> None:
        assert examples.unlabelled is not None
        self.pool = examples.unlabelled[:]
        super().fit(examples, seed)
        del self.pool

    def loss(self) -> Loss:
        def loss(features: Features, targets: Tensor) -> Tensor:
            source = self.representation(features)
            target = self.representation(self.pool[torch.randint(len(self.pool), (len(source),))])
            strength = self.settings.reversal * (2 / (1 + math.exp(-10 * self.done)) - 1)
            # One batch for both: normalised apart, the domains would lose the very shift between them.
            of_source, of_target = self.critic(
                reversed_gradient(torch.cat([source, target]), strength)
            ).chunk(2)
            domain_loss = -F.logsigmoid(of_source).mean() - F.logsigmoid(-of_target).mean()
            return F.cross_entropy(self.head(source), targets) + domain_loss

        return loss


def reversed_gradient(x: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by -strength."""
    return x.detach() - strength * (x - x.detach())
