"""CoCoOp (Zhou et al. 2022): each image shifts the learned context."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.prompt_tree import PromptTree
from skyshot.features.features import Features
from skyshot.methods.head import FeatureSpace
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

    def __init__(self, space: FeatureSpace, settings: CoCoOpSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        self.context = initial_context(space.text, settings.context, settings.context_tokens)
        self.meta_net = bottleneck(space.width, self.context.shape[1])

    def representation(self, features: Features) -> Tensor:
        return self.meta_net(F.normalize(features.embedding, dim=-1))

    def logits(self, features: Features, tree: PromptTree) -> Tensor:
        contexts = self.context + self.representation(features)[:, None]
        return own_text_logits(features.embedding, tree(contexts))
