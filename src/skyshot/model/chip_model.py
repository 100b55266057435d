"""A model that gives a whole chip one class, and so maps a scene in tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from skyshot.datasets.classes import ClassInfo, check_classes
from skyshot.features.features import Features
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.methods.head import Head, Scorer
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.support.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ChipModel(Model):
    head: Head
    tile: int | None = None
    """The side of the training images in pixels. None with names alone."""

    @staticmethod
    def from_names(classes: Sequence[ClassInfo], recipe: Recipe) -> "ChipModel":
        check_classes(classes)
        if recipe.head_class.learns:
            raise UsageError(f"{recipe.method} needs labelled images. For names alone, choose zero-shot.")
        recipe = recipe.for_tile(None)
        extractor = recipe.extractor(Display().overridden(recipe.reading))
        return ChipModel(
            recipe=recipe, extractor=extractor, head=recipe.new_head(extractor, []), classes=list(classes)
        )

    @property
    def seen(self) -> list[ClassInfo]:
        return self.head.seen

    @cached_property
    def scorer(self) -> Scorer:
        with torch.no_grad():
            return self.head.scorer(self.classes)

    def tensors(self) -> dict[str, torch.Tensor]:
        return self.head.tensors()

    def check_classes(self) -> None:
        _ = self.scorer

    @torch.no_grad()
    def features(self, chips: Sequence[Chip], stored: bool = True) -> Features:
        """What the head scores. With `stored`, the feature cache is read and added to."""
        return self.head.adapt(self.extractor([(chip, self.head.view) for chip in chips], stored))

    @torch.no_grad()
    def score(self, features: Features) -> np.ndarray:
        """Probabilities, images × classes."""
        return self.scorer(features).double().softmax(dim=1).numpy()

    def classify(self, chips: Sequence[Chip]) -> np.ndarray:
        return self.score(self.features(chips))


def require_chip_model(model: Model, job: str) -> ChipModel:
    if not isinstance(model, ChipModel):
        raise UsageError(
            f"{job} needs a model of whole chips, and this is a pixel model. Fit one with `tile=`."
        )
    return model
