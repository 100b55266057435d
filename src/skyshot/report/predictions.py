"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import os
from collections.abc import Sequence
from typing import TextIO

from skyshot.datasets.names import is_number
from skyshot.imagery.chips import Chip
from skyshot.model.decision import Decision
from skyshot.model.model import Model
from skyshot.support.errors import ImageError
from skyshot.support.progress import log

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_predictions(
    model: Model,
    chips: Sequence[Chip],
    out: TextIO,
    decision: Decision,
    top: int,
    scheduler: str | None = None,
) -> int:
    """Write a row for each readable chip, and return the number of the others, which are reported."""
    top = min(top, len(decision.labels))
    model.check_classes()
    writer = csv.writer(out, lineterminator="\n")
    ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    writer.writerow(["path", *(f"{column}{rank}" for rank in ranks for column in ("label", "confidence"))])
    failed = 0
    for result, chip in zip(model.stream(chips, scheduler), chips, strict=True):
        if isinstance(result, ImageError):
            log.error(str(result))
            failed += 1
            continue
        ranked = decision.top(result, top)
        cells = [cell for label, p in ranked for cell in (as_text(label), f"{p:.4f}")]
        if not decision.sure(ranked[0][1]):
            cells[0] = ""
        writer.writerow([path_as_text(chip.name), *cells])
    return failed


def path_as_text(path: str) -> str:
    """The same file, by a name that a spreadsheet will not run as a formula."""
    return f".{os.sep}{path}" if path.startswith(FORMULA_STARTS) else path


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) and not is_number(cell) else cell
