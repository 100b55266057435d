"""What every model is: an extractor, what was learned from its features, and the classes to choose among."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from skyshot.datasets.classes import ClassInfo, ClassSpec, check_classes, label_order, parse_classes, renamed
from skyshot.datasets.names import fold
from skyshot.encoders.device import batch_size
from skyshot.features.extractor import Extractor
from skyshot.imagery.chips import Chip, find_faults, require_usable
from skyshot.imagery.display import Display
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.profile import ImageryProfile
from skyshot.model.known_images import KnownImages
from skyshot.model.recipe import Recipe
from skyshot.model.review import Review
from skyshot.model.workers import on_cluster
from skyshot.support.errors import ImageError, SkyshotError
from skyshot.support.progress import progress

BATCHES_A_CHUNK = 16


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    recipe: Recipe
    extractor: Extractor
    classes: list[ClassInfo]
    imagery: ImageryProfile = field(default_factory=ImageryProfile)
    """What new imagery must be like."""
    places: str = ""
    """The ground that it was fitted on, as `TrainingPlaces.to_tag` gives it, if that was in a scene."""
    fitted_on: KnownImages = field(default_factory=KnownImages)
    adapted_to: KnownImages = field(default_factory=KnownImages)
    """The unlabelled images that it learned from."""
    label_values: Mapping[str, int | float | bool] = field(default_factory=dict)
    """Labels that came through the Python API as something other than text."""
    review: Review | None = None
    """How the fit did on its own images, left out in turn. It is not saved."""

    def __post_init__(self) -> None:
        check_classes(self.classes)

    def __getstate__(self) -> dict[str, Any]:
        """Without the review, and without what is computed on first use."""
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"review": None}

    @property
    @abstractmethod
    def seen(self) -> list[ClassInfo]:
        """The classes that it learned from examples."""

    @abstractmethod
    def tensors(self) -> dict[str, torch.Tensor]:
        """All that it learned, as the model file keeps it."""

    @abstractmethod
    def check_classes(self) -> None:
        """Refuse a class that cannot be scored, before any long work."""

    @abstractmethod
    def classify(self, chips: Sequence[Chip]) -> np.ndarray:
        """The `confidences` of some usable chips."""

    @property
    def display(self) -> Display:
        return self.extractor.display

    @property
    def scene_options(self) -> ReadOptions:
        """How scenes are opened for this model."""
        return ReadOptions(self.display.bands, nodata=self.recipe.reading.nodata)

    def with_classes(self, classes: ClassSpec, others: Sequence[ClassInfo] = ()) -> Self:
        """The same fit, choosing among these classes instead. `others` may name those new to the model."""
        return replace(self, classes=self._parse(classes, others))

    def adding_classes(self, classes: ClassSpec) -> Self:
        """The same fit, choosing among these classes too."""
        present = {fold(word) for each in self.classes for word in (each.label, each.name)}
        added = [each for each in self._parse(classes) if fold(each.label) not in present]
        if _is_sorted(self.classes) and _is_sorted(added):
            return replace(
                self, classes=sorted(self.classes + added, key=lambda each: label_order(each.label))
            )
        return replace(self, classes=self.classes + added)

    def reading(self, options: ReadOptions) -> Self:
        """The same fit, for images whose bands, values or size on the ground differ from its own."""
        model = self.showing(self.display.overridden(options), self.imagery.relaxed(options))
        own = self.recipe.reading
        nodata = own.nodata if options.nodata is None else options.nodata
        reading = replace(own, nodata=nodata, any_resolution=own.any_resolution or options.any_resolution)
        return replace(model, recipe=replace(self.recipe, reading=reading))

    def showing(self, display: Display, imagery: ImageryProfile) -> Self:
        """The same fit, with another way to make its pictures."""
        return replace(self, extractor=replace(self.extractor, display=display), imagery=imagery)

    def for_pictures(self) -> Self:
        """The same fit, for 8-bit RGB that needs no more stretching."""
        return self.showing(Display(), ImageryProfile())

    def _parse(self, spec: ClassSpec, others: Sequence[ClassInfo] = ()) -> list[ClassInfo]:
        own = [*self.seen, *self.classes]
        classes = parse_classes(spec, list({each.label: each for each in [*others, *own]}.values()))
        if self.recipe.head_class.learns and (conflict := renamed(classes, self.seen)):
            raise SkyshotError(f"{conflict} Give a new class a new label, or keep the model's name.")
        return classes

    def check(self, chip: Chip) -> None:
        """Refuse a chip that cannot be read, or that does not suit the model."""
        self.imagery.check_chip(chip, self.display)

    def probabilities(self, chips: Sequence[Chip]) -> np.ndarray:
        """Chips × classes, given that each chip is of one of the classes."""
        confidences = self.confidences(chips)
        return confidences / confidences.sum(axis=1, keepdims=True)

    def confidences(self, chips: Sequence[Chip]) -> np.ndarray:
        """Chips × classes. What a row lacks of one stands for "none of these". Refuses unusable chips."""
        require_usable(chips, self.check)
        return np.array(list(self.stream(chips)), np.float64).reshape(len(chips), len(self.classes))

    def stream(
        self, chips: Sequence[Chip], scheduler: str | None = None
    ) -> Iterator[np.ndarray | ImageError]:
        """For each chip in turn, its confidences or the reason why it has none."""
        step = BATCHES_A_CHUNK * batch_size(self.extractor.device)
        chunks = (chips[start : start + step] for start in range(0, len(chips), step))
        results = (
            on_cluster(scheduler, _classify, self, chunks)
            if scheduler
            else map(partial(_classify, self), chunks)
        )
        with progress("Classifying", len(chips)) as advance:
            for chunk in results:
                yield from chunk
                advance(len(chunk))


def _classify(model: Model, chips: Sequence[Chip]) -> list[np.ndarray | ImageError]:
    faults = find_faults(chips, model.check)
    sound = [chip for chip, fault in zip(chips, faults, strict=True) if not fault]
    rows = iter(model.classify(sound) if sound else ())
    return [fault or next(rows) for fault in faults]


def _is_sorted(classes: Sequence[ClassInfo]) -> bool:
    labels = [each.label for each in classes]
    return labels == sorted(labels, key=label_order)
