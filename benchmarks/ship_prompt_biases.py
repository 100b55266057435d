"""Compares ways to scale ShipPrompt's two biases, without a test image or a new class.

The base half of FGSC-23 is cut in two. Each part is fitted at 4 shots in turn, and scored on its other
training images ("seen") and on the other part's training images ("left out").

    python benchmarks/ship_prompt_biases.py DATA/fgsc23
"""

import sys
from dataclasses import replace

import numpy as np

from skyshot.datasets.layouts import open_dataset
from skyshot.model.evaluation import evaluate
from skyshot.model.fitting import fit_model
from skyshot.model.recipe import Recipe

COMMON = {"epochs": 30, "text_bias": 1, "prior_encoder": "timm/vit_small_patch14_dinov2.lvd142m"}
CANDIDATES = {
    "raw, zero start": {"prior_scale": "raw", "zero_start": True},
    "raw, zero start, text bias 0.02": {"prior_scale": "raw", "zero_start": True, "text_bias": 0.02},
    "unit, zero start": {"prior_scale": "unit", "zero_start": True},
}


def main(folder):
    train = open_dataset(folder).train
    base, shots = train.classes[:12], train.few_shot(4, seed=1)
    folds = [(base[0::2], base[1::2]), (base[1::2], base[0::2])]
    recipes = {"zero-shot": Recipe("zero-shot", settings={"glossary": False})}
    for name, settings in CANDIDATES.items():
        recipes[name] = Recipe("ship-prompt", settings=COMMON | settings)
    for name, recipe in recipes.items():
        scores = []
        for fold in folds:
            model = fit_model(shots.among(fold[0]), recipe)
            scores.append(
                [evaluate(replace(model, classes=part), train.among(part)).accuracy() for part in fold]
            )
        seen, left_out = np.mean(scores, axis=0)
        print(
            f"{name}: seen {seen:.1f}, left out {left_out:.1f}, by fold {np.round(scores, 1).tolist()}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1])
