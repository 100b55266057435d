"""Accuracy on labelled images that the model has not been fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skyshot.datasets.labelled import Labelled
from skyshot.imagery.chips import Chip, require_usable
from skyshot.model.decision import Decision, levels_of
from skyshot.model.model import Model
from skyshot.support.errors import SkyshotError

CONFIDENCE_BINS = 15


@dataclass(frozen=True)
class Evaluation:
    data: Labelled
    """The images that were scored, numbered by the model's classes."""
    probabilities: np.ndarray
    """The model's `confidences`."""
    fitted_on: int
    """How many were left out because the model was fitted on them."""
    other_classes: int
    """How many were left out because their class is not among the model's."""
    seen_unlabelled: int
    """How many of those scored the model learned from, without their labels."""

    def correct(self, level: str | None = None) -> np.ndarray:
        decision = Decision(self.data.classes, level)
        truth = [decision.labels[group] for group in decision.of_class[self.data.targets]]
        return np.array(
            [decision.top(row)[0][0] == label for row, label in zip(self.probabilities, truth, strict=True)]
        )

    def accuracy(self, level: str | None = None) -> float:
        return float(100 * self.correct(level).mean())

    def calibration_error(self) -> float:
        return calibration_error(self.probabilities.max(axis=1), self.correct())

    def summary(self) -> dict[str, Any]:
        correct, classes = self.correct(), self.data.classes
        by_class = sorted(self.data.rows_by_class().items())
        return {
            "accuracy": self.accuracy(),
            "n": len(correct),
            "per_class": {
                classes[target].label: float(100 * correct[rows].mean()) for target, rows in by_class
            },
            **{f"{level}_accuracy": self.accuracy(level) for level in levels_of(classes)},
            "calibration_error": self.calibration_error(),
            "seen_unlabelled": self.seen_unlabelled,
            "left_out_fitted_on": self.fitted_on,
            "left_out_other_classes": self.other_classes,
        }


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The mean gap between confidence and accuracy over equal bins of confidence, in percent."""
    gaps = np.bincount(confidence_bins(confidence), confidence - correct)
    return float(100 * np.abs(gaps).sum() / len(confidence))


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    return np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)


def wilson_interval(correct: np.ndarray) -> tuple[float, float]:
    """The 95% interval of an accuracy, in percent."""
    from scipy.stats import binomtest

    low, high = binomtest(int(correct.sum()), len(correct)).proportion_ci(method="wilson")
    return 100 * low, 100 * high


def fresh_rows(model: Model, chips: Sequence[Chip]) -> list[int]:
    """Those of the chips that the model was not fitted on."""
    require_usable(chips, model.check)
    rows = [row for row, chip in enumerate(chips) if chip not in model.fitted_on]
    if not rows:
        raise SkyshotError(
            f"The model was fitted on all {len(chips)} of these images, so they cannot measure it. "
            "Evaluate on others, or fit with `shots=`."
        )
    return rows


def evaluate(model: Model, data: Labelled) -> Evaluation:
    known = data.narrowed(model.classes)
    fresh = known.take(fresh_rows(model, known.chips))
    left_out = len(known.chips) - len(fresh.chips), len(data.chips) - len(known.chips)
    adapted = sum(chip in model.adapted_to for chip in fresh.chips)
    return Evaluation(fresh, model.confidences(fresh.chips), *left_out, adapted)
