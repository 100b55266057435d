"""Whether the page's suggestions teach more than random labels do. The truth answers each.

Both start from two labels a class. A suggested place whose truth is unknown is skipped, and is no click.

    python benchmarks/suggestions.py scenes DATA/land-cover [SCENE...]
    python benchmarks/suggestions.py chips DATA/eurosat
"""

import csv
import logging
import sys
from pathlib import Path

import numpy as np
import rasterio
from land_cover import measure

from skyshot.datasets.classes import classes_of
from skyshot.datasets.layouts import open_dataset
from skyshot.datasets.pixel_labels import Mark, PixelLabels, read_pixel_labels
from skyshot.datasets.training_places import TrainingPlaces
from skyshot.imagery.matching import open_for_fit
from skyshot.imagery.options import ReadOptions
from skyshot.labelling.live_chips import LiveChips
from skyshot.labelling.live_map import LiveMap
from skyshot.model.recipe import Recipe

START, BUDGETS, DRAWS = 2, (2, 3, 5, 10), (1, 2, 3)
WAYS = ("suggested", "random", "as many of each class")
POOL_A_CLASS, TEST_A_CLASS = 40, 30


class Trial:
    """A scene with its truth."""

    def __init__(self, folder):
        opened = open_for_fit([next(folder.glob("scene.*"))], ReadOptions(), all_bands=True)
        self.folder, self.scene, self.live = folder, opened.scenes[0], LiveMap(opened, Recipe())
        self.labels = [
            row["label"] for row in csv.DictReader((folder / "legend.csv").read_text().splitlines())
        ]
        with rasterio.open(folder / "truth.tif") as file:
            self.truth = file.read(1) * self.scene.valid(self.scene.whole)
        while len(set(self.live.encode(self.scene.whole))) > 1:
            pass

    def mark(self, row, column):
        label = self.labels[self.truth[row, column] - 1]
        return Mark(label, f"{column}, {row}", 0, np.array([[row, column]]))

    def fit(self, marks):
        self.live.fit(PixelLabels(marks, TrainingPlaces()), classes_of(self.labels))

    def score(self, marks):
        self.fit(marks)
        _, codes, confidence = self.live.paint(self.scene.whole, by_pixel=True)
        accuracy, ious, _ = measure(codes, confidence / 100, self.truth)
        return accuracy, ious.mean()

    def suggested(self, marks, total):
        marks, passed = list(marks), []
        while len(marks) < total:
            self.fit(marks)
            while True:
                number, column, row = self.live.suggest(passed)
                passed.append(number)
                if self.truth[int(row), int(column)]:
                    break
            marks.append(self.mark(int(row), int(column)))
        return marks

    def curves(self, draw):
        """Ways × budgets × accuracy and mean IoU."""
        random, classes = np.random.default_rng(draw), len(self.labels)
        given = read_pixel_labels(self.folder / f"points-{draw}.csv", [self.scene]).marks
        given = [given[at] for at in random.permutation(len(given))]
        even = _in_turn([[mark for mark in given if mark.label == label] for label in self.labels])
        start, total = even[: START * classes], BUDGETS[-1] * classes
        anywhere = [self.mark(*place) for place in random.choice(np.argwhere(self.truth), total)]
        orders = self.suggested(start, total), start + anywhere, even
        first = self.score(start)
        return [[first, *(self.score(order[: each * classes]) for each in BUDGETS[1:])] for order in orders]


def scenes(data, *names):
    results = []
    for folder in sorted(each.parent for each in Path(data).glob("*/truth.tif")):
        if folder.name in names or not names:
            trial = Trial(folder)
            results.append(np.mean([trial.curves(draw) for draw in DRAWS], axis=0))
            show(folder.name, results[-1])
    show("mean", np.mean(results, axis=0))


def chips(data):
    """Labels are chosen in a pool of training chips, and accuracy is measured on test chips."""
    dataset = open_dataset(data)
    pool, test = dataset.train.few_shot(POOL_A_CLASS, 1), dataset.test.few_shot(TEST_A_CLASS, 1)
    live, classes = LiveChips(pool.chips, Recipe(speed=None)), pool.classes

    def fit(rows):
        live.fit({row: classes[pool.targets[row]].label for row in rows}, classes)

    def score(rows):
        fit(rows)
        return [100 * (live.model.classify(test.chips).argmax(axis=1) == test.targets).mean()]

    def suggested(rows):
        """The first chip of each class's row in the grid, and then the model is fitted again."""
        while len(rows) < BUDGETS[-1] * len(classes):
            fit(rows)
            while live.step():
                pass
            grid = [live.doubtful_first(each.label, rows).tolist() for each in classes]
            rows = rows + _in_turn(grid)[: len(classes)]
        return rows

    results = []
    for draw in DRAWS:
        order = np.random.default_rng(draw).permutation(len(pool.chips)).tolist()
        even = _in_turn([[row for row in order if pool.targets[row] == at] for at in range(len(classes))])
        start = even[: START * len(classes)]
        orders = suggested(start), start + [row for row in order if row not in start], even
        results.append([[score(order[: each * len(classes)]) for each in BUDGETS] for order in orders])
    show(dataset.name, np.mean(results, axis=0))


def _in_turn(lists):
    """The first of each list, then the second of each, and so on."""
    return [each[at] for at in range(max(map(len, lists))) for each in lists if at < len(each)]


def show(title, curves):
    for way, curve in zip(WAYS, curves, strict=True):
        cells = (" / ".join(f"{figure:.1f}" for figure in figures) for figures in curve)
        print(f"| {title} | {way} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    print("| Data | Labels |", " | ".join(f"{each} a class" for each in BUDGETS), "|")
    {"scenes": scenes, "chips": chips}[sys.argv[1]](*sys.argv[2:])
