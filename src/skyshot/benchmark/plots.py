"""Results against whatever varies between them: a swept setting, the shots or the backbone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skyshot.benchmark.results import Result, as_written, changes, metrics_of
from skyshot.report.figures import new_figure, plain, save_figure

UNPLOTTED = ("joint_hm", "calibration_error")


def draw_results(results: Sequence[Result], path: Path) -> None:
    """A panel for each metric. Numbers get lines and anything else bars, with the deviation over seeds."""
    facts = [
        {key: result[key] for key in ("protocol", "data", "method", "backbone", "shots")} | changes(result)
        for result in results
    ]
    keys = dict.fromkeys(key for each in facts for key in each)
    varying = [key for key in keys if len({str(each.get(key)) for each in facts}) > 1]
    swept = [key for result in results for key in result.get("swept", ())]
    across = next(key for key in (*swept, "shots", "backbone", "method") if key in varying or key == "method")
    values = list(dict.fromkeys(each[across] for each in facts if across in each))
    numeric = all(type(value) in (int, float) for value in values)
    series: dict[str, dict[Any, Result]] = {}
    for each, result in zip(facts, results, strict=True):
        words = [_words(key, each[key]) for key in varying if key != across and key in each]
        series.setdefault(", ".join(words) or result["method"], {})[each.get(across)] = result

    metrics = [key for key in metrics_of(results) if key not in UNPLOTTED]
    figure = new_figure(max(4.0, 0.45 * len(values)) * len(metrics), 3.6 + 0.2 * (len(series) // 3))
    for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        for number, (name, points) in enumerate(series.items()):
            found = {
                at: (each["mean"][metric], each["std"][metric])
                for at, each in points.items()
                if metric in each["mean"]
            }
            style: dict[str, Any] = {"label": plain(name, 60), "color": f"C{number % 10}"}
            if None in found:  # A method without the setting is a level to compare with.
                axes.axhline(found.pop(None)[0], linestyle="--", **style)
            if not found:
                continue
            places = sorted(found) if numeric else list(found)
            means, deviations = np.array([found[place] for place in places]).T
            if numeric:
                axes.errorbar(places, means, deviations, marker="o", capsize=3, **style)
            else:
                width = 0.8 / len(series)
                left = np.array([values.index(place) for place in places]) - 0.4 + (number + 0.5) * width
                axes.bar_label(axes.bar(left, means, width, yerr=deviations, **style), fmt="%.1f", fontsize=7)
        if not numeric:
            labels = [plain(as_written(value), 24) for value in values]
            axes.set_xticks(range(len(values)), labels, rotation=30, ha="right", rotation_mode="anchor")
        axes.set(xlabel=across, ylabel="%", title=plain(metric), axisbelow=True)
        axes.set_ylim(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 100.5 if numeric else 106))
        axes.grid(axis="y", alpha=0.3)
    legend = {
        label: mark
        for axes in figure.axes
        for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if len(series) > 1 or across != "method":
        figure.legend(
            legend.values(), legend, loc="outside lower center", ncols=min(3, len(metrics)), frameon=False
        )
    save_figure(figure, path)


def _words(key: str, value: Any) -> str:
    return str(value) if key in ("protocol", "data", "method", "backbone") else f"{key}={as_written(value)}"
