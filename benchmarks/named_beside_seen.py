"""What the gate does for a method when named classes compete with seen ones.

The first half of the classes is fitted at 4 shots. The gate's constant was chosen on `train`.

    python benchmarks/named_beside_seen.py DATA/rsicd [test|train] [METHOD [KEY=VALUE]...]
"""

import logging
import sys
from dataclasses import replace

import numpy as np

from skyshot.datasets.classes import base_half
from skyshot.datasets.layouts import open_dataset
from skyshot.model.fitting import fit_model
from skyshot.model.recipe import Recipe


def main(folder, part="test", method="tip-adapter", *settings):
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    dataset = open_dataset(folder)
    classes, data = dataset.train.classes, getattr(dataset, part) or dataset.train
    shots = dataset.train.few_shot(4, seed=1).among(base_half(classes))
    model = fit_model(
        shots, Recipe(method, settings=dict(pair.split("=") for pair in settings)), classes=classes
    )
    data = data.take([row for row, chip in enumerate(data.chips) if chip not in model.fitted_on])
    features, truth = model.features(data.chips), np.array(data.targets)
    is_seen = truth < len(shots.classes)
    for name, each in {"own scores": replace(model, prototypes=None), "with the gate": model}.items():
        right = each.score(features).argmax(axis=1) == truth
        print(f"{method}, {name}: seen {right[is_seen].mean():.1%}, named {right[~is_seen].mean():.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
