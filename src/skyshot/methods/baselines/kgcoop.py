"""KgCoOp (Yao et al. 2023): CoOp, held near the hand-written prompt."""

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from skyshot.features.features import Features
from skyshot.methods.baselines.coop import CoOp, CoOpSettings
from skyshot.methods.prompting import fixed_text, template_field, text_logits
from skyshot.methods.training import Loss


class KgCoOpSettings(CoOpSettings):
    epochs: int | None = CoOpSettings.field("epochs", 100)
    batch_size: int = CoOpSettings.field("batch_size", 128)
    context_tokens: int = CoOpSettings.field("context_tokens", 4)
    context: str = CoOpSettings.field("context", "a photo of a")
    template: str = template_field()
    guidance: float = Field(8.0, ge=0, description="the weight of the distance from the fixed prompt")


class KgCoOp(CoOp):
    """CoOp, with a loss on the distance between its text features and a fixed prompt's."""

    settings_class = KgCoOpSettings

    def loss(self) -> Loss:
        tree, anchors = (
            self.prompts(self.seen),
            fixed_text(self.space.text, self.seen, self.settings.template),
        )

        def loss(features: Features, targets: Tensor) -> Tensor:
            text = self.text_features(tree)
            cross_entropy = F.cross_entropy(text_logits(features.embedding, text), targets)
            return cross_entropy + self.settings.guidance * (1 - F.cosine_similarity(text, anchors).mean())

        return loss
