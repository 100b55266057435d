"""Times a first and a second pixel map beside a random forest on ilastik's kind of filters, in one process.

The scene is a mosaic of a real one in its eight orientations, so that no window repeats. Both fit on the
same points and writes a GeoTIFF. The second map is of a model with one more label.

    python benchmarks/beside_forest.py DATA/land-cover/dubai-2 [TILES_A_SIDE] [METRES]
"""

import csv
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

from skyshot import Classifier


def write(path, bands, metres):
    grid = "EPSG:32633", Affine(metres, 0, 500_000, 0, -metres, 5_000_000)
    with rasterio.open(
        path,
        "w",
        "GTiff",
        *bands.shape[:0:-1],
        len(bands),
        *grid,
        bands.dtype,
        compress="deflate",
        tiled=True,
    ) as out:
        out.write(bands)


def forest_map(folder, points, metres):
    with rasterio.open(folder / "scene.tif") as file:
        pixels = np.moveaxis(file.read(), 0, 2)
    features = multiscale_basic_features(pixels, sigma_min=1, sigma_max=16, channel_axis=-1)
    columns, rows, labels = zip(*points, strict=True)
    forest = RandomForestClassifier(100, n_jobs=-1, random_state=0)
    forest.fit(
        features[np.array(rows, int), np.array(columns, int)], np.unique(labels, return_inverse=True)[1]
    )
    codes = np.concatenate(
        [forest.predict(part.reshape(-1, part.shape[2])) for part in np.array_split(features, 16)]
    )
    write(folder / "forest.tif", codes.reshape(1, *pixels.shape[:2]).astype(np.uint8), metres)


def skyshot_map(folder, points, metres):
    rows = [(500_000 + metres * x, 5_000_000 - metres * y, label) for x, y, label in points]
    with (folder / "points.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("x", "y", "label"), *rows])
    start = time.perf_counter()
    model = Classifier().fit_scene(folder / "scene.tif", folder / "points.csv", crs="EPSG:32633")
    fitted = time.perf_counter()
    model.map(folder / "scene.tif", folder / "map.tif", overwrite=True)
    return fitted - start, time.perf_counter() - fitted


def main(folder, source, side="3", metres="1"):
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    side, metres = int(side), float(metres)
    with rasterio.open(next(Path(source).glob("scene.*"))) as file:
        tile = file.read()
    turned = [np.rot90(each, turns, (1, 2)) for each in (tile, tile[:, ::-1]) for turns in range(4)]
    bands = np.block([[turned[(row * side + column) % 8] for column in range(side)] for row in range(side)])
    write(folder / "scene.tif", bands, metres)
    _, *rows = csv.reader(Path(source, "points-1.csv").read_text().splitlines())
    points, megapixels = [(float(x), float(y), label) for x, y, label in rows], bands[0].size / 1e6

    start = time.perf_counter()
    forest_map(folder, points, metres)
    forest = time.perf_counter() - start
    print(f"{megapixels:.1f} megapixels of {metres:g} m. The forest: {forest:.1f} s")
    for title, own in ("First", points[1:]), ("Second", points):
        fit, mapping = skyshot_map(folder, own, metres)
        ratio = forest / (fit + mapping)
        print(f"{title} map: fit {fit:.1f} s, map {mapping:.1f} s, {ratio:.1f} times the forest")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SKYSHOT_CACHE"] = scratch
        main(Path(scratch), *sys.argv[1:])
