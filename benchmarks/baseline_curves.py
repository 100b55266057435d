"""A baseline's accuracy as it trains, at 8 shots of EuroSAT, on 200 of the other training images.

python benchmarks/baseline_curves.py DATA/eurosat METHOD [KEY=VALUE]...
"""

import sys
import time
from dataclasses import replace

import numpy as np
from torch.optim.optimizer import register_optimizer_step_post_hook

from skyshot.datasets.layouts import open_dataset
from skyshot.imagery.display import Display
from skyshot.model.chip_model import ChipModel
from skyshot.model.fitting import examples_for
from skyshot.model.recipe import Recipe

SHOTS, SCORED_A_CLASS, POINTS = 8, 20, 5


def main(folder, method, *settings):
    train = open_dataset(folder).train
    shots = train.few_shot(SHOTS, seed=1)
    others = train.take([row for row, chip in enumerate(train.chips) if chip not in shots.chips])
    others = others.few_shot(SCORED_A_CLASS, seed=1)
    recipe = Recipe(method, settings=dict(pair.split("=") for pair in settings))
    extractor = recipe.extractor(Display())
    head, start = recipe.new_head(extractor, shots.classes), time.perf_counter()
    own = head.settings.for_data(shots.targets)
    total, taken = own.epochs * own.steps(len(shots.chips)), 0

    def report():
        head.eval()
        model = ChipModel(recipe=recipe, extractor=extractor, head=head, classes=shots.classes)
        right = model.score(model.features(others.chips)).argmax(axis=1) == others.targets
        print(f"step {taken}: {100 * np.mean(right):.1f}, {time.perf_counter() - start:.0f} s", flush=True)
        head.train()

    def after_step(*_):
        nonlocal taken
        taken += 1
        if taken * POINTS % total < POINTS:
            report()

    report()
    register_optimizer_step_post_hook(after_step)
    head.fit(replace(examples_for(head, extractor, shots, seed=1), key=None), seed=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
