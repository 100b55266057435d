"""How well a model of several labels an image ranks each class, and how well it decides."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from skyshot.datasets.classes import match_classes
from skyshot.datasets.multi_labelled import MultiLabelled
from skyshot.methods.head import LeftOut
from skyshot.model.chip_model import MultiLabelModel
from skyshot.model.evaluation import calibration_error, fresh_rows
from skyshot.support.errors import some


@dataclass(frozen=True)
class MultiLabelEvaluation:
    data: MultiLabelled
    """The images that were scored, among the classes that both the data and the model have."""
    probabilities: np.ndarray
    thresholds: np.ndarray
    fitted_on: int
    """How many were left out because the model was fitted on them."""

    @property
    def given(self) -> np.ndarray:
        """Images × classes: whether the model gives the label."""
        return self.probabilities >= self.thresholds

    def summary(self) -> dict[str, Any]:
        """In percent. A class that no image shows has no figures, though its false labels count in `f1`."""
        from sklearn.metrics import f1_score, precision_recall_fscore_support

        truth, given, per_class = self.data.targets, self.given, {}
        for at, precision in average_precisions(truth, self.probabilities).items():
            figures = precision_recall_fscore_support(
                truth[:, at], given[:, at], average="binary", zero_division=0
            )
            per_class[self.data.classes[at].label] = {
                "average_precision": precision,
                **{name: 100 * float(figures[n]) for n, name in enumerate(("precision", "recall", "f1"))},
                "threshold": float(self.thresholds[at]),
                "n": int(truth[:, at].sum()),
            }
        return {
            "mean_average_precision": fmean(each["average_precision"] for each in per_class.values()),
            "f1": 100 * float(f1_score(truth.ravel(), given.ravel())),
            "macro_f1": fmean(each["f1"] for each in per_class.values()),
            "exact_match": 100 * float((truth == given).all(axis=1).mean()),
            "n": len(truth),
            "per_class": per_class,
            "calibration_error": calibration_error(self.probabilities.ravel(), truth.ravel()),
            "left_out_fitted_on": self.fitted_on,
        }


def average_precisions(truth: np.ndarray, scores: np.ndarray, weights: Any = None) -> dict[int, float]:
    """In percent, for each column that has a true image."""
    from sklearn.metrics import average_precision_score

    return {
        at: 100 * float(average_precision_score(truth[:, at], scores[:, at], sample_weight=weights))
        for at in np.flatnonzero(truth.any(axis=0)).tolist()
    }


def left_out_line(data: MultiLabelled, left_out: LeftOut) -> str:
    """What a fit's own images say of it. A class that cannot be judged has no numbers in `left_out`."""
    probabilities = left_out.probabilities.numpy()
    judged = ~np.isnan(probabilities[0])
    if not judged.any():
        return (
            "Leave-one-out mean average precision: none, as no class has two images with it and two without."
        )
    precisions = average_precisions(data.targets[left_out.rows.numpy()][:, judged], probabilities[:, judged])
    line = f"Leave-one-out mean average precision: {fmean(precisions.values()):.1f}%."
    if alone := [each.label for each, counted in zip(data.classes, judged, strict=True) if not counted]:
        line += f" It leaves out classes that lack two images with them and two without: {some(alone)}."
    return line


def evaluate_labels(model: MultiLabelModel, data: MultiLabelled) -> MultiLabelEvaluation:
    fresh = data.take(fresh_rows(model, data.chips)).narrowed(model.classes)
    # The data does not say where a class that it never names is absent.
    columns = sorted(match for match in match_classes(data.classes, model.classes) if match is not None)
    return MultiLabelEvaluation(
        fresh.among([model.classes[at] for at in columns]),
        model.probabilities(fresh.chips)[:, columns],
        model.thresholds[columns],
        len(data.chips) - len(fresh.chips),
    )
