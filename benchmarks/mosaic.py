"""Maps a mosaic of EuroSAT test chips, whose truth is known, through the command line and the API.

Measures agreement with `predict`, the accuracy of a 16-bit copy, and speed beside the bare encoder.

    python benchmarks/mosaic.py DATA/eurosat
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import open_clip
import rasterio
import torch
from affine import Affine
from rasterio import warp

from skyshot import Classifier
from skyshot.datasets.layouts import open_dataset
from skyshot.encoders.backbone import open_backbone
from skyshot.encoders.device import side_by_side
from skyshot.encoders.weights import OPENAI

CRS, TRANSFORM, SIDE, COLUMNS = "EPSG:32633", Affine(10, 0, 500_000, 0, -10, 5_000_000), 64, 20


def write_mosaic(path, data, deep):
    chips = np.stack([chip.image() for chip in data.chips]).reshape(-1, COLUMNS, SIDE, SIDE, 3)
    bands = chips.transpose(4, 0, 2, 1, 3).reshape(3, -1, COLUMNS * SIDE)
    # As Sentinel-2 has stored reflectance since 2022.
    bands = (bands * (2750 / 255) + 1000).round().astype(np.uint16) if deep else bands
    with rasterio.open(path, "w", "GTiff", *bands.shape[:0:-1], 3, CRS, TRANSFORM, bands.dtype) as out:
        out.write(bands)
    return path


def write_points(path, data):
    rows, columns = np.divmod(np.arange(len(data.chips)), COLUMNS)
    places = warp.transform(CRS, "EPSG:4326", *(TRANSFORM @ ((columns + 0.5) * SIDE, (rows + 0.5) * SIDE)))
    lines = [f"{x},{y},{data.classes[t].label}" for x, y, t in zip(*places, data.targets, strict=True)]
    path.write_text("\n".join(["lon,lat,label", *lines]))
    return path


def bare_encoders():
    """Functions that give tiles a second, on pixels that are ready in memory."""
    backbone, clip = open_backbone("ViT-B/16"), open_clip.create_model(f"hf-hub:{OPENAI['ViT-B/16']}").eval()
    batches = np.random.default_rng(0).integers(0, 256, (10, 4, 224, 224, 3), np.uint8)

    def rate(work):
        start = time.perf_counter()
        with torch.no_grad():
            list(work)
        return 40 / (time.perf_counter() - start)

    return lambda: (
        rate(side_by_side(backbone.encode, batches, backbone.device)),
        rate(clip.encode_image(torch.randn(8, 3, 224, 224)) for _ in range(5)),
    )


def main(source, folder):
    dataset = open_dataset(source)
    train, test = dataset.train.few_shot(4, seed=1), dataset.test.few_shot(20, seed=1)
    test = test.take(np.random.default_rng(1).permutation(len(test.chips)))
    points, bare = write_points(folder / "points.csv", train), bare_encoders()
    for deep in (False, True):
        model = Classifier().fit_scene(write_mosaic(folder / "train.tif", train, deep), points)
        scene = write_mosaic(folder / "test.tif", test, deep)
        before = deep and bare()
        start = time.perf_counter()
        model.map(scene, folder / "map.tif", overwrite=True)
        rate = len(test.chips) / (time.perf_counter() - start)
        with rasterio.open(folder / "map.tif") as file:
            cells = model.classes_[file.read(1)[::SIDE, ::SIDE].ravel() - 1]
        right = cells == [test.classes[target].label for target in test.targets]
        print(
            f"{16 if deep else 8}-bit: accuracy {100 * right.mean():.1f}%, {rate:.2f} tiles a second",
            flush=True,
        )
        if deep:
            own, theirs = np.mean([before, bare()], axis=0)
            print(f"Bare encoder {own:.2f}, of which map keeps {rate / own:.0%}; open_clip {theirs:.2f}")
        else:
            same = cells == model.predict([chip.source for chip in test.chips])
            print(f"The map agrees with predict in {same.sum()} of {len(same)} cells", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
