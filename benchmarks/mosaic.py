"""Maps a mosaic of EuroSAT test chips, whose truth is known.

Measures agreement with `predict`, and the accuracy of a 16-bit copy.

    python benchmarks/mosaic.py DATA/eurosat
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio import warp

from skyshot import Classifier
from skyshot.datasets.layouts import open_dataset
from skyshot.imagery.display import Display

CRS, TRANSFORM, SIDE, COLUMNS = "EPSG:32633", Affine(10, 0, 500_000, 0, -10, 5_000_000), 64, 20


def write_mosaic(path, data, deep=False, columns=COLUMNS, margin=0):
    """`margin` pixels are cut from the top and the left."""
    chips = np.stack([chip.picture(Display()) for chip in data.chips]).reshape(-1, columns, SIDE, SIDE, 3)
    bands = chips.transpose(4, 0, 2, 1, 3).reshape(3, -1, columns * SIDE)[:, margin:, margin:]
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


def main(source, folder):
    dataset = open_dataset(source)
    train, test = dataset.train.few_shot(4, seed=1), dataset.test.few_shot(20, seed=1)
    test = test.take(np.random.default_rng(1).permutation(len(test.chips)))
    points = write_points(folder / "points.csv", train)
    for deep in (False, True):
        model = Classifier(speed="exact").fit_scene(
            write_mosaic(folder / "train.tif", train, deep), points, tile=SIDE
        )
        model.map(write_mosaic(folder / "test.tif", test, deep), folder / "map.tif", overwrite=True)
        with rasterio.open(folder / "map.tif") as file:
            cells = model.classes_[file.read(1)[::SIDE, ::SIDE].ravel() - 1]
        right = cells == [test.classes[target].label for target in test.targets]
        print(f"{16 if deep else 8}-bit: accuracy {100 * right.mean():.1f}%", flush=True)
        if not deep:
            same = cells == model.predict([chip.source for chip in test.chips])
            print(f"The map agrees with predict in {same.sum()} of {len(same)} cells", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
