"""An evaluation as one HTML page that needs no other file."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from skyshot.model.chip_model import ChipModel
from skyshot.model.evaluation import Evaluation, wilson_interval
from skyshot.model.model import Model
from skyshot.report.page import charts
from skyshot.support.files import atomic
from skyshot.support.version import VERSION

MOST_MISTAKES, THUMBNAIL = 24, 160
MOST_POINTS, FEWEST_POINTS = 1000, 5


def write_report(model: Model, result: Evaluation, title: str, path: Path) -> None:
    data, correct, given = result.data, result.correct(), result.probabilities.argmax(axis=1)
    confidence = result.probabilities.max(axis=1)
    worst = [row for row in np.argsort(-confidence, kind="stable") if not correct[row]][:MOST_MISTAKES]
    mistakes = [
        {
            "file": "/".join(Path(data.chips[row].name).parts[-2:]),
            "picture": _thumbnail(data.chips[row].picture(model.display)),
            "truth": data.classes[data.targets[row]],
            "given": data.classes[given[row]],
            "confidence": 100 * confidence[row],
        }
        for row in worst
    ]
    templates = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html").render(
        title=title,
        version=VERSION,
        model=model,
        summary=result.summary(),
        interval=wilson_interval(correct),
        classes=_per_class(result),
        mistakes=mistakes,
        wrong=int((~correct).sum()),
        confusion=_inline(charts.confusion(data, given)),
        calibration=_inline(charts.calibration(confidence, correct)),
        feature_map=_feature_map(model, result),
    )
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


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
    return _inline(charts.feature_map(vectors, sample)) if np.ptp(vectors, axis=0).any() else None


def _thumbnail(image: Image.Image) -> str:
    out = io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(out, "jpeg", quality=90)
    return _data_address("jpeg", out)


def _inline(figure: Figure) -> str:
    figure.savefig(out := io.BytesIO(), format="png", metadata={"Software": None})
    return _data_address("png", out)


def _data_address(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
