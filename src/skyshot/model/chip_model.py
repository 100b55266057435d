"""A model that gives a whole chip one class, and so maps a scene in tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from skyshot.datasets.classes import ClassInfo, check_classes
from skyshot.datasets.multi_labelled import SEPARATOR
from skyshot.features.features import Features
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.methods.head import Head, MultiLabelHead, Scorer
from skyshot.methods.open_set.ceiling import Ceiling, ceiling_for
from skyshot.methods.open_set.gated import gated_scorer
from skyshot.methods.open_set.prototypes import Prototypes
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.support.errors import UsageError

PROTOTYPES = "prototypes."
"""Starts the names of their tensors in a model file."""


@dataclass(frozen=True, kw_only=True)
class ChipModel(Model):
    head: Head
    tile: int | None = None
    """The side of the training images in pixels. None with names alone."""
    prototypes: Prototypes | None = None
    """By which it knows what is unlike every class. Without them, every image is taken to be of one."""

    @staticmethod
    def from_names(classes: Sequence[ClassInfo], recipe: Recipe) -> ChipModel:
        check_classes(classes)
        if recipe.head_class.learns:
            raise UsageError(f"{recipe.method} needs labelled images. For names alone, choose zero-shot.")
        recipe = recipe.for_tile(None)
        extractor = recipe.extractor(Display().overridden(recipe.reading))
        return chip_model_class(recipe)(
            prototypes=None if recipe.multi_label else Prototypes.none(),
            recipe=recipe,
            extractor=extractor,
            head=recipe.new_head(extractor, []),
            classes=list(classes),
        )

    @property
    def seen(self) -> list[ClassInfo]:
        return self.head.seen

    @cached_property
    def scorer(self) -> Scorer:
        with torch.no_grad():
            if self.prototypes is None:
                return self.head.scorer(self.classes)
            return gated_scorer(self.head, self.prototypes, self.classes)

    @cached_property
    def ceiling(self) -> Ceiling | None:
        return self.prototypes and ceiling_for(self.head, self.prototypes, self.classes)

    def tensors(self) -> dict[str, torch.Tensor]:
        own = self.prototypes._asdict() if self.prototypes else {}
        return self.head.tensors() | {PROTOTYPES + name: tensor for name, tensor in own.items()}

    def check_classes(self) -> None:
        _ = self.scorer

    @torch.no_grad()
    def features(self, chips: Sequence[Chip], stored: bool = True) -> Features:
        """What the head scores. With `stored`, the feature cache is read and added to."""
        return self.head.adapt(self.extractor([(chip, self.head.view) for chip in chips], stored))

    @torch.no_grad()
    def score(self, features: Features) -> np.ndarray:
        """Probabilities, images × classes."""
        return self.head.probabilities(self.scorer(features).double()).numpy()

    @torch.no_grad()
    def confidences_of(self, features: Features) -> np.ndarray:
        """The probabilities, scaled down together where the likeliest passes the image's ceiling."""
        probabilities = self.score(features)
        if self.ceiling is None:
            return probabilities
        ceilings = self.ceiling(features, torch.from_numpy(probabilities.argmax(axis=1)))
        return probabilities * np.minimum(1, ceilings / probabilities.max(axis=1))[:, None]

    def classify(self, chips: Sequence[Chip]) -> np.ndarray:
        return self.confidences_of(self.features(chips))


@dataclass(frozen=True, kw_only=True)
class MultiLabelModel(ChipModel):
    """Gives a chip any number of classes. Each has a probability of its own, so they need not sum to one."""

    head: MultiLabelHead

    def __post_init__(self) -> None:
        super().__post_init__()
        if joined := [each.label for each in self.classes if SEPARATOR in each.label]:
            raise UsageError(f"{joined[0]!r} cannot be one class, as {SEPARATOR} parts labels. Use commas.")

    @property
    def thresholds(self) -> np.ndarray:
        """The probability from which each class's label is given."""
        return self.head.thresholds(self.classes).double().numpy()

    def probabilities(self, chips: Sequence[Chip]) -> np.ndarray:
        return self.confidences(chips)


def chip_model_class(recipe: Recipe) -> type[ChipModel]:
    return MultiLabelModel if recipe.multi_label else ChipModel


def require_single_label(model: Model, job: str) -> None:
    if model.recipe.multi_label:
        raise UsageError(
            f"{job} needs a model that gives one label, and this one gives several. "
            "Make one without `multi_label=True`."
        )


def require_chip_model(model: Model, job: str) -> ChipModel:
    if not isinstance(model, ChipModel):
        raise UsageError(
            f"{job} needs a model of whole chips, and this is a pixel model. Fit one with `tile=`."
        )
    return model
