"""Hierarchical prompt tuning with remote-sensing priors, for ships. Equation numbers are the paper's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from skyshot.datasets.classes import ClassInfo, require_names
from skyshot.encoders.prompt_tree import Prompt, PromptTree, Slot
from skyshot.features.features import Features
from skyshot.methods.head import FeatureSpace
from skyshot.methods.prompting import ConditionedPrompt, bottleneck, initial_context, own_text_logits
from skyshot.methods.schedules import TrainingSettings
from skyshot.methods.training import Loss
from skyshot.support.progress import log

# As the paper asks of B, it divides a picture into CLIP's patches, and it knows ships.
SIGLIP_2 = "timm/ViT-B-16-SigLIP2"


class ShipPromptSettings(TrainingSettings):
    second_encoder_key = "prior_encoder"

    epochs: int | None = TrainingSettings.field("epochs", 100)
    lr: float = TrainingSettings.field("lr", 1e-3)
    weight_decay: float = TrainingSettings.field("weight_decay", 1e-4)
    schedule: Literal["cosine", "steps"] = TrainingSettings.field("schedule", "steps")
    context_tokens: int = Field(16, ge=1, le=70, description="M, the number of learned context vectors")
    hierarchy: bool = Field(True, description="spell out the subject and the levels in the prompt")
    prior: bool = Field(
        True, description="use the second encoder; without it Remote-Net reads CLIP's embedding"
    )
    prior_encoder: str = Field(SIGLIP_2, description="B: a timm model, or any backbone")
    prior_scale: Literal["unit", "raw"] = Field(
        "raw", description="B's output at unit length, or as it comes"
    )
    zero_start: bool = Field(True, description="start Remote-Net and Visual-Net at zero output")
    text_bias: float = Field(0.02, ge=0, description="a factor on Remote-Net's output where it reads B")
    image_bias: float = Field(1.0, ge=0, description="a factor on Visual-Net's output")

    @property
    def second_weights(self) -> str | None:
        return self.prior_encoder if self.prior else None


class ShipPrompt(ConditionedPrompt):
    """A prompt that spells out the class hierarchy, with biases from a second image encoder on both sides."""

    settings_class = ShipPromptSettings
    needs_float32 = True
    settings: ShipPromptSettings

    def __init__(self, space: FeatureSpace, settings: ShipPromptSettings, seen: Sequence[ClassInfo]) -> None:
        super().__init__(space, settings, seen)
        self.context = initial_context(space.text, "", settings.context_tokens)
        self.remote_net = self._bias_net(space.layouts[-1].width, self.context.shape[1])
        if settings.prior:
            self.visual_net = self._bias_net(space.layouts[1].width, space.width)

    def _bias_net(self, inputs: int, outputs: int) -> nn.Module:
        net = bottleneck(inputs, outputs)
        if self.settings.zero_start:
            for parameter in net[-1].parameters():
                nn.init.zeros_(parameter)
        return net

    def prior(self, features: Features) -> Tensor:
        embedding = features.outputs[1]["embedding"]
        return embedding if self.settings.prior_scale == "raw" else F.normalize(embedding, dim=-1)

    def representation(self, features: Features) -> Tensor:
        """Equation 1."""
        bias = (
            self.settings.image_bias * self.visual_net(self.prior(features)) if self.settings.prior else 0.0
        )
        return F.normalize(features.embedding + bias, dim=-1)

    def logits(self, features: Features, tree: PromptTree) -> Tensor:
        image = self.representation(features)
        if self.settings.prior:
            # B's output is far longer than a context vector, and at full strength would swamp it.
            delta = self.settings.text_bias * self.remote_net(self.prior(features))
        else:
            delta = self.remote_net(image)
        contexts = self.context + delta[:, None]  # Equation 3.
        return own_text_logits(image, tree(contexts))  # Equation 5.

    def prompts(self, classes: Sequence[ClassInfo]) -> PromptTree:
        """Equation 4."""
        require_names(classes, hierarchy_text if self.settings.hierarchy else None)
        # A class given by name alone is about the same subject as all those trained on.
        subjects = {each.subject for each in self.seen}
        shared = subjects.pop() if len(subjects) == 1 else ""
        slots = [Slot(m) for m in range(self.settings.context_tokens)]
        prompts = []
        for each in classes:
            spelled = hierarchy_text(replace(each, subject=each.subject or shared))
            prompts.append(
                Prompt([*slots, spelled if self.settings.hierarchy else f"{each.name}."], each.label)
            )
        return self.space.text.tree(prompts)

    def loss(self) -> Loss:
        partial = next((each for each in self.seen if not (each.primary and each.secondary)), None)
        if partial and self.settings.hierarchy:
            log.warning(
                f"With no full hierarchy, prompts hold the levels there are: {hierarchy_text(partial)!r} "
                "Add the columns primary, secondary and subject to a class file to give one."
            )
        return super().loss()


def hierarchy_text(info: ClassInfo) -> str:
    """Equation 2, with whichever levels the class has."""
    if not (info.subject or info.primary or info.secondary):
        return f"a photo of a {info.name}."
    levels = {"primary": info.primary, "secondary": info.secondary, "final": info.name}
    types = ", ".join(f"{level} type is {value}" for level, value in levels.items() if value)
    return f"a photo of a {info.subject}, the {types}." if info.subject else f"a photo, the {types}."
