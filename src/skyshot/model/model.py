"""A fitted method and the classes that it chooses among."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from skyshot.datasets.classes import ClassInfo, ClassSpec, check_classes, label_order, parse_classes, renamed
from skyshot.datasets.names import fold
from skyshot.encoders.device import batch_size
from skyshot.imagery.chips import AS_STORED, Chip, find_faults, require_readable
from skyshot.imagery.rendering import Rendering
from skyshot.methods import method_named
from skyshot.methods.base import Method, Scorer
from skyshot.model.recipe import Recipe
from skyshot.model.review import Review
from skyshot.model.workers import on_cluster
from skyshot.support.errors import ImageError, SkyshotError, UsageError
from skyshot.support.progress import progress

BATCHES_A_CHUNK = 16


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    method: Method
    classes: list[ClassInfo]
    rendering: Rendering = AS_STORED
    tile: int | None = None
    """The side of the training images in pixels."""
    fitted_on: frozenset[str] = frozenset()
    """The hashes of the training images."""
    label_values: Mapping[str, int | float | bool] = field(default_factory=dict)
    """Labels that came through the Python API as something other than text."""
    adapted_to: frozenset[str] = frozenset()
    """The hashes of the unlabelled images that it learned from."""
    review: Review | None = None
    """How the fit did on its own images, left out in turn. It is not saved."""

    def __post_init__(self) -> None:
        check_classes(self.classes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("scorer", "review")}

    @staticmethod
    def from_names(classes: Sequence[ClassInfo], recipe: Recipe) -> "Model":
        check_classes(classes)
        if method_named(recipe.method).learns:
            raise UsageError(f"{recipe.method} needs labelled images. For names alone, choose zero-shot.")
        recipe = replace(recipe, speed=recipe.speed or "exact")
        return Model(recipe, recipe.build([]), list(classes), recipe.rendering)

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

    def reading(
        self,
        bands: str | Sequence[int] | None,
        scale: str | Sequence[float] | None,
        any_resolution: bool = False,
    ) -> "Model":
        """The same fit, for images whose bands, values or size on the ground differ from its own."""
        rendering = self.rendering.overridden(Rendering.asked(bands, scale))
        return replace(self, rendering=replace(rendering, ground=None) if any_resolution else rendering)

    def _parse(self, spec: ClassSpec, others: Sequence[ClassInfo] = ()) -> list[ClassInfo]:
        own = [*self.method.seen, *self.classes]
        classes = parse_classes(spec, list({each.label: each for each in [*others, *own]}.values()))
        if self.method.learns and (conflict := renamed(classes, self.method.seen)):
            raise SkyshotError(f"{conflict} Give a new class a new label, or keep the model's name.")
        return classes

    @cached_property
    def scorer(self) -> Scorer:
        with torch.no_grad():
            return self.method.scorer(self.classes)

    @torch.no_grad()
    def score(self, chips: Sequence[Chip], cached: bool = True) -> np.ndarray:
        """The probabilities of one batch of chips, each under its own rendering."""
        features = self.method.features([(chip, self.method.view) for chip in chips], cached)
        return self.scorer(features).double().softmax(dim=1).numpy()

    def probabilities(self, chips: Sequence[Chip]) -> np.ndarray:
        """Chips × classes. Any unreadable chip is an error."""
        chips = [chip.shown(self.rendering) for chip in chips]
        require_readable(chips)
        return np.array(list(self.stream(chips)), np.float64).reshape(len(chips), len(self.classes))

    def stream(
        self, chips: Sequence[Chip], scheduler: str | None = None
    ) -> Iterator[np.ndarray | ImageError]:
        """For each chip in turn, its probabilities or the reason why it has none."""
        step = BATCHES_A_CHUNK * batch_size(self.method.backbone.device)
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
    shown = [chip.shown(model.rendering) for chip in chips]
    faults = find_faults(shown)
    sound = [chip for chip, fault in zip(shown, faults, strict=True) if not fault]
    rows = iter(model.score(sound) if sound else ())
    return [fault or next(rows) for fault in faults]


def _is_sorted(classes: Sequence[ClassInfo]) -> bool:
    labels = [each.label for each in classes]
    return labels == sorted(labels, key=label_order)
