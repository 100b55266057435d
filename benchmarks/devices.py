"""Checks every method on this machine's GPU against its CPU, and times the image tower on both.

The weights are random, so nothing is downloaded. It exits with 1 if a method's answers differ.

    python benchmarks/devices.py
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from skyshot import Classifier
from skyshot.encoders.device import best_device, hardware
from skyshot.methods import METHODS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from miniature import COLOURS, chip, make_backbone

VIT_B_16 = {"image_size": 224, "layers": 12, "width": 768, "patch_size": 16}
# A GPU works in half precision.
TOLERANCE = 0.05


def probabilities(device, model_file, images):
    os.environ["SKYSHOT_DEVICE"] = device
    return Classifier.load(model_file).predict_proba(images)


def check_methods(folder, device):
    """Each is fitted on the device, and its model file is then run on both."""
    backbone, failed = make_backbone(folder / "mini", taught=True), False
    train, test = ([chip(label, seed) for label in COLOURS for seed in seeds] for seeds in (range(4), (8, 9)))
    quick = {"epochs": 3, "views": 2, "prior_encoder": backbone}
    for name, head in METHODS.items():
        os.environ["SKYSHOT_DEVICE"] = device
        settings = {key: value for key, value in quick.items() if key in head.settings_class.model_fields}
        model = Classifier(name, backbone=backbone, settings=settings)
        model.fit(train, np.repeat(list(COLOURS), 4), test if head.needs_unlabelled else ()).save(
            folder / "m"
        )
        gap = np.abs(
            np.subtract(*(probabilities(each, folder / "m", test) for each in (device, "cpu")))
        ).max()
        print(f"{name}: probabilities differ by at most {gap:.4f}", flush=True)
        failed |= not gap < TOLERANCE
    return failed


def time_tower(folder, device):
    backbone, draw = make_backbone(folder / "base", VIT_B_16), np.random.default_rng(0)
    for each, count in {device: 4096, "cpu": 64}.items():
        os.environ["SKYSHOT_DEVICE"] = each
        model = Classifier(backbone=backbone).with_classes(COLOURS)
        warm, timed = (list(draw.integers(0, 256, (n, 224, 224, 3), np.uint8)) for n in (count // 4, count))
        model.predict(warm)
        start = time.perf_counter()
        model.predict(timed)
        print(f"ViT-B/16 on {hardware()}: {count / (time.perf_counter() - start):.0f} images a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SKYSHOT_CACHE"] = scratch
        best = best_device().type
        differ = check_methods(Path(scratch), best)
        time_tower(Path(scratch), best)
    sys.exit(differ)
