"""MaPLe (Khattak et al. 2023): prompts in many blocks of both towers, the image's made from the text's."""

import copy
from collections.abc import Sequence

from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.prompt_tree import PromptTree
from skyshot.methods.baselines.adapted import AdaptedTower
from skyshot.methods.head import FeatureSpace
from skyshot.methods.prompting import context_then_name, initial_context
from skyshot.methods.schedules import SgdSettings

WORDS = ("a", "photo", "of", "a")


class MaPLeSettings(SgdSettings):
    epochs: int | None = SgdSettings.field("epochs", 5)
    lr: float = SgdSettings.field("lr", 3.5e-3)
    context_tokens: int = Field(2, ge=1, le=70, description="learned tokens in each prompted block")
    depth: int = Field(9, ge=1, description="how many blocks get prompts, at most all")


class MaPLe(AdaptedTower):
    """Deep prompts in the text tower, each mapped to a prompt in the image tower."""

    settings_class = MaPLeSettings

    def __init__(self, space: FeatureSpace, settings: MaPLeSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        text, image = space.text.causal_tower().transformer, self.vit
        depth, count = min(settings.depth, len(text.resblocks), len(image.blocks)), settings.context_tokens
        phrases = [" ".join(WORDS[:count]), *[""] * (depth - 1)]
        self.text_prompts = nn.ParameterList(initial_context(space.text, phrase, count) for phrase in phrases)
        first, later = (nn.Linear(text.width, image.width) for _ in range(2))
        self.couplings = nn.ModuleList([first, *(copy.deepcopy(later) for _ in range(depth - 1))])

    def embed(self, pixels: Tensor) -> Tensor:
        pairs = zip(self.couplings, self.text_prompts, strict=True)
        return self.run_tower(pixels, prompts=[coupling(prompt) for coupling, prompt in pairs])

    def prompts(self, classes: Sequence[ClassInfo]) -> PromptTree:
        count = self.settings.context_tokens
        return context_then_name(self.space.text, count, classes, between=" ".join(WORDS[count:]))

    def text_features(self, tree: PromptTree) -> Tensor:
        first, *deep = self.text_prompts
        return tree(first[None], deep)[0]
