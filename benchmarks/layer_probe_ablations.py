"""The experiments behind layer-probe's design. No test image is read.

Shots are drawn from each data set's training images, and its other training images are scored. The 1-shot
figure is the mean of the four tasks that the 4-shot draw holds.

    python benchmarks/layer_probe_ablations.py DATA
"""

import sys
from pathlib import Path

import numpy as np

from skyshot.datasets.layouts import open_dataset
from skyshot.model.evaluation import evaluate
from skyshot.model.fitting import fit_model
from skyshot.model.recipe import Recipe

CHANGES = {
    "The defaults": {},
    "Last embedding only": {"skip": 1},
    "All 12 blocks": {"skip": 0},
    "Blocks 7 to 12": {"skip": 0.5},
    "One view": {"views": 1},
    "No class names": {"name_weight": 0},
    "No glossary": {"glossary": False},
    "λ = 1": {"penalty": 1},
}


def main(folder):
    tasks = []
    for name in ("eurosat", "rsicd", "fgsc23"):
        train = open_dataset(Path(folder, name)).train
        four = train.few_shot(4, seed=1)
        ones = [four.take(range(first, len(four.chips), 4)) for first in range(4)]
        tasks += [(train, ones), (train, [four]), (train, [train.few_shot(16, seed=1)])]
    for title, settings in CHANGES.items():
        recipe = Recipe("layer-probe", settings=settings)
        figures = [
            np.mean([evaluate(fit_model(shots, recipe), train).accuracy() for shots in draws])
            for train, draws in tasks
        ]
        print(f"| {title} |", *(f"{figure:.1f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
