"""The report's charts."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import precision_recall_curve

from skyshot.datasets.classes import ClassInfo
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.multi_labelled import MultiLabelled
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
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=7)
    titles = [_title(data.classes[target]) for target in shown]
    axes.set_xticks(range(len(shown)), titles, rotation=60, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set_yticks(range(len(shown)), titles, fontsize=8)
    part = f"The {len(shown)} most confused of {count} classes" if count > len(shown) else ""
    axes.set(xlabel="given", ylabel="truth", title=part)
    return figure


def calibration(confidence: np.ndarray, correct: np.ndarray, of_labels: bool = False) -> Figure:
    """Of images, or with `of_labels`, of pairs of an image and a class that it may show."""
    x, y, unit = ("probability", "present", "pairs") if of_labels else ("confidence", "right", "images")
    bins = confidence_bins(confidence)
    used, sizes = np.unique(bins, return_counts=True)
    figure = new_figure(4.8, 5.4)
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    above.plot([0, 100], [0, 100], "--", color="grey", label="calibrated")
    sure, right = (100 * np.bincount(bins, each)[used] / sizes for each in (confidence, correct))
    above.scatter(sure, right, 12 + 250 * sizes / sizes.max(), label=f"measured; larger for more {unit}")
    above.set(ylabel=f"{y}, %")
    above.legend(frameon=False, markerscale=0.5)
    below.bar(100 * (used + 0.5) / CONFIDENCE_BINS, sizes, 90 / CONFIDENCE_BINS)
    below.set(xlabel=f"{x}, %", ylabel=unit, yscale="log" if of_labels else "linear")
    return figure


def precision_recall(data: MultiLabelled, probabilities: np.ndarray, given: np.ndarray) -> Figure:
    """A small chart a class. Of many classes, those with most mistakes."""
    mistakes, present = (given != data.targets).sum(axis=0), np.flatnonzero(data.targets.any(axis=0))
    shown = np.sort(present[np.argsort(-mistakes[present], kind="stable")[:MOST_CLASSES]])
    columns = min(len(shown), 6)
    rows = -(-len(shown) // columns)
    figure = new_figure(0.6 + 1.55 * columns, 0.6 + 1.6 * rows)
    for place, at in enumerate(shown, 1):
        axes, truth = figure.add_subplot(rows, columns, place), data.targets[:, at]
        precision, recall, _ = precision_recall_curve(truth, probabilities[:, at])
        axes.step(100 * recall, 100 * precision, where="post")
        if given[:, at].any():
            axes.plot(100 * given[truth, at].mean(), 100 * truth[given[:, at]].mean(), "ko", markersize=4)
        axes.set(xlim=(-4, 104), ylim=(-4, 104), xticks=[0, 50, 100], yticks=[0, 50, 100])
        axes.set_title(_title(data.classes[at]), fontsize=9)
        axes.tick_params(labelsize=7)
    figure.supxlabel("recall, %", size=10)
    figure.supylabel("precision, %", size=10)
    if len(shown) < len(present):
        figure.suptitle(f"The {len(shown)} of {len(present)} classes with most mistakes")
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
