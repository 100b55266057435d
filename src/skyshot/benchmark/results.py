"""The results file, and results as a table beside the published figures."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skyshot.benchmark.published import published_for
from skyshot.datasets.tables import read_text
from skyshot.methods import METHODS
from skyshot.report.sheets import Estimate, Sheet
from skyshot.support.errors import SkyshotError
from skyshot.support.files import atomic

RESULTS_VERSION = 1
KEYS = {"protocol", "data", "method", "backbone", "shots", "transductive", "settings", "runs", "mean", "std"}
UNSHOWN = ("joint_base", "joint_new")

Result = dict[str, Any]


def save_results(results: Sequence[Result], path: Path) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(results, indent=1) + "\n")


def load_results(path: Path) -> list[Result]:
    text = read_text(path)
    try:
        results = json.loads(text)
        newest = max(result["format_version"] for result in results)
    except (ValueError, KeyError, TypeError) as error:
        raise SkyshotError(f"{path} is not a results file. Make one with `skyshot benchmark`.") from error
    if newest > RESULTS_VERSION:
        raise SkyshotError(f"{path} has format version {newest}, newer than this skyshot's. Upgrade skyshot.")
    if missing := {key for result in results for key in KEYS - set(result)}:
        raise SkyshotError(f"{path} lacks the key {min(missing)!r}. Run the benchmark again.")
    return results


def changes(result: Result) -> dict[str, Any]:
    """What sets a result apart from its method's defaults, and whatever was swept."""
    fields = METHODS[result["method"]].settings_class.model_fields if result["method"] in METHODS else {}
    changed = {
        key: value
        for key, value in result["settings"].items()
        if key not in fields or value != fields[key].default or key in result.get("swept", ())
    }
    changed |= {"speed": "fast"} if result.get("speed") == "fast" else {}
    changed |= {"precision": "auto"} if result.get("precision") == "auto" else {}
    return changed | ({"transductive": True} if result["transductive"] else {})


def as_written(value: Any) -> str:
    """A setting's value as `--set` takes it."""
    return (
        str(value).lower()
        if isinstance(value, bool)
        else f"{value:g}"
        if isinstance(value, float)
        else str(value)
    )


def metrics_of(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(key for result in results for key in result["mean"] if key not in UNSHOWN))


def results_sheet(results: Sequence[Result]) -> Sheet:
    metrics, published = metrics_of(results), [published_for(result) for result in results]
    quoted = [key for key in metrics if any(each and key in each.figures for each in published)]
    rows = []
    for result, theirs in zip(results, published, strict=True):
        seeds = len(result["runs"])
        row: dict[str, Any] = {key: result[key] for key in ("protocol", "data", "method")}
        row["changes"] = ", ".join(f"{key}={as_written(value)}" for key, value in changes(result).items())
        row |= {"backbone": result["backbone"], "shots": result["shots"], "seeds": seeds}
        own = [
            Estimate(result["mean"][key], result["std"][key] if seeds > 1 else None)
            if key in result["mean"]
            else ""
            for key in metrics
        ]
        figures = [theirs.figures.get(key, "") if theirs else "" for key in quoted]
        rows.append([*row.values(), *own, *figures, theirs.source if theirs else ""])
    headings = [*row, *metrics, *(f"published {key}" for key in quoted), "published in"]
    # A column is left out if it is empty, or if it is the same in every row and the command line says it.
    columns = [
        (heading, *cells)
        for at, (heading, *cells) in enumerate(zip(headings, *rows, strict=True))
        if set(cells) != {""} and (at > 1 or len(set(cells)) > 1)
    ]
    headings, *kept = map(list, zip(*columns, strict=True))
    return Sheet(headings, kept)
