"""StyLIP (Bose et al. 2024). A reconstruction from its abstract: no code for it is published."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.prompt_tree import PromptTree
from skyshot.features.features import Features
from skyshot.methods.head import FeatureSpace
from skyshot.methods.prompting import ConditionedPrompt, initial_context, own_text_logits
from skyshot.methods.schedules import TrainingSettings


class StyLIPSettings(TrainingSettings):
    epochs: int | None = TrainingSettings.field("epochs", 10)
    context: str = Field("a photo of a", description="the phrase that the last tokens start from")
    content_channels: int = Field(3, ge=1, description="the width of each block's content bottleneck")


class StyLIP(ConditionedPrompt):
    """A reconstruction: one prompt token from each block's style, and text features fused with content."""

    settings_class = StyLIPSettings
    reads = ("embedding", "layers")

    def __init__(self, space: FeatureSpace, settings: StyLIPSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        d, widths = space.width, space.layouts[0].block_widths
        # The style projectors' biases. With their weights at zero, training starts from the phrase.
        self.context = initial_context(space.text, settings.context, len(widths))
        self.styles = nn.ParameterList(torch.zeros(2 * width, self.context.shape[1]) for width in widths)
        self.bottlenecks = nn.ModuleList(nn.Linear(width, settings.content_channels) for width in widths)
        self.content = nn.Linear(settings.content_channels * len(widths), d)
        self.fusion = nn.Parameter(torch.eye(2 * d, d))

    def contexts(self, features: Features) -> Tensor:
        """A block's style is the mean and deviation of its tokens."""
        means, deviations = (
            self.space.layouts[0].by_block(features.outputs[0]["layers"], name) for name in ("mean", "std")
        )
        tokens = [
            F.normalize(torch.cat([mean, deviation], dim=1), dim=1) @ projector
            for mean, deviation, projector in zip(means, deviations, self.styles, strict=True)
        ]
        return self.context + torch.stack(tokens, dim=1)

    def representation(self, features: Features) -> Tensor:
        return self.contexts(features).flatten(1)

    def logits(self, features: Features, tree: PromptTree) -> Tensor:
        means = self.space.layouts[0].by_block(features.outputs[0]["layers"], "mean")
        narrowed = [net(F.normalize(mean, dim=1)) for net, mean in zip(self.bottlenecks, means, strict=True)]
        text, content = tree(self.contexts(features)), self.content(torch.cat(narrowed, dim=1))
        fused = torch.cat([text, content[:, None].expand_as(text)], dim=-1) @ self.fusion
        return own_text_logits(features.embedding, fused)
