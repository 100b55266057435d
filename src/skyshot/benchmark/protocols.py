"""Each protocol fits one model and measures it, in percent."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from skyshot.datasets.labelled import Labelled
from skyshot.model.evaluation import evaluate
from skyshot.model.fitting import fit_model
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.support.errors import SkyshotError

Metrics = dict[str, float]


@dataclass(frozen=True)
class Trial:
    shots: Labelled
    """Drawn over all classes, before any are set aside as new."""
    test: Labelled
    recipe: Recipe
    transductive: bool
    """Whether a fit may see, without their labels, the very images that it is scored on."""

    def fitter(self, shots: Labelled) -> Callable[[Labelled], Model]:
        """A function that gives the model to score some test images with, choosing among their classes."""
        if self.transductive:
            return lambda test: fit_model(shots, self.recipe, test.chips, test.classes)
        model = fit_model(shots, self.recipe)
        return lambda test: replace(model, classes=test.classes)


def few_shot(trial: Trial) -> Metrics:
    result = evaluate(trial.fitter(trial.shots)(trial.test), trial.test)
    return {"accuracy": result.accuracy(), "calibration_error": result.calibration_error()}


def base_to_new(trial: Trial) -> Metrics:
    """Fit on the first half of the classes. Score each half among its own names, then among all."""
    classes = trial.shots.classes
    if len(classes) < 4:
        raise SkyshotError(
            f"base-to-new needs two classes in each half, and the data has {len(classes)} in all."
        )
    middle = math.ceil(len(classes) / 2)
    halves = {"base": classes[:middle], "new": classes[middle:]}
    model_for = trial.fitter(trial.shots.among(halves["base"]))
    joint, metrics = model_for(trial.test), {}
    for name, half in halves.items():
        test = trial.test.among(half)
        metrics[name] = evaluate(model_for(test), test).accuracy()
        metrics[f"joint_{name}"] = evaluate(joint, test).accuracy()
    return with_harmonic_means(metrics)


def with_harmonic_means(metrics: Metrics) -> Metrics:
    if "base" not in metrics:
        return metrics
    complete: Metrics = {}
    for prefix in ("", "joint_"):
        base, new = metrics[f"{prefix}base"], metrics[f"{prefix}new"]
        harmonic = 2 * base * new / (base + new) if base + new else 0.0
        complete |= {f"{prefix}base": base, f"{prefix}new": new, f"{prefix}hm": harmonic}
    return complete


PROTOCOLS: dict[str, Callable[[Trial], Metrics]] = {"base-to-new": base_to_new, "few-shot": few_shot}
