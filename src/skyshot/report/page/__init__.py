"""An evaluation as one HTML page that needs no other file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from skyshot.model.chip_model import ChipModel
from skyshot.model.evaluation import Evaluation, wilson_interval
from skyshot.model.model import Model
from skyshot.report.page import charts
from skyshot.report.page.rendering import MOST_MISTAKES, inline, thumbnail
from skyshot.support.pages import write_page

MOST_POINTS, FEWEST_POINTS = 1000, 5


def write_report(model: Model, result: Evaluation, title: str, path: Path) -> None:
    data, correct, given = result.data, result.correct(), result.probabilities.argmax(axis=1)
    confidence = result.probabilities.max(axis=1)
    worst = [row for row in np.argsort(-confidence, kind="stable") if not correct[row]][:MOST_MISTAKES]
    mistakes = [
        {
            **thumbnail(data.chips[row], model.display),
            "truth": data.classes[data.targets[row]],
            "given": data.classes[given[row]],
            "confidence": 100 * confidence[row],
        }
        for row in worst
    ]
    write_page(
        "report/page/page.html",
        path,
        title=title,
        model=model,
        summary=result.summary(),
        interval=wilson_interval(correct),
        classes=_per_class(result),
        mistakes=mistakes,
        wrong=int((~correct).sum()),
        confusion=inline(charts.confusion(data, given)),
        calibration=inline(charts.calibration(confidence, correct)),
        feature_map=_feature_map(model, result),
    )


def _per_class(result: Evaluation) -> list[dict[str, Any]]:
    correct, given, rows_of = (
        result.correct(),
        result.probabilities.argmax(axis=1),
        result.data.rows_by_class(),
    )
    figures = []
    for target, info in enumerate(result.data.classes):
        own, claimed = correct[rows_of.get(target, [])], correct[given == target]
        figures.append(
            {
                "info": info,
                "images": len(own),
                "recall": 100 * own.mean() if len(own) else None,
                "interval": wilson_interval(own) if len(own) else None,
                "precision": 100 * claimed.mean() if len(claimed) else None,
                "f1": 200 * own.sum() / (len(own) + len(claimed)) if len(own) else None,
            }
        )
    return figures


@torch.no_grad()
def _feature_map(model: Model, result: Evaluation) -> str | None:
    count = len(result.data.chips)
    if count < FEWEST_POINTS or not isinstance(model, ChipModel):
        return None
    sample = result.data.take(sorted(np.random.default_rng(0).permutation(count)[:MOST_POINTS].tolist()))
    vectors = model.head.representation(model.features(sample.chips).to(model.head.device)).cpu().numpy()
    return inline(charts.feature_map(vectors, sample)) if np.ptp(vectors, axis=0).any() else None
