"""Times skyshot beside open_clip in float32, in one process, from files to labels, with nothing cached.

python benchmarks/beside_open_clip.py DATA [predict] [map] [fit]
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import open_clip
import rasterio
import torch
from mosaic import SIDE, write_mosaic
from PIL import Image

from skyshot import Classifier
from skyshot.datasets.layouts import open_dataset
from skyshot.encoders.device import best_device, hardware
from skyshot.encoders.weights import OPENAI
from skyshot.model.recipe import Recipe
from skyshot.support.cache import Cache

ROUNDS, IMAGES, THEIR_BATCH = 3, 64, 16
MOSAIC_CHIPS = 10
LORA_STEPS, LORA_TIMED = 8000, 2


def seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


class OpenClip:
    def __init__(self):
        self.model, _, self.preprocess = open_clip.create_model_and_transforms(
            f"hf-hub:{OPENAI['ViT-B/16']}", device=best_device()
        )
        self.text = torch.randn(512, 30, device=best_device())  # Only its shape matters to the time.
        self.model.eval()

    @torch.inference_mode()
    def rate(self, files):
        def label(batch):
            pixels = torch.stack([self.preprocess(Image.open(file)) for file in batch]).to(best_device())
            return (self.model.encode_image(pixels) @ self.text).argmax(dim=1).tolist()

        batches = [files[at : at + THEIR_BATCH] for at in range(0, len(files), THEIR_BATCH)]
        return len(files) / sum(seconds(label, batch) for batch in batches)


def files_of(data):
    return [chip.source for chip in data.chips]


def time_predict(root, clip, folder):
    for name, speeds in {"rsicd": ("exact", "fast"), "eurosat": ("fast",)}.items():
        data = open_dataset(root / name)
        few = data.train.few_shot(1, seed=1)
        models = {
            speed: Classifier(speed=speed, settings={"views": 1}).fit(files_of(few), few.targets)
            for speed in speeds
        }
        rounds = []
        for start in range(0, ROUNDS * IMAGES, IMAGES):
            files = files_of(data.test)[start : start + IMAGES]
            ours = [IMAGES / seconds(model.predict, files) for model in models.values()]
            rounds.append([clip.rate(files[: 2 * THEIR_BATCH]), *ours])
        theirs, *ours = map(median, zip(*rounds, strict=True))
        for speed, rate in zip(speeds, ours, strict=True):
            print(
                f"predict {name}, {speed}: {rate:.1f}/s, open_clip {theirs:.1f}/s, {rate / theirs:.2f} times"
            )


def time_map(root, clip, folder):
    data = open_dataset(root / "eurosat")
    test = data.test.few_shot(MOSAIC_CHIPS, seed=2)
    test = test.take(np.random.default_rng(2).permutation(len(test.chips)))
    truth = np.kron(np.reshape(test.targets, (-1, MOSAIC_CHIPS)), np.ones((SIDE, SIDE), int))
    models = {speed: Classifier(shots=4, speed=speed).fit(root / "eurosat") for speed in ("fast", "exact")}
    labels, quarter = np.array([each.label for each in test.classes]), SIDE // 4
    # A margin of a quarter tile puts every window that a fast map classifies across a border of the chips.
    for speed, stride, margin in [
        ("fast", SIDE, 0),
        ("fast", quarter, 0),
        ("fast", quarter, quarter),
        ("exact", quarter, 0),
    ]:
        scene = write_mosaic(folder / "mosaic.tif", test, columns=MOSAIC_CHIPS, margin=margin)
        before = clip.rate(files_of(test)[:THEIR_BATCH])
        ours = seconds(models[speed].map, scene, folder / "map.tif", stride=stride, overwrite=True)
        windows = ((len(truth) - margin - SIDE) // stride + 1) ** 2
        theirs = windows / ((before + clip.rate(files_of(test)[:THEIR_BATCH])) / 2)
        with rasterio.open(folder / "map.tif") as file:
            painted = models[speed].classes_[file.read(1) - 1][quarter - margin :, quarter - margin :]
        right = 100 * (painted == labels[truth][quarter:, quarter:]).mean()
        print(
            f"map, {speed}, stride {stride}, margin {margin}: {ours:.1f} s, open_clip on {windows} windows "
            f"{theirs:.0f} s, {theirs / ours:.1f} times; {right:.1f}% of pixels right"
        )


def time_fit(root, clip, folder):
    Cache().clear()
    model = Classifier(shots=16)
    ours = seconds(model.fit, root / "eurosat")
    shots = open_dataset(root / "eurosat").train.few_shot(16, seed=1)
    lora = Recipe("clip-lora").build(shots.classes).train()
    loss, optimiser, features = lora.loss(), lora.optimiser(), lora.batches(shots, 1, 1)(0)

    def step():
        rows = torch.randperm(len(shots.chips))[: lora.settings.batch_size]
        optimiser.zero_grad()
        loss(features(rows), torch.tensor(shots.targets)[rows].to(best_device())).backward()
        optimiser.step()

    theirs = LORA_STEPS * min(seconds(step) for _ in range(LORA_TIMED))
    accuracy = model.evaluate(root / "eurosat")["accuracy"]
    print(f"fit: {ours:.1f} s to {accuracy:.1f}%, clip-lora {theirs / 3600:.1f} h, {theirs / ours:.0f} times")


def main(root, *chosen):
    parts, clip = {"predict": time_predict, "map": time_map, "fit": time_fit}, OpenClip()
    print(hardware())
    clip.rate(files_of(open_dataset(Path(root, "eurosat")).train)[:2])  # Its first pass is slower.
    with tempfile.TemporaryDirectory() as os.environ["SKYSHOT_CACHE"]:
        for name in chosen or parts:
            parts[name](Path(root), clip, Path(os.environ["SKYSHOT_CACHE"]))
            sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
