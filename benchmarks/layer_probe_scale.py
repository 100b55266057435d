"""The time of a refit from features in memory and of a cached fit, and the memory of a very large fit.

python benchmarks/layer_probe_scale.py DATA/rsicd
"""

import resource
import sys
import time
from statistics import median

import torch

from skyshot import Classifier
from skyshot.datasets.classes import classes_of
from skyshot.datasets.layouts import open_dataset
from skyshot.features.features import Features
from skyshot.imagery.display import Display
from skyshot.methods.head import Examples
from skyshot.model.recipe import Recipe

IMAGES, CLASSES = 50_000, 100


class MadeUp:
    """Noisy features round each class's own centre, drawn when they are asked for."""

    def __init__(self, layout, count=IMAGES):
        self.count = count
        self.centres = {
            name: 0.1 * torch.randn(CLASSES, layout.width_of(name)) for name in ("layers", "embedding")
        }

    def __len__(self):
        return self.count

    def __getitem__(self, rows):
        return Features([{name: torch.normal(each[rows % CLASSES]) for name, each in self.centres.items()}])


def seconds(work):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def main(folder):
    recipe = Recipe()
    extractor, train = (
        recipe.extractor(Display()),
        open_dataset(folder).train.few_shot(17, seed=1).take(range(500)),
    )
    head = recipe.new_head(extractor, train.classes)
    features = extractor([(chip, head.view) for chip in train.chips])
    examples = Examples(features, torch.tensor(train.targets), torch.arange(500))
    print(f"Refit on 500 images in memory: {seconds(lambda: head.fit(examples, seed=1)):.3f} s", flush=True)
    print(f"Cached 16-shot fit, files to model: {seconds(lambda: Classifier(shots=16).fit(folder)):.2f} s")

    head, images = recipe.new_head(extractor, classes_of(map(str, range(CLASSES)))), torch.arange(IMAGES)
    start = time.perf_counter()
    head.fit(Examples(MadeUp(head.space.layouts[0]), images % CLASSES, images), seed=1)
    taken = time.perf_counter() - start
    rows, chances = head.left_out
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    accuracy = (chances.argmax(dim=1) == rows % CLASSES).float().mean()
    print(f"{IMAGES:,} images: {taken:.0f} s, peak {peak / 1e9:.2f} GB, leave-one-out {accuracy:.1%}")


if __name__ == "__main__":
    main(sys.argv[1])
