"""Where FrogDogNet's accuracy on RSICD's new classes goes: its starting prompts, then short trainings.

The new half's training images are scored, which no fit here sees.

    python benchmarks/frogdognet_new_half.py DATA/rsicd
"""

import sys
from dataclasses import replace

from skyshot.datasets.layouts import open_dataset
from skyshot.model.evaluation import evaluate
from skyshot.model.fitting import fit_model
from skyshot.model.recipe import Recipe

RECIPES = {
    "Its starting prompt": Recipe("zero-shot", settings={"template": "a photo of a {}."}),
    "3 epochs": Recipe("frogdognet", settings={"epochs": 3}),
    "3 epochs, Λ = 8": Recipe("frogdognet", settings={"epochs": 3, "alignment": 8}),
}


def main(folder):
    train = open_dataset(folder).train
    base, new = train.classes[:15], train.classes[15:]
    for title, recipe in RECIPES.items():
        model = fit_model(train.few_shot(16, seed=1).among(base), recipe)
        summary = evaluate(replace(model, classes=new), train.among(new)).summary()
        lost = [label for label, accuracy in summary["per_class"].items() if accuracy < 25]
        print(f"{title}: {summary['accuracy']:.1f}%; under 25%: {', '.join(lost)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
