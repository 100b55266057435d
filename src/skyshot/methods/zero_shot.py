"""CLIP as it comes, asked with an ensemble of overhead phrasings."""

from collections.abc import Sequence
from dataclasses import replace

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, require_names
from skyshot.datasets.glossary import describe
from skyshot.encoders.text import TextEncoder
from skyshot.methods.head import Examples, Head, Scorer
from skyshot.methods.prompting import text_logits
from skyshot.methods.settings import Settings

OVERHEAD_TEMPLATES = (
    "a satellite photo of {}.",
    "a centered satellite photo of {}.",
    "a satellite image of {}.",
    "an aerial photo of {}.",
    "an aerial view of {}.",
    "an overhead view of {}.",
    "a remote sensing image of {}.",
)


class ZeroShotSettings(Settings):
    at_prediction = ("template", "glossary", "preprocessing")

    template: str = Field(
        "",
        pattern=r"^$|\{\}",
        description="one prompt in place of the ensemble and glossary, with {} for the name",
    )
    glossary: bool = Field(True, description="add built-in, model-written descriptions to common class names")


class ZeroShot(Head):
    """Class names alone, with an ensemble of overhead prompts. Learns nothing."""

    settings_class = ZeroShotSettings
    learns = False
    joins_encoders = True
    needs_gate = False

    def fit(self, examples: Examples, seed: int) -> None:
        """The images only say which classes there are."""

    def text_of(self, classes: Sequence[ClassInfo]) -> Tensor:
        """A unit vector a class."""
        require_names(classes, lambda each: each.description)
        template = self.settings.template
        templates = [template] if template else OVERHEAD_TEMPLATES
        return class_features(self.space.text, classes, templates, self.settings.glossary and not template)

    def scorer(self, classes: Sequence[ClassInfo]) -> Scorer:
        text = self.text_of(classes)
        return lambda features: text_logits(features.embedding, text)


def class_features(
    text: TextEncoder,
    classes: Sequence[ClassInfo],
    templates: Sequence[str] = OVERHEAD_TEMPLATES,
    glossary: bool = True,
) -> Tensor:
    """One unit vector a class: the mean over the templates, and half its description's where it has one."""
    if glossary:
        classes = [replace(each, description=each.description or describe(each.name)) for each in classes]
    features = F.normalize(text.template_features(classes, templates).mean(dim=0), dim=-1)
    if described := [index for index, each in enumerate(classes) if each.description]:
        chosen = [classes[index] for index in described]
        texts = [
            (f"a satellite photo of {each.name}, {each.description.rstrip('.')}.", each.label)
            for each in chosen
        ]
        features[described] += text.features(texts)
    return F.normalize(features, dim=-1)
