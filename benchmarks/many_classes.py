"""Peak memory of one training step and one prediction with 1,000 classes, on the real backbone.

python benchmarks/many_classes.py frogdognet
"""

import resource
import sys
from itertools import product

import numpy as np
import torch

from skyshot.datasets.classes import classes_of
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.model.chip_model import ChipModel
from skyshot.model.recipe import Recipe

WORDS = (
    "old new large small dry wet burnt flooded snowy rural",
    "wheat rice solar oil gravel pine salt coal fish cattle",
    "field farm plant yard pit depot terrace pond station road",
)


def main(name):
    classes = classes_of(" ".join(words) for words in product(*map(str.split, WORDS)))
    recipe = Recipe(name)
    extractor = recipe.extractor(Display())
    model = ChipModel(
        recipe=recipe, extractor=extractor, head=recipe.new_head(extractor, classes), classes=classes
    )
    chips = [Chip(pixels) for pixels in np.random.default_rng(0).integers(0, 256, (4, 224, 224, 3), np.uint8)]
    model.head.loss()(model.features(chips), torch.arange(4)).backward()
    model.head.optimiser().step()
    model.probabilities(chips)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{name}, {len(classes)} classes: peak {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main(sys.argv[1])
