"""Turns probabilities over classes into answers, at any level of their hierarchy."""

from collections.abc import Sequence

import numpy as np

from skyshot.datasets.classes import LEVELS, ClassInfo
from skyshot.datasets.names import fold
from skyshot.support.errors import UsageError, unknown


class Decision:
    """Chooses among the answers at one level. A class that lacks the level answers for itself."""

    def __init__(
        self, classes: Sequence[ClassInfo], level: str | None = None, min_confidence: float = 0
    ) -> None:
        check_confidence(min_confidence)
        self.min_confidence = min_confidence
        if level is not None and level not in LEVELS:
            raise unknown("level", level, LEVELS)
        if level is not None and level not in levels_of(classes):
            raise UsageError(f"These classes have no {level} level. Add that column to a class file.")
        groups = [(getattr(each, level) if level else "") or each.label for each in classes]
        spellings: dict[str, str] = {}
        groups = [spellings.setdefault(fold(group), group) for group in groups]
        positions = {label: index for index, label in enumerate(spellings.values())}
        self.labels = list(positions)
        self.of_class = np.array([positions[group] for group in groups])

    def top(self, probabilities: np.ndarray, count: int = 1) -> list[tuple[str, float]]:
        """One image's likeliest answers. A group's probability is the sum over its classes."""
        summed = np.bincount(self.of_class, probabilities, len(self.labels))
        return [
            (self.labels[at], min(1.0, float(summed[at])))
            for at in np.argsort(-summed, kind="stable")[:count]
        ]

    def sure(self, confidence: float) -> bool:
        return confidence >= self.min_confidence


class MultiLabelDecision:
    """Gives every label whose probability reaches its class's threshold, and `min_confidence`."""

    def __init__(
        self,
        classes: Sequence[ClassInfo],
        thresholds: np.ndarray,
        level: str | None = None,
        min_confidence: float = 0,
    ) -> None:
        check_confidence(min_confidence)
        if level is not None:
            raise UsageError(
                "A model of several labels an image has no groups to answer with. Drop `level=`."
            )
        self.labels, self.thresholds = [each.label for each in classes], thresholds.clip(min=min_confidence)

    def given(self, probabilities: np.ndarray) -> list[str]:
        """One image's labels, in the order of the classes."""
        return [self.labels[at] for at in np.flatnonzero(probabilities >= self.thresholds)]

    def confidence(self, probabilities: np.ndarray) -> float:
        """That of the least likely label given. With none, that the likeliest class is indeed absent."""
        given = probabilities[probabilities >= self.thresholds]
        return float(given.min() if len(given) else 1 - probabilities.max())


def check_confidence(least: float) -> None:
    if not 0 <= least <= 1:
        raise UsageError(f"The least confidence is a probability from 0 to 1, such as 0.8, not {least}.")


def levels_of(classes: Sequence[ClassInfo]) -> list[str]:
    return [level for level in LEVELS if any(getattr(each, level) for each in classes)]
