"""Times FrogDogNet's training step alone, and beside one other busy process.

python benchmarks/shared_cores.py
"""

import subprocess
import sys
import time
from statistics import median

import skyshot  # noqa: F401  It sets how threads wait, which must come before torch is imported.

# isort: split
import torch

from skyshot.datasets.classes import base_half, parse_classes
from skyshot.features.features import Features
from skyshot.imagery.display import Display
from skyshot.model.recipe import Recipe

STEPS, BATCH = 7, 4


def main():
    recipe = Recipe("frogdognet")
    head = recipe.new_head(recipe.extractor(Display()), base_half(parse_classes("patternnet"))).train()
    loss, optimiser = head.loss(), head.optimiser()
    features = Features([{"embedding": torch.randn(BATCH, head.space.width)}]).to(head.device)

    def step():
        start = time.perf_counter()
        optimiser.zero_grad()
        loss(features, torch.arange(BATCH, device=head.device)).backward()
        optimiser.step()
        return time.perf_counter() - start

    alone = median(step() for _ in range(STEPS))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            shared = median(step() for _ in range(STEPS))
        finally:
            busy.kill()
    print(f"A step: {alone:.3f} s alone, {shared:.3f} s beside a busy process, {shared / alone:.1f} times")


if __name__ == "__main__":
    main()
