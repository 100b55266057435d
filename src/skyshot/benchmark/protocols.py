"""Each protocol fits one model and measures it, in percent."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from skyshot.datasets.labelled import Labelled
from skyshot.model.evaluation import evaluate
from skyshot.model.model import Model, Recipe
from skyshot.support.errors import SkyshotError

Metrics = dict[str, float]


@dataclass(frozen=True)
class Trial:
    shots: Labelled
    """Drawn over all classes, before any are set aside as new."""
    test: Labelled
    recipe: Recipe


def few_shot(trial: Trial) -> Metrics:
    return {"accuracy": evaluate(Model.fit(trial.shots, trial.recipe), trial.test).accuracy()}


def base_to_new(trial: Trial) -> Metrics:
    """Fit on the first half of the classes. Score each half among its own names, then among all."""
    classes = trial.shots.classes
    if len(classes) < 4:
        raise SkyshotError(
            f"base-to-new needs two classes in each half, and the data has {len(classes)} in all."
        )
    middle = math.ceil(len(classes) / 2)
    halves = {"base": classes[:middle], "new": classes[middle:]}
    model = Model.fit(trial.shots.among(halves["base"]), trial.recipe)
    metrics = {}
    for name, half in halves.items():
        test = trial.test.among(half)
        metrics[name] = evaluate(replace(model, classes=half), test).accuracy()
        metrics[f"joint_{name}"] = evaluate(replace(model, classes=classes), test).accuracy()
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
