"""CLIP-LoRA (Zanella and Ben Ayed 2024): low-rank updates to the attention of both towers."""

import math
from collections.abc import Iterable, Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo, require_names
from skyshot.encoders.prompt_tree import Prompt, PromptTree
from skyshot.methods.baselines.adapted import AdaptedTower
from skyshot.methods.head import FeatureSpace
from skyshot.methods.prompting import template_field
from skyshot.methods.schedules import LoopSettings

STEPS_A_SHOT, MOST_SHOTS = 500, 16
FINAL_LR = 1e-6


class ClipLoraSettings(LoopSettings):
    epochs: int | None = LoopSettings.field("epochs", None)
    batch_size: int = LoopSettings.field("batch_size", 32)
    lr: float = LoopSettings.field("lr", 2e-4)
    weight_decay: float = LoopSettings.field("weight_decay", 0.01)
    rank: int = Field(2, ge=1, description="the rank of each update")
    dropout: float = Field(0.25, ge=0, lt=1, description="dropout on an update's input")
    template: str = template_field("a photo of a {}.")

    def usual_epochs(self, shots: int, steps_an_epoch: int) -> int:
        return math.ceil(STEPS_A_SHOT * min(shots, MOST_SHOTS) / steps_an_epoch)

    def optimiser(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, self.lr, weight_decay=self.weight_decay)

    def rate(self, epoch: float) -> float:
        return FINAL_LR + (self.lr - FINAL_LR) * self.cosine(epoch)


class LowRank(nn.Module):
    """B·A·dropout(x) / √r, for each of the queries, keys and values."""

    def __init__(self, width: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(3, width, rank).uniform_(-(width**-0.5), width**-0.5))
        self.up = nn.Parameter(torch.zeros(3, rank, width))
        self.dropout, self.scale = nn.Dropout(dropout), rank**-0.5

    def forward(self, x: Tensor) -> Tensor:
        pairs = zip(self.down, self.up, strict=True)
        return torch.cat([self.dropout(x) @ down * self.scale @ up for down, up in pairs], dim=-1)


class ClipLora(AdaptedTower):
    """Low-rank updates to the queries, keys and values of every block in both towers."""

    settings_class = ClipLoraSettings

    def __init__(self, space: FeatureSpace, settings: ClipLoraSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        text, image = space.text.causal_tower().transformer, self.vit
        self.text_updates, self.image_updates = (
            nn.ModuleList(LowRank(width, settings.rank, settings.dropout) for _ in blocks)
            for width, blocks in ((text.width, text.resblocks), (image.width, image.blocks))
        )

    def embed(self, pixels: Tensor) -> Tensor:
        return self.run_tower(pixels, updates=list(self.image_updates))

    def prompts(self, classes: Sequence[ClassInfo]) -> PromptTree:
        require_names(classes)
        template = self.settings.template
        return self.space.text.tree(
            [Prompt([template.replace("{}", each.name)], each.label) for each in classes]
        )

    def text_features(self, tree: PromptTree) -> Tensor:
        return tree(updates=list(self.text_updates))[0]
