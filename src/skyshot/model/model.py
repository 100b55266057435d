"""A fitted method and the classes that it chooses among."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from skyshot.datasets.classes import ClassInfo, ClassSpec, check_classes, label_order, parse_classes
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.names import fold
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.device import batch_size
from skyshot.encoders.weights import DEFAULT_BACKBONE
from skyshot.imagery.chips import Chip, require_readable
from skyshot.methods import DEFAULT_METHOD, method_named
from skyshot.methods.base import Method, Scorer
from skyshot.methods.training import seeded
from skyshot.model.review import Review
from skyshot.support.errors import ImageError, UsageError
from skyshot.support.progress import log, progress

BATCHES_A_CHUNK = 16
MAX_UNLABELLED = 4000
LEAST_UNLABELLED_A_CLASS = 10


@dataclass(frozen=True)
class Recipe:
    """Everything about a fit but its data."""

    method: str = DEFAULT_METHOD
    backbone: str = DEFAULT_BACKBONE
    settings: Mapping[str, Any] = field(default_factory=dict)
    shots: int | None = None
    seed: int = 1

    def __post_init__(self) -> None:
        # A wrong call is refused at once, before any download.
        self.full_settings()
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"The seed must be from 0 to {2**32 - 1}, not {self.seed}.")

    def full_settings(self) -> Any:
        return method_named(self.method).settings_class.parse(self.settings)

    def require_use_of_unlabelled(self) -> None:
        if not method_named(self.method).uses_unlabelled:
            raise UsageError(f"{self.method} cannot use unlabelled images. Choose {DEFAULT_METHOD}.")

    def build(self, seen: Sequence[ClassInfo]) -> Method:
        """The method before it has learned anything."""
        backbone = open_backbone(self.backbone)
        with seeded(self.seed):
            return method_named(self.method)(backbone, self.full_settings(), seen).placed().eval()


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    method: Method
    classes: list[ClassInfo]
    fitted_on: frozenset[str] = frozenset()
    """The hashes of the training images."""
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
        if method_named(recipe.method).learns:
            raise UsageError(f"{recipe.method} needs labelled images. For names alone, choose zero-shot.")
        return Model(recipe, recipe.build([]), list(classes))

    @staticmethod
    def fit(
        data: Labelled, recipe: Recipe, unlabelled: Sequence[Chip] = (), classes: Sequence[ClassInfo] = ()
    ) -> "Model":
        """Classes without images stay in the model, to be told by their names.

        `classes` are those to choose among, for the unlabelled images too. They are the data's by default.
        """
        kind, classes = method_named(recipe.method), list(classes or data.classes)
        if unlabelled:
            recipe.require_use_of_unlabelled()
        if not kind.learns:
            model = Model.from_names(classes, recipe)
        else:
            check_classes(classes)
            seen = data.present()
            if len(seen) < 2:
                raise UsageError(
                    f"{recipe.method} needs images of at least two classes. Label some of another."
                )
            shots = (data if recipe.shots is None else data.few_shot(recipe.shots, recipe.seed)).among(seen)
            require_readable([*shots.chips, *unlabelled])
            method = recipe.build(seen)
            if classes != seen:
                method.scorer(classes)  # A name that cannot be scored is refused before the long work.
            method.fit(shots, recipe.seed)
            review = method.left_out and Review(shots, method.left_out)
            if unlabelled:
                method = _refit_with_guesses(method, shots, recipe, unlabelled, classes)
            model = Model(
                recipe, method, classes, frozenset(chip.digest for chip in shots.chips), review=review
            )
        _ = model.scorer
        return model

    def with_classes(self, classes: ClassSpec, others: Sequence[ClassInfo] = ()) -> "Model":
        """The same fit, choosing among these classes instead. `others` may name those new to the model."""
        return replace(self, classes=parse_classes(classes, self._known(others)))

    def adding_classes(self, classes: ClassSpec) -> "Model":
        """The same fit, choosing among these classes too."""
        present = {fold(word) for each in self.classes for word in (each.label, each.name)}
        added = [each for each in parse_classes(classes, self._known()) if fold(each.label) not in present]
        if _is_sorted(self.classes) and _is_sorted(added):
            return replace(
                self, classes=sorted(self.classes + added, key=lambda each: label_order(each.label))
            )
        return replace(self, classes=self.classes + added)

    def _known(self, others: Sequence[ClassInfo] = ()) -> list[ClassInfo]:
        return list({each.label: each for each in [*others, *self.method.seen, *self.classes]}.values())

    @cached_property
    def scorer(self) -> Scorer:
        with torch.no_grad():
            return self.method.scorer(self.classes)

    def probabilities(self, chips: Sequence[Chip]) -> np.ndarray:
        """Chips × classes. Any unreadable chip is an error."""
        require_readable(chips)
        return np.array(list(self.stream(chips)), np.float64).reshape(len(chips), len(self.classes))

    def stream(self, chips: Sequence[Chip]) -> Iterator[np.ndarray | ImageError]:
        """For each chip in turn, its probabilities or the reason why it has none."""
        scorer, view = self.scorer, self.method.view
        step = BATCHES_A_CHUNK * batch_size(self.method.backbone.device)
        with progress("Classifying", len(chips)) as advance:
            for start in range(0, len(chips), step):
                chunk = chips[start : start + step]
                faults = [chip.fault() for chip in chunk]
                rows: Iterator[np.ndarray] = iter(())
                if pictures := [(chip, view) for chip, fault in zip(chunk, faults, strict=True) if not fault]:
                    with torch.no_grad():
                        rows = iter(scorer(self.method.features(pictures)).double().softmax(dim=1).numpy())
                yield from (fault or next(rows) for fault in faults)
                advance(len(chunk))


def _refit_with_guesses(
    method: Method, shots: Labelled, recipe: Recipe, unlabelled: Sequence[Chip], classes: list[ClassInfo]
) -> Method:
    labelled = {chip.digest for chip in shots.chips}
    pool = list({chip.digest: chip for chip in unlabelled if chip.digest not in labelled}.values())
    if len(pool) > MAX_UNLABELLED:
        log.info(f"Using a random {MAX_UNLABELLED:,} of the {len(pool):,} unlabelled images.")
        pool = random.Random(recipe.seed).sample(pool, MAX_UNLABELLED)
    guesses = method.guess(pool, classes) if len(pool) >= LEAST_UNLABELLED_A_CLASS * len(classes) else None
    if guesses is None:
        log.warning(
            f"The {len(pool):,} unlabelled images were not used: they are too few, or seem not to cover "
            "the classes evenly, and could do harm. List only the classes that are present, or add images."
        )
        return method
    log.info(f"Learning from {len(pool):,} unlabelled images too.")
    both = shots.with_guesses(Labelled(pool, guesses, classes))
    method = recipe.build(both.classes)
    method.fit(both, recipe.seed)
    return method


def _is_sorted(classes: Sequence[ClassInfo]) -> bool:
    labels = [each.label for each in classes]
    return labels == sorted(labels, key=label_order)
