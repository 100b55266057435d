"""APPLeNet (Singha et al. 2023), in the architecture of its released code."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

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
from skyshot.methods.training import Loss


class APPLeNetSettings(ContextSettings):
    lr: float = ContextSettings.field("lr", 2e-4)
    warmup_lr: float = ContextSettings.field("warmup_lr", 1e-7)
    redundancy: float = Field(0.05, ge=0, description="the weight of the loss on correlated context tokens")


class APPLeNet(ConditionedPrompt):
    """A context shifted by gated features from every block, with a loss on redundant tokens."""

    settings_class = APPLeNetSettings
    reads = ("embedding", "layers")

    def __init__(self, space: FeatureSpace, settings: APPLeNetSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        d, hidden = space.width, max(1, space.width // 16)
        self.context = initial_context(space.text, settings.context, settings.context_tokens)
        self.levels = nn.ModuleList(nn.Linear(width, d) for width in space.layouts[0].block_widths)
        self.gate = nn.Sequential(
            nn.Linear(d, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, d, bias=False), nn.Sigmoid()
        )
        self.stages = nn.ModuleList(nn.Linear(2 * d, d) for _ in range(2))
        self.meta_net = bottleneck(d, self.context.shape[1])

    def representation(self, features: Features) -> Tensor:
        means = self.space.layouts[0].by_block(features.outputs[0]["layers"], "mean")
        levels = [level(mean) for level, mean in zip(self.levels, means, strict=True)]
        injected = content = torch.stack([*levels, F.normalize(features.embedding, dim=-1)]).mean(dim=0)
        for stage in self.stages:
            injected = stage(torch.cat([self.gate(injected) * content, content], dim=1))
        return injected

    def contexts(self, features: Features) -> Tensor:
        return self.context + self.meta_net(self.representation(features))[:, None]

    def logits(self, features: Features, tree: PromptTree) -> Tensor:
        return own_text_logits(features.embedding, tree(self.contexts(features)))

    def loss(self) -> Loss:
        tree = self.prompts(self.seen)

        def loss(features: Features, targets: Tensor) -> Tensor:
            contexts = self.contexts(features)
            cross_entropy = F.cross_entropy(own_text_logits(features.embedding, tree(contexts)), targets)
            return cross_entropy + self.settings.redundancy * redundancy_loss(contexts)

        return loss


def redundancy_loss(contexts: Tensor) -> Tensor:
    """The mean absolute correlation between different tokens of a context, batch × M × width."""
    batch, count, _ = contexts.shape
    tokens = F.normalize(contexts - contexts.mean(dim=-1, keepdim=True), dim=-1)
    return (tokens @ tokens.mT).triu(1).abs().sum() / max(1, batch * count * (count - 1) // 2)
