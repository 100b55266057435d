"""Each protocol fits on the shots and measures the model, in percent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from skyshot.datasets.classes import base_half
from skyshot.datasets.labelled import Labelled
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.model.evaluation import Evaluation, evaluate
from skyshot.model.fitting import fit_model
from skyshot.model.recipe import Recipe

Metrics = dict[str, float]


@dataclass(frozen=True)
class Part:
    test: Labelled
    spare: Sequence[Chip] = ()
    """Other images of the same data set, for a method that needs unlabelled ones."""


@dataclass(frozen=True)
class Trial:
    shots: Labelled
    """Those to fit on. Its classes include the ones set aside as new."""
    source: Part
    targets: Mapping[str, Part]
    recipe: Recipe
    display: Display
    transductive: bool
    """Whether a fit may see, without their labels, the very images that it is scored on."""

    def measurer(self) -> Callable[[Part], Evaluation]:
        """A function that scores a part's images, choosing among the part's classes."""
        shots = self.shots.among(self.shots.present())
        fitted = cache(lambda: fit_model(shots, self.recipe, display=self.display, open_set=False))

        def adapted(test: Labelled, unlabelled: Sequence[Chip]) -> Evaluation:
            return evaluate(
                fit_model(shots, self.recipe, unlabelled, test.classes, self.display, open_set=False), test
            )

        def measure(part: Part) -> Evaluation:
            test = part.test
            if self.transductive:
                return adapted(test, test.chips)
            if not self.recipe.head_class.needs_unlabelled:
                return evaluate(replace(fitted(), classes=test.classes), test)
            if part.spare:
                return adapted(test, part.spare)
            # With no images to spare, each half is scored by a fit that saw only the other.
            halves = [list(range(start, len(test.chips), 2)) for start in (0, 1)]
            one, other = (test.take(rows) for rows in halves)
            first, second = adapted(one, other.chips), adapted(other, one.chips)
            probabilities = np.concatenate([first.probabilities, second.probabilities])
            return replace(first, data=test.take(halves[0] + halves[1]), probabilities=probabilities)

        return measure


def few_shot(trial: Trial) -> Metrics:
    result = trial.measurer()(trial.source)
    return {"accuracy": result.accuracy(), "calibration_error": result.calibration_error()}


def base_to_new(trial: Trial) -> Metrics:
    """Score each half of the classes among its own names, and among all."""
    test, base, measure = trial.source.test, base_half(trial.shots.classes), trial.measurer()
    joint, metrics = measure(trial.source), {}
    once = trial.recipe.head_class.scores_each_class_alone and not trial.transductive
    for name, classes in {"base": base, "new": test.classes[len(base) :]}.items():
        columns = [test.classes.index(each) for each in classes]
        rows = np.isin(joint.data.targets, columns)
        if once:
            chosen = np.take(columns, joint.probabilities[:, columns].argmax(axis=1))
            metrics[name] = float(100 * (chosen == joint.data.targets)[rows].mean())
        else:
            metrics[name] = measure(Part(test.among(classes))).accuracy()
        metrics[f"joint_{name}"] = float(100 * joint.correct()[rows].mean())
    return with_harmonic_means(metrics)


def transfer(trial: Trial) -> Metrics:
    """Score the source and each target. The two protocols differ only in the classes that these keep."""
    measure = trial.measurer()
    return {
        name: measure(part).accuracy() for name, part in {"source": trial.source, **trial.targets}.items()
    }


def with_harmonic_means(metrics: Metrics) -> Metrics:
    if "joint_base" not in metrics:
        return metrics
    complete: Metrics = {}
    for prefix in ("", "joint_"):
        base, new = metrics[f"{prefix}base"], metrics[f"{prefix}new"]
        harmonic = 2 * base * new / (base + new) if base + new else 0.0
        complete |= {f"{prefix}base": base, f"{prefix}new": new, f"{prefix}hm": harmonic}
    return complete


PROTOCOLS: dict[str, Callable[[Trial], Metrics]] = {
    "base-to-new": base_to_new,
    "few-shot": few_shot,
    "cross-dataset": transfer,
    "domain": transfer,
}
