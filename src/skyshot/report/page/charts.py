"""The report's three charts."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from skyshot.datasets.classes import ClassInfo
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.names import is_number
from skyshot.model.evaluation import CONFIDENCE_BINS, confidence_bins
from skyshot.report.figures import new_figure, plain

MOST_CLASSES = 60
MARKERS = "osD^vP"


def confusion(data: Labelled, given: np.ndarray) -> Figure:
    """Of many classes, those with most mistakes."""
    truth, count = np.array(data.targets), len(data.classes)
    mistakes = np.bincount(np.concatenate([truth[truth != given], given[truth != given]]), minlength=count)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES])
    counts = np.array([np.bincount(given[truth == target], minlength=count)[shown] for target in shown])
    shares = counts / np.bincount(truth, minlength=count)[shown, None].clip(min=1)
    side = 3 + 0.3 * len(shown)
    figure = new_figure(side, side)
    axes = figure.subplots()
    axes.imshow(shares, "Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=7)
    titles = [_title(data.classes[target]) for target in shown]
    axes.set_xticks(range(len(shown)), titles, rotation=60, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set_yticks(range(len(shown)), titles, fontsize=8)
    part = f"The {len(shown)} most confused of {count} classes" if count > len(shown) else ""
    axes.set(xlabel="given", ylabel="truth", title=part)
    return figure


def calibration(confidence: np.ndarray, correct: np.ndarray) -> Figure:
    bins = confidence_bins(confidence)
    used, sizes = np.unique(bins, return_counts=True)
    figure = new_figure(4.8, 5.4)
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    above.plot([0, 100], [0, 100], "--", color="grey", label="calibrated")
    sure, right = (100 * np.bincount(bins, each)[used] / sizes for each in (confidence, correct))
    above.scatter(sure, right, 12 + 250 * sizes / sizes.max(), label="measured; larger for more images")
    above.set(ylabel="right, %")
    above.legend(frameon=False, markerscale=0.5)
    below.bar(100 * (used + 0.5) / CONFIDENCE_BINS, sizes, 90 / CONFIDENCE_BINS)
    below.set(xlabel="confidence, %", ylabel="images")
    return figure


def feature_map(vectors: np.ndarray, data: Labelled) -> Figure:
    points = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), random_state=0).fit_transform(vectors)
    by_class, colours = sorted(data.rows_by_class().items()), colormaps["tab10"]
    columns = 1 + (min(len(by_class), MOST_CLASSES) - 1) // 30
    figure = new_figure(6.2 + 2 * columns, 6)
    axes = figure.subplots()
    for number, (target, rows) in enumerate(by_class):
        label = _title(data.classes[target]) if number < MOST_CLASSES else None
        marker = MARKERS[number // 10 % len(MARKERS)]
        axes.scatter(
            points[rows, 0],
            points[rows, 1],
            14,
            color=colours(number % 10),
            marker=marker,
            label=label,
            linewidths=0,
        )
    axes.set(xticks=[], yticks=[])
    figure.legend(loc="outside right center", ncols=columns, frameon=False, fontsize=8, markerscale=1.5)
    return figure


def _title(info: ClassInfo) -> str:
    return plain(f"{info.label} {info.name}" if is_number(info.label) else info.label, 26)
