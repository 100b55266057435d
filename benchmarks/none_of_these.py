"""How far the confidence falls for classes that a model does not have, and what that costs the known ones.

The first half of the classes, and random lists of three to six, are fitted at 4 shots. The constants were
chosen on `train`, where the images that are not shots are scored.

    python benchmarks/none_of_these.py DATA/rsicd [test|train] [SEEDS]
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


def main(folder, part="test", seeds="1"):
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    dataset = open_dataset(folder)
    data = getattr(dataset, part) or dataset.train
    print("method | classes | | others over 0.8 | known over 0.8 | others' mean | AUROC | calibration error")
    for method, settings in METHODS.items():
        runs, features = {}, None
        for seed in range(1, int(seeds) + 1):
            shots = dataset.train.few_shot(4, seed)
            fresh = [row for row, chip in enumerate(data.chips) if chip not in shots.chips]
            for kind, classes in class_lists(shots.classes, seed):
                model = fit_model(shots.among(classes), Recipe(method, settings=settings, speed=None))
                features = features or model.features(data.chips)
                places = [classes.index(each) if each in classes else -1 for each in data.classes]
                truth, scored = np.take(places, data.targets)[fresh], features[fresh]
                for name, rows in {"probability": model.score, "confidence": model.confidences_of}.items():
                    runs.setdefault((kind, name), []).append(figures(rows(scored), truth))
        for key, rows in runs.items():
            print(method, *key, *(f"{each:.1f}" for each in np.mean(rows, axis=0)), sep=" | ", flush=True)

    for seed in (1, 2, 3):
        model = fit_model(dataset.train.few_shot(1, seed), Recipe(speed=None))
        scored = data.take([row for row, chip in enumerate(data.chips) if chip not in model.fitted_on])
        features = model.features(scored.chips)
        errors = [
            calibration_error(rows.max(axis=1), rows.argmax(axis=1) == scored.targets)
            for rows in (model.score(features), model.confidences_of(features))
        ]
        print(f"One shot, seed {seed} | calibration error", *(f"{each:.1f}" for each in errors), sep=" | ")


if __name__ == "__main__":
    main(*sys.argv[1:])
