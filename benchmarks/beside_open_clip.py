"""Times skyshot beside open_clip in float32, in one process, from files to labels, with nothing cached.

python benchmarks/beside_open_clip.py DATA [predict] [map] [fit]

To hold the processor to AVX2, set ONEDNN_MAX_CPU_ISA=AVX2 and ATEN_CPU_CAPABILITY=avx2.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import open_clip
import torch
from mosaic import SIDE, write_mosaic
from PIL import Image

from skyshot import Classifier
from skyshot.datasets.layouts import open_dataset
from skyshot.encoders.arithmetic import number_format
from skyshot.encoders.device import best_device, hardware
from skyshot.encoders.precision import PRECISIONS
from skyshot.encoders.weights import OPENAI
from skyshot.imagery.display import Display
from skyshot.model.recipe import Recipe
from skyshot.support.cache import Cache

ROUNDS, IMAGES, FEWER_IMAGES, THEIR_BATCH = 3, 64, 16, 16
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
    for name, speed in {"rsicd": "exact", "eurosat": "fast"}.items():
        data = open_dataset(root / name)
        few = data.train.few_shot(1, seed=1)
        model, rounds = Classifier(speed=speed, settings={"views": 1}).fit(files_of(few), few.targets), []
        for start in range(0, ROUNDS * IMAGES, IMAGES):
            files = files_of(data.test)[start : start + IMAGES]
            rates = [
                count / seconds(model.set_params(precision=asked).predict, files[:count])
                for asked, count in zip(PRECISIONS, (IMAGES, FEWER_IMAGES), strict=True)
            ]
            rounds.append([clip.rate(files[:THEIR_BATCH]), *rates])
        theirs, *ours = map(median, zip(*rounds, strict=True))
        for asked, rate in zip(PRECISIONS, ours, strict=True):
            print(
                f"predict {name}, {speed}, {asked}: {rate:.1f}/s, open_clip {theirs:.1f}/s, "
                f"{rate / theirs:.2f} times"
            )


def time_map(root, clip, folder):
    test = open_dataset(root / "eurosat").test.few_shot(MOSAIC_CHIPS, seed=2)
    test = test.take(np.random.default_rng(2).permutation(len(test.chips)))
    scene = write_mosaic(folder / "mosaic.tif", test, columns=MOSAIC_CHIPS)
    model = Classifier(shots=1, settings={"views": 1}).fit(root / "eurosat")
    rate = clip.rate(files_of(test)[:THEIR_BATCH])
    for stride in (SIDE, SIDE // 2):
        ours = seconds(model.map, scene, folder / "map.tif", stride=stride, overwrite=True)
        windows = ((MOSAIC_CHIPS - 1) * SIDE // stride + 1) ** 2
        theirs = windows / rate
        print(f"map, {windows} windows: {ours:.1f} s, open_clip {theirs:.0f} s, {theirs / ours:.1f} times")


def time_fit(root, clip, folder):
    Cache().clear()
    ours = seconds(Classifier(shots=16).fit, root / "eurosat")
    shots, recipe = open_dataset(root / "eurosat").train.few_shot(4, seed=1), Recipe("clip-lora")
    extractor = recipe.extractor(Display())
    lora = recipe.new_head(extractor, shots.classes).train()
    loss, optimiser, rows = lora.loss(), lora.optimiser(), slice(lora.settings.batch_size)
    pixels = extractor([(chip, lora.view) for chip in shots.chips[rows]]).to(lora.device)

    def step():
        optimiser.zero_grad()
        loss(lora.adapt(pixels), torch.tensor(shots.targets[rows], device=lora.device)).backward()
        optimiser.step()

    theirs = LORA_STEPS * min(seconds(step) for _ in range(LORA_TIMED))
    print(f"16-shot fit: {ours:.1f} s, clip-lora {theirs / 3600:.1f} h, {theirs / ours:.0f} times")


def main(root, *chosen):
    parts, clip = {"predict": time_predict, "map": time_map, "fit": time_fit}, OpenClip()
    print(f"{hardware()}; auto is {number_format(best_device())}")
    clip.rate(files_of(open_dataset(Path(root, "eurosat")).train)[:2])  # Its first pass is slower.
    with tempfile.TemporaryDirectory() as os.environ["SKYSHOT_CACHE"]:
        for name in chosen or parts:
            parts[name](Path(root), clip, Path(os.environ["SKYSHOT_CACHE"]))
            sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
