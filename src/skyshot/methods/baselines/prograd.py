"""ProGrad (Zhu et al. 2023): CoOp, never stepping against zero-shot CLIP."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from skyshot.features.features import Features
from skyshot.methods.baselines.coop import CoOp, CoOpSettings
from skyshot.methods.prompting import HAND_TEMPLATE, fixed_text, phrase_vectors, template_field, text_logits
from skyshot.methods.training import LOSS_SCALE, Loss


class ProGradSettings(CoOpSettings):
    context: str = CoOpSettings.field("context", HAND_TEMPLATE.removesuffix(" {}."))
    template: str = template_field()
    correction: float = Field(1.0, ge=0, description="λ, how much of a step's conflicting part is removed")


class ProGrad(CoOp):
    """CoOp, with each step stripped of its part that would move away from zero-shot's answers."""

    settings_class = ProGradSettings

    def start(self) -> Tensor:
        return phrase_vectors(self.space.text, self.settings.context, self.settings.context_tokens)

    def loss(self) -> Loss:
        tree, teacher = (
            self.prompts(self.seen),
            fixed_text(self.space.text, self.seen, self.settings.template),
        )

        def loss(features: Features, targets: Tensor) -> Tensor:
            logits = text_logits(features.embedding, self.text_features(tree))
            zero_shot = text_logits(features.embedding, teacher).softmax(dim=1)
            own, general = (
                torch.autograd.grad(
                    LOSS_SCALE * F.cross_entropy(logits, truth), self.context, retain_graph=True
                )[0]
                / LOSS_SCALE
                for truth in (targets, zero_shot)
            )
            # The loop wants a loss, and this one's gradient is the corrected step.
            return (self.context * without_conflict(own, general, self.settings.correction)).sum()

        return loss


def without_conflict(own: Tensor, general: Tensor, correction: float) -> Tensor:
    direction = F.normalize(general.flatten(), dim=0).view_as(general)
    return own - correction * (own * direction).sum().clamp(max=0) * direction
