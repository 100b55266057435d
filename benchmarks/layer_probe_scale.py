"""The time of a cached 16-shot fit, and the memory of a fit on 50,000 images of made-up features.

python benchmarks/layer_probe_scale.py DATA/rsicd
"""

import resource
import sys
import time
from statistics import median
from types import SimpleNamespace

import torch

from skyshot import Classifier
from skyshot.datasets.classes import classes_of
from skyshot.datasets.labelled import Labelled
from skyshot.model.recipe import Recipe

IMAGES, CLASSES = 50_000, 100


def main(folder):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        Classifier("layer-probe", shots=16).fit(folder)
        times.append(time.perf_counter() - start)
    print(f"Cached 16-shot fit, files to model: {median(times[1:]):.2f} s", flush=True)

    classes = classes_of(map(str, range(CLASSES)))
    method = Recipe("layer-probe").build(classes)
    centres = 0.1 * torch.randn(CLASSES, len(method.weights))

    def made_up(pictures):
        pieces = centres[[chip.digest % CLASSES for chip, _ in pictures]]
        pieces += torch.randn_like(pieces)
        return {"pieces": pieces, "embedding": pieces[:, -method.backbone.width :]}

    method.features = made_up
    chips = [SimpleNamespace(digest=n, group=None) for n in range(IMAGES)]
    start = time.perf_counter()
    method.fit(Labelled(chips, [n % CLASSES for n in range(IMAGES)], classes), seed=1)
    seconds = time.perf_counter() - start
    rows, chances = method.left_out
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    accuracy = (chances.argmax(dim=1) == rows % CLASSES).float().mean()
    print(f"{IMAGES:,} images: {seconds:.0f} s, peak {peak / 1e9:.2f} GB, leave-one-out {accuracy:.1%}")


if __name__ == "__main__":
    main(sys.argv[1])
