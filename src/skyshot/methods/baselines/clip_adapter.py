"""CLIP-Adapter (Gao et al. 2021): a small network after the image tower, blended with its input."""

from collections.abc import Sequence

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo
from skyshot.features.features import Features
from skyshot.methods.head import FeatureSpace, Scorer
from skyshot.methods.prompting import fixed_text, template_field, text_logits
from skyshot.methods.schedules import TrainingSettings
from skyshot.methods.training import Loss, TrainedHead


class ClipAdapterSettings(TrainingSettings):
    epochs: int | None = TrainingSettings.field("epochs", None)
    batch_size: int = TrainingSettings.field("batch_size", 32)
    # The released code has ImageNet's 0.2. For satellite images the paper finds 0.6 to 0.8.
    ratio: float = Field(0.6, ge=0, le=1, description="the adapter's share of the feature")
    template: str = template_field()


class ClipAdapter(TrainedHead):
    """A residual adapter on the image embedding, against a fixed prompt."""

    settings_class = ClipAdapterSettings

    def __init__(self, space: FeatureSpace, settings: ClipAdapterSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        d = space.width
        self.adapter = nn.Sequential(
            nn.Linear(d, d // 4, bias=False), nn.ReLU(), nn.Linear(d // 4, d, bias=False), nn.ReLU()
        )

    def representation(self, features: Features) -> Tensor:
        x = features.embedding.to(self.device)
        return F.normalize(x.lerp(self.adapter(x), self.settings.ratio), dim=-1)

    def loss(self) -> Loss:
        text = fixed_text(self.space.text, self.seen, self.settings.template)
        return lambda features, targets: F.cross_entropy(
            text_logits(self.representation(features), text), targets
        )

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        text = fixed_text(self.space.text, classes, self.settings.template)
        return lambda features: text_logits(self.representation(features), text).cpu()
