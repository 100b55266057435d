"""The processor time of the layer probe's fit on 2,000 and on 20,000 made-up images, encoding apart.

python benchmarks/fit_growth.py [BACKBONE]
"""

import sys
import time

import torch
from layer_probe_scale import CLASSES, MadeUp

from skyshot.datasets.classes import classes_of
from skyshot.imagery.display import Display
from skyshot.methods.head import Examples
from skyshot.model.recipe import Recipe


def main(backbone=Recipe.backbone):
    recipe = Recipe(backbone=backbone)
    head = recipe.new_head(recipe.extractor(Display()), classes_of(map(str, range(CLASSES))))
    for count in (2_000, 20_000):
        images, start = torch.arange(count), time.process_time()
        head.fit(Examples(MadeUp(head.space.layouts[0], count), images % CLASSES, images), seed=1)
        rows, chances = head.left_out
        accuracy = (chances.argmax(dim=1) == rows % CLASSES).float().mean()
        print(
            f"{count:,} images: {time.process_time() - start:.2f} s, leave-one-out {accuracy:.1%}", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
