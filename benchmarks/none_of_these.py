"""How far the confidence falls for classes that a model does not have, and what that costs the known ones.

The first half of the classes, and random lists of three to six, are fitted at 4 shots. The constants were
chosen on `train`, where the images that are not shots are scored.

    python benchmarks/none_of_these.py DATA/rsicd [test|train] [METHOD|one-shot] [SEED]
"""

import logging
import random
import sys

import numpy as np
from sklearn.metrics import roc_auc_score

from skyshot.datasets.classes import base_half
from skyshot.datasets.layouts import open_dataset
from skyshot.model.evaluation import calibration_error
from skyshot.model.fitting import fit_model
from skyshot.model.recipe import Recipe

METHODS = {"layer-probe": {}, "zero-shot": {}, "tip-adapter": {"views": 1}}
LISTS_A_SIZE = 5


def figures(confidences, truth):
    """`truth` is -1 for an image of another class."""
    top, known = confidences.max(axis=1), truth >= 0
    error = calibration_error(top[known], (confidences.argmax(axis=1) == truth)[known])
    shares = (
        (top[~known] > 0.8).mean(),
        (top[known] > 0.8).mean(),
        top[~known].mean(),
        roc_auc_score(known, top),
    )
    return [*(100 * share for share in shares), error]


def class_lists(classes, seed):
    draw = random.Random(1000 + seed)
    yield "first half", base_half(classes)
    for size in (3, 4, 5, 6):
        yield from (("three to six", draw.sample(classes, size)) for _ in range(LISTS_A_SIZE))


def strangers(train, data, method, seed):
    shots, runs, features = train.few_shot(4, seed), {}, None
    fresh = [row for row, chip in enumerate(data.chips) if chip not in shots.chips]
    for kind, classes in class_lists(shots.classes, seed):
        model = fit_model(shots.among(classes), Recipe(method, settings=METHODS[method], speed=None))
        features = features or model.features(data.chips)[fresh]
        places = [classes.index(each) if each in classes else -1 for each in data.classes]
        for name, rows in {"probability": model.score, "confidence": model.confidences_of}.items():
            runs.setdefault((kind, name), []).append(
                figures(rows(features), np.take(places, data.targets)[fresh])
            )
    print("classes | of | others over 0.8 | known over 0.8 | others' mean | AUROC | calibration error")
    for key, rows in runs.items():
        print(*key, *(f"{each:.1f}" for each in np.mean(rows, axis=0)), sep=" | ")


def one_shot(train, data, seed):
    """The calibration with one image of every class."""
    model = fit_model(train.few_shot(1, seed), Recipe(speed=None))
    data = data.take([row for row, chip in enumerate(data.chips) if chip not in model.fitted_on])
    features = model.features(data.chips)
    for name, rows in {
        "probability": model.score(features),
        "confidence": model.confidences_of(features),
    }.items():
        error = calibration_error(rows.max(axis=1), rows.argmax(axis=1) == data.targets)
        print(f"One shot, calibration error of the {name}: {error:.1f}")


def main(folder, part="test", method="layer-probe", seed="1"):
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    dataset = open_dataset(folder)
    data = getattr(dataset, part) or dataset.train
    if method == "one-shot":
        one_shot(dataset.train, data, int(seed))
    else:
        strangers(dataset.train, data, method, int(seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
