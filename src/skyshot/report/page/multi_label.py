"""The page for a model of several labels an image."""

from itertools import compress
from pathlib import Path

import numpy as np

from skyshot.model.model import Model
from skyshot.model.multi_label_evaluation import MultiLabelEvaluation
from skyshot.report.page import charts
from skyshot.report.page.rendering import MOST_MISTAKES, inline, thumbnail
from skyshot.support.pages import write_page


def write_multi_label_report(model: Model, result: MultiLabelEvaluation, title: str, path: Path) -> None:
    data, given, probabilities = result.data, result.given, result.probabilities
    wrong = given != data.targets
    errors = (np.abs(probabilities - data.targets) * wrong).max(axis=1)
    worst = [row for row in np.argsort(-errors, kind="stable") if wrong[row].any()][:MOST_MISTAKES]

    def listed(row: int, chosen: np.ndarray) -> list[tuple[object, float]]:
        return list(compress(zip(data.classes, 100 * probabilities[row], strict=True), chosen[row]))

    missed, added, found = wrong & ~given, wrong & given, given & ~wrong
    mistakes = [
        thumbnail(data.chips[row], model.display)
        | {"missed": listed(row, missed), "added": listed(row, added), "found": listed(row, found)}
        for row in worst
    ]
    write_page(
        "report/page/multi_label.html",
        path,
        title=title,
        model=model,
        summary=result.summary(),
        classes=data.classes,
        mistakes=mistakes,
        wrong=int(wrong.any(axis=1).sum()),
        curves=inline(charts.precision_recall(data, probabilities, given)),
        calibration=inline(charts.calibration(probabilities.ravel(), data.targets.ravel(), of_labels=True)),
    )
