"""Chips that each have any number of labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from skyshot.datasets.classes import (
    ClassInfo,
    classes_of,
    clean_label,
    label_order,
    match_classes,
    one_spelling,
)
from skyshot.datasets.labelled import Labelled, labels_left_out
from skyshot.imagery.chips import Chip
from skyshot.support.errors import UsageError, some
from skyshot.support.progress import log

SEPARATOR = ";"
"""Stands between an image's labels in one cell of a table."""


@dataclass(frozen=True, eq=False)
class MultiLabelled:
    chips: list[Chip]
    targets: np.ndarray
    """Chips × classes: whether the chip shows the class."""
    classes: list[ClassInfo]
    """May include classes that no chip shows."""

    @staticmethod
    def of(
        chips: Iterable[Chip], labels: Sequence[Sequence[str]], listed: Sequence[str] = ()
    ) -> MultiLabelled:
        """From each chip's labels. Those `listed` are classes even if no chip has them."""
        written = list({*listed, *(label for own in labels for label in own)})
        spelling = dict(zip(written, one_spelling(written), strict=True))
        positions = {label: at for at, label in enumerate(sorted(set(spelling.values()), key=label_order))}
        targets = np.zeros((len(labels), len(positions)), bool)
        for row, own in enumerate(labels):
            targets[row, [positions[spelling[label]] for label in own]] = True
        return MultiLabelled(list(chips), targets, classes_of(positions))

    def counts(self) -> list[int]:
        """How many chips show each class."""
        return self.targets.sum(axis=0).tolist()

    def present(self) -> list[ClassInfo]:
        """The classes that some chip shows."""
        return [each for each, count in zip(self.classes, self.counts(), strict=True) if count]

    def take(self, rows: Sequence[int]) -> MultiLabelled:
        return MultiLabelled([self.chips[row] for row in rows], self.targets[list(rows)], self.classes)

    def among(self, classes: Sequence[ClassInfo]) -> MultiLabelled:
        """Every chip, with those of its labels that are among these classes."""
        targets = np.zeros((len(self.chips), len(classes)), bool)
        for column, match in enumerate(match_classes(self.classes, classes)):
            if match is not None:
                targets[:, match] = self.targets[:, column]
        return MultiLabelled(self.chips, targets, list(classes))

    def narrowed(self, classes: Sequence[ClassInfo]) -> MultiLabelled:
        """As `among`, for a list that a user gave: says what is left out, and catches a misspelling."""
        if left := labels_left_out(self.present(), classes):
            log.warning(f"Left out the labels that are not among the classes: {some(left)}.")
        return self.among(classes)

    def few_shot(self, shots: int, seed: int) -> MultiLabelled:
        """That many chips drawn for each class. They bring their other labels, so most classes get more."""
        rows, columns = self.targets.nonzero()
        pairs = Labelled([self.chips[row] for row in rows], columns.tolist(), self.classes)
        drawn = set(pairs.few_shot(shots, seed).chips)
        return self.take([row for row, chip in enumerate(self.chips) if chip in drawn])


def split_labels(text: str) -> list[str]:
    return [label for label in map(clean_label, text.split(SEPARATOR)) if label]


def require_single(labels: Iterable[str]) -> None:
    """Refuse to take a list of labels for one more class."""
    if joined := next((label for label in labels if SEPARATOR in label), None):
        raise UsageError(
            f"{joined!r} reads as several labels for one image. To allow that, fit with `multi_label=True`. "
            f"If it is one class, write it without the {SEPARATOR}"
        )
