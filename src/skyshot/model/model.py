"""An extractor, a fitted head, and the classes that it chooses among."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from skyshot.datasets.classes import ClassInfo, ClassSpec, check_classes, label_order, parse_classes, renamed
from skyshot.datasets.names import fold
from skyshot.encoders.device import batch_size
from skyshot.features.extractor import Extractor
from skyshot.features.features import Features
from skyshot.imagery.chips import Chip, find_faults, require_usable
from skyshot.imagery.display import Display
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.profile import ImageryProfile
from skyshot.methods.head import Head, Scorer
from skyshot.model.known_images import KnownImages
from skyshot.model.recipe import Recipe
from skyshot.model.review import Review
from skyshot.model.workers import on_cluster
from skyshot.support.errors import ImageError, SkyshotError, UsageError
from skyshot.support.progress import progress

BATCHES_A_CHUNK = 16


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    extractor: Extractor
    head: Head
    classes: list[ClassInfo]
    imagery: ImageryProfile = field(default_factory=ImageryProfile)
    """What new imagery must be like."""
    tile: int | None = None
    """The side of the training images in pixels."""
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
        return {name: value for name, value in vars(self).items() if name not in ("scorer", "review")}

    @staticmethod
    def from_names(classes: Sequence[ClassInfo], recipe: Recipe) -> "Model":
        check_classes(classes)
        if recipe.head_class.learns:
            raise UsageError(f"{recipe.method} needs labelled images. For names alone, choose zero-shot.")
        recipe = recipe.for_tile(None)
        extractor = recipe.extractor(Display().overridden(recipe.reading))
        return Model(recipe, extractor, recipe.new_head(extractor, []), list(classes))

    @property
    def display(self) -> Display:
        return self.extractor.display

    @property
    def scene_options(self) -> ReadOptions:
        """How scenes are opened for this model."""
        return ReadOptions(self.display.bands, nodata=self.recipe.reading.nodata)

    def with_classes(self, classes: ClassSpec, others: Sequence[ClassInfo] = ()) -> "Model":
        """The same fit, choosing among these classes instead. `others` may name those new to the model."""
        return replace(self, classes=self._parse(classes, others))

    def adding_classes(self, classes: ClassSpec) -> "Model":
        """The same fit, choosing among these classes too."""
        present = {fold(word) for each in self.classes for word in (each.label, each.name)}
        added = [each for each in self._parse(classes) if fold(each.label) not in present]
        if _is_sorted(self.classes) and _is_sorted(added):
            return replace(
                self, classes=sorted(self.classes + added, key=lambda each: label_order(each.label))
            )
        return replace(self, classes=self.classes + added)

    def reading(self, options: ReadOptions) -> "Model":
        """The same fit, for images whose bands, values or size on the ground differ from its own."""
        model = self.showing(self.display.overridden(options), self.imagery.relaxed(options))
        if options.nodata is None:
            return model
        return replace(
            model, recipe=replace(self.recipe, reading=replace(self.recipe.reading, nodata=options.nodata))
        )

    def showing(self, display: Display, imagery: ImageryProfile) -> "Model":
        """The same fit, with another way to make its pictures."""
        return replace(self, extractor=replace(self.extractor, display=display), imagery=imagery)

    def for_pictures(self) -> "Model":
        """The same fit, for 8-bit RGB that needs no more stretching."""
        return self.showing(Display(), ImageryProfile())

    def _parse(self, spec: ClassSpec, others: Sequence[ClassInfo] = ()) -> list[ClassInfo]:
        own = [*self.head.seen, *self.classes]
        classes = parse_classes(spec, list({each.label: each for each in [*others, *own]}.values()))
        if self.head.learns and (conflict := renamed(classes, self.head.seen)):
            raise SkyshotError(f"{conflict} Give a new class a new label, or keep the model's name.")
        return classes

    @cached_property
    def scorer(self) -> Scorer:
        with torch.no_grad():
            return self.head.scorer(self.classes)

    def check(self, chip: Chip) -> None:
        """Refuse a chip that cannot be read, or that does not suit the model."""
        self.imagery.check_chip(chip, self.display)

    @torch.no_grad()
    def features(self, chips: Sequence[Chip], stored: bool = True) -> Features:
        """What the head scores. With `stored`, the feature cache is read and added to."""
        return self.head.adapt(self.extractor([(chip, self.head.view) for chip in chips], stored))

    @torch.no_grad()
    def score(self, features: Features) -> np.ndarray:
        """Probabilities, images × classes."""
        return self.scorer(features).double().softmax(dim=1).numpy()

    def probabilities(self, chips: Sequence[Chip]) -> np.ndarray:
        """Chips × classes. Any unusable chip is an error."""
        require_usable(chips, self.check)
        return np.array(list(self.stream(chips)), np.float64).reshape(len(chips), len(self.classes))

    def stream(
        self, chips: Sequence[Chip], scheduler: str | None = None
    ) -> Iterator[np.ndarray | ImageError]:
        """For each chip in turn, its probabilities or the reason why it has none."""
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
    rows = iter(model.score(model.features(sound)) if sound else ())
    return [fault or next(rows) for fault in faults]


def _is_sorted(classes: Sequence[ClassInfo]) -> bool:
    labels = [each.label for each in classes]
    return labels == sorted(labels, key=label_order)
