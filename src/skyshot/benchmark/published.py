"""The figures that papers give for the same method, data, backbone and shots."""

import csv
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from skyshot.encoders.weights import OPENAI
from skyshot.methods import METHODS
from skyshot.methods.schedules import TrainingSettings

# A run that changes only these still tries to reproduce the published figure.
SAME_METHOD = {*TrainingSettings.model_fields, "template", "glossary", "prior_encoder"}


class Published(NamedTuple):
    source: str
    figures: dict[str, float]
    """By the result's own metric names."""


def published_for(result: dict[str, Any]) -> Published | None:
    """The papers' figures are for whole data sets, in their own splits."""
    if result["transductive"] or result["method"] not in METHODS:
        return None
    settings_class = METHODS[result["method"]].settings_class
    backbone = next(
        (short for short, hub in OPENAI.items() if result["backbone"].endswith(hub)), result["backbone"]
    )
    wanted = result["protocol"], result.get("catalogue"), backbone, result["method"]
    for row in _rows():
        if (row["protocol"], row["data"], row["backbone"], row["method"]) != wanted:
            continue
        theirs = settings_class.parse(_pairs(row["settings"])).model_dump(exclude=SAME_METHOD)
        same_shots = int(row["shots"]) == result["shots"] or not METHODS[result["method"]].learns
        if same_shots and all(result["settings"].get(key, value) == value for key, value in theirs.items()):
            figures = _pairs(row["figures"])
            known_as = {name: target["catalogue"] for name, target in result.get("targets", {}).items()}
            names = {metric: known_as.get(metric, metric) for metric in result["mean"]}
            return Published(
                row["source"],
                {metric: float(figures[name]) for metric, name in names.items() if name in figures},
            )
    return None


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


@cache
def _rows() -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()))
