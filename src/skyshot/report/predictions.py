"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from skyshot.datasets.multi_labelled import SEPARATOR
from skyshot.datasets.names import is_number
from skyshot.imagery.chips import Chip
from skyshot.model.chip_model import MultiLabelModel
from skyshot.model.decision import Decision, MultiLabelDecision
from skyshot.model.model import Model
from skyshot.support.errors import ImageError, UsageError
from skyshot.support.progress import log
from skyshot.support.text import FORMULA_STARTS


class Columns(NamedTuple):
    """What follows an image's path."""

    headings: list[str]
    cells: Callable[[np.ndarray], list[str]]
    """From the image's confidences."""


def columns_for(model: Model, top: int, level: str | None, min_confidence: float) -> Columns:
    model.check_classes()
    if not isinstance(model, MultiLabelModel):
        return _ranked(Decision(model.classes, level, min_confidence), top)
    if top > 1:
        raise UsageError("A model of several labels an image gives every class's probability. Drop `top=`.")
    return _every_class(MultiLabelDecision(model.classes, model.thresholds, level, min_confidence))


def _ranked(decision: Decision, top: int) -> Columns:
    def cells(confidences: np.ndarray) -> list[str]:
        ranked = decision.top(confidences, top)
        row = [cell for label, p in ranked for cell in (as_text(label), f"{p:.4f}")]
        return row if decision.sure(ranked[0][1]) else ["", *row[1:]]

    ranks = ["", *(f"_{rank}" for rank in range(2, min(top, len(decision.labels)) + 1))]
    return Columns([f"{column}{rank}" for rank in ranks for column in ("label", "confidence")], cells)


def _every_class(decision: MultiLabelDecision) -> Columns:
    def cells(probabilities: np.ndarray) -> list[str]:
        numbers = decision.confidence(probabilities), *probabilities
        return [as_text(SEPARATOR.join(decision.given(probabilities))), *(f"{p:.4f}" for p in numbers)]

    return Columns(["label", "confidence", *(f"p_{label}" for label in decision.labels)], cells)


def write_predictions(
    model: Model, chips: Sequence[Chip], out: TextIO, columns: Columns, scheduler: str | None = None
) -> int:
    """Write a row for each readable chip, and return the number of the others, which are reported."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["path", *columns.headings])
    failed = 0
    for result, chip in zip(model.stream(chips, scheduler), chips, strict=True):
        if isinstance(result, ImageError):
            log.error(str(result))
            failed += 1
            continue
        writer.writerow([path_as_text(chip.name), *columns.cells(result)])
    return failed


def path_as_text(path: str) -> str:
    """The same file, by a name that a spreadsheet will not run as a formula."""
    return f".{os.sep}{path}" if path.startswith(FORMULA_STARTS) else path


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) and not is_number(cell) else cell
