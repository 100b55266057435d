"""CoOp (Zhou et al. 2022): the words around the class name are learned."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo, require_names
from skyshot.encoders.prompt_tree import Prompt, PromptTree, Slot
from skyshot.methods.head import FeatureSpace
from skyshot.methods.prompting import ContextSettings, SharedPrompt, initial_context
from skyshot.methods.settings import Settings


class CoOpSettings(ContextSettings):
    epochs: int | None = ContextSettings.field("epochs", None)
    batch_size: int = ContextSettings.field("batch_size", 32)
    context_tokens: int = ContextSettings.field("context_tokens", 16)
    context: str = ContextSettings.field("context", "")
    position: Literal["end", "middle", "front"] = Field("end", description="where the class name stands")
    class_specific: bool = Field(False, description="a context for each class, which rules out new classes")

    @property
    def closed_set(self) -> bool:
        return self.class_specific


class CoOp(SharedPrompt):
    """Learned context vectors in place of a hand-written prompt."""

    settings_class: ClassVar[type[Settings]] = CoOpSettings

    def __init__(self, space: FeatureSpace, settings: CoOpSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        contexts = [self.start() for _ in range(len(seen) if settings.class_specific else 1)]
        self.context = nn.Parameter(torch.cat(contexts).detach())

    def start(self) -> Tensor:
        return initial_context(self.space.text, self.settings.context, self.settings.context_tokens)

    def prompts(self, classes: Sequence[ClassInfo]) -> PromptTree:
        count = self.settings.context_tokens
        owners = self.columns(classes) if self.settings.class_specific else [0] * len(classes)
        require_names(classes)
        before = {"end": count, "middle": count // 2, "front": 0}[self.settings.position]
        prompts = []
        for each, owner in zip(classes, owners, strict=True):
            slots = [Slot(owner * count + m) for m in range(count)]
            rest: list[str | Slot] = (
                [each.name, *slots[before:], "."] if before < count else [f"{each.name}."]
            )
            prompts.append(Prompt([*slots[:before], *rest], each.label))
        return self.space.text.tree(prompts)

    def text_features(self, tree: PromptTree) -> Tensor:
        return tree(self.context[None])[0]
