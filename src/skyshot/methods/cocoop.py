"""CoCoOp (Zhou et al. 2022): each image shifts the learned context."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.backbone import Backbone
from skyshot.encoders.prompt_tree import PromptTree
from skyshot.methods.base import Features
from skyshot.methods.prompting import (
    ConditionedPrompt,
    ContextSettings,
    bottleneck,
    initial_context,
    own_text_logits,
)


class CoCoOpSettings(ContextSettings):
    epochs: int | None = ContextSettings.field("epochs", 10)
    batch_size: int = ContextSettings.field("batch_size", 1)


class CoCoOp(ConditionedPrompt):
    """Learned context vectors, all shifted by a Meta-Net's reading of the image."""

    settings_class = CoCoOpSettings

    def __init__(self, backbone: Backbone, settings: CoCoOpSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(backbone, settings, seen)
        self.context = initial_context(backbone, settings.context, settings.context_tokens)
        self.meta_net = bottleneck(backbone.width, self.context.shape[1])

    def representation(self, features: Features) -> Tensor:
        return self.meta_net(F.normalize(features["embedding"], dim=-1))

    def logits(self, features: Features, tree: PromptTree) -> Tensor:
        contexts = self.context + self.representation(features)[:, None]
        return own_text_logits(features["embedding"], tree(contexts))
