"""Whether unlabelled images help or harm, in pools of every make-up.

The base half is fitted at 4 shots. Pools are cut from the test images of the half in question, and each is
scored with and without having been seen unlabelled.

    python benchmarks/unlabelled_pools.py DATA/eurosat [train]
"""

import logging
import math
import sys
from dataclasses import replace

import numpy as np

from skyshot.datasets.layouts import open_dataset
from skyshot.model.evaluation import evaluate
from skyshot.model.fitting import fit_model
from skyshot.model.recipe import Recipe


def pools(data, draw):
    by_class = list(data.rows_by_class().values())
    yield "all classes", [row for rows in by_class for row in rows]
    for index, rows in enumerate(by_class):
        others = [row for other in by_class if other is not rows for row in other]
        yield "1 class", rows
        yield "2 classes", rows + by_class[index - 1]
        yield "90% majority", rows + draw.choice(others, len(rows) // 9, replace=False).tolist()


def main(folder, part="test"):
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    dataset, recipe = open_dataset(folder), Recipe("layer-probe")
    classes = dataset.train.classes
    middle = math.ceil(len(classes) / 2)
    shots = dataset.train.few_shot(4, seed=1).among(classes[:middle])
    plain = fit_model(shots, recipe)
    for half, listed in ("seen", classes[:middle]), ("named", classes[middle:]):
        data, gains = getattr(dataset, part).among(listed), {}
        for kind, rows in pools(data, np.random.default_rng(1)):
            pool, gain = data.take(rows), 0.0
            # A pool that the method declines leaves the model as it was, so it needs no second fit.
            if plain.head.pseudo_label(plain.features(pool.chips), listed) is not None:
                models = fit_model(shots, recipe, pool.chips, listed), replace(plain, classes=listed)
                gain = np.subtract(*(evaluate(model, pool).accuracy() for model in models))
            gains.setdefault(kind, []).append(gain)
        cells = [f"{kind}: mean {np.mean(each):+.1f}, worst {min(each):+.1f}" for kind, each in gains.items()]
        print(dataset.path.name, half, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
