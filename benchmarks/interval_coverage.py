"""How often the intervals of `skyshot assess` hold the truth, over repeated samples of real maps.

python benchmarks/interval_coverage.py LAND_COVER [REPEATS]

LAND_COVER has a folder for each scene, with scene.*, truth.tif and legend.csv. Each scene is mapped by two
random forests: a poor one from ten pixels a class, and a better one from 3,000 random pixels, which tends to
miss rare classes. Points are drawn as `skyshot sample` draws them, and labelled from the truth.
"""

import logging
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import rasterio
import shapely
from scipy.ndimage import gaussian_filter
from sklearn.ensemble import RandomForestClassifier

import skyshot
from skyshot.assessment.estimators import Estimator, Observations, Z
from skyshot.assessment.sampling import allocate
from skyshot.assessment.strata import Strata
from skyshot.datasets.class_raster import ClassRaster
from skyshot.datasets.placing import to_pixels
from skyshot.datasets.shapes import read_shapes

POINTS = (100, 250, 500)
SQUARES, SQUARE_SIDE = 100, 8


def forest_maps(folder, scratch):
    with rasterio.open(next(folder.glob("scene.*"))) as scene, ClassRaster(folder / "truth.tif") as raster:
        bands, legend = scene.read().astype("float32"), raster.legend
    with rasterio.open(folder / "truth.tif") as file:
        truth, profile = file.read(1), file.profile
    features = np.concatenate([gaussian_filter(bands, (0, sigma, sigma)) for sigma in (0, 2, 8)])
    features, labels, random = features[:, truth > 0].T, truth[truth > 0], np.random.default_rng(1)
    few = np.concatenate([random.choice(np.flatnonzero(labels == code), 10) for code in legend])
    for name, rows in {"poor": few, "better": random.choice(len(labels), 3000)}.items():
        forest = RandomForestClassifier(20, random_state=0).fit(features[rows], labels[rows])
        codes, path = np.zeros_like(truth), scratch / f"{folder.name}-{name}.tif"
        codes[truth > 0] = forest.predict(features)
        with rasterio.open(path, "w", **profile) as out:
            out.write(codes, 1)
            out.update_tags(1, **{f"CLASS_{code}": label for code, label in legend.items()})
        yield name, path, codes.astype(int) - 1, truth.astype(int) - 1


def points(mapped, truth, strata, count, random):
    """Drawing from each stratum's table of true classes is the same as drawing its pixels, and faster."""
    classes = len(strata.labels)
    table = np.bincount((mapped * classes + truth)[truth >= 0], minlength=classes**2).reshape(classes, -1)
    counts = allocate(strata.sizes, strata.pixels, count)
    while True:
        drawn = [random.multivariate_hypergeometric(row, n) for row, n in zip(table, counts, strict=True)]
        cells = np.repeat(np.arange(classes**2), np.ravel(drawn))
        yield Observations(np.arange(count), *np.divmod(cells, classes), np.zeros(count), np.ones(count))


def squares(mapped, truth, strata, random):
    """Random squares of pixels, each cut into a polygon for every true class in it."""
    classes, (rows, columns) = len(strata.labels), np.nonzero(truth >= 0)
    square = rows // SQUARE_SIDE * truth.shape[1] + columns // SQUARE_SIDE
    keys = (square * classes + truth[rows, columns]) * classes + mapped[rows, columns]
    keys, pixels = np.unique(keys, return_counts=True)
    every, square = np.unique(keys // classes**2, return_inverse=True)
    while True:
        chosen = np.zeros(len(every), bool)
        chosen[random.choice(len(every), SQUARES, replace=False)] = True
        own, sizes = keys[chosen[square]], pixels[chosen[square]]
        units = np.unique(own // classes, return_inverse=True)[1]
        yield Observations(units, own % classes, own // classes % classes, sizes, sizes.astype(float))


def plain_margin(estimator, k):
    """The paper's equation 10, with nothing added."""
    weights, found = estimator.weights, estimator.matrix[:, k]
    return Z * np.sqrt((found * (weights - found)).clip(0) @ (1 / np.maximum(estimator.units - 1, 1)))


def coverage(samples, strata, exact, repeats):
    """For each kind of figure, how often each one's interval held the truth, among those that had one."""
    held = defaultdict(lambda: defaultdict(list))
    for _, seen in zip(range(repeats), samples, strict=False):
        estimator = Estimator(seen, strata.sizes, strata.pixels)
        figures = [("overall", 0, estimator.accuracy(), exact.accuracy)]
        for k, each in enumerate(exact.classes.values()):
            area = estimator.area(k)
            figures += [
                ("area", k, area, each.share),
                (
                    "area, plain",
                    k,
                    area._replace(margin=area.margin and plain_margin(estimator, k)),
                    each.share,
                ),
                ("user's", k, estimator.users_accuracy(k), each.users_accuracy),
                ("producer's", k, estimator.producers_accuracy(k), each.producers_accuracy),
            ]
        for kind, k, (value, margin), true in figures:
            if margin is not None:
                held[kind][k].append(abs(value - true / 100) <= margin + 1e-6)
    return {
        kind: [100 * np.mean(hits) for hits in each.values() if len(hits) >= repeats / 10]
        for kind, each in held.items()
    }


def through_files(path, truth, exact, repeats):
    """Whether each area was held, by the two commands' functions and a table filled in between them."""
    table, held = path.with_suffix(".points.csv"), []
    for seed in range(repeats):
        skyshot.sample(path, table, seed=seed, overwrite=True)
        with ClassRaster(truth) as raster:
            parts = to_pixels(read_shapes(table), raster.grid)
            codes = raster.at(*shapely.get_coordinates(parts.shapes[np.argsort(parts.owners)]).T)
            labels = ["", *map(raster.label, codes.tolist())]
        lines = zip(table.read_text().splitlines(), labels, strict=True)
        table.write_text("".join(f"{line}{label}\n" for line, label in lines))
        for label, each in skyshot.assess(path, table).classes.items():
            held.append(abs(each.pixels - exact.classes[label].pixels) <= each.pixels_margin)
    return held


def main(land_cover, repeats, scratch):
    results, random = defaultdict(lambda: defaultdict(list)), np.random.default_rng(0)
    held = []
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    for folder in sorted(path.parent for path in land_cover.glob("*/truth.tif")):
        for name, path, mapped, truth in forest_maps(folder, scratch):
            exact = skyshot.assess(path, folder / "truth.tif")
            print(f"{folder.name}, {name}: {exact.accuracy:.1f}% right", flush=True)
            held += through_files(path, folder / "truth.tif", exact, repeats // 20)
            with ClassRaster(path) as raster:
                strata = Strata.of(raster)
            designs = {f"{count} points": points(mapped, truth, strata, count, random) for count in POINTS}
            designs[f"{SQUARES} squares"] = squares(mapped, truth, strata, random)
            for design, samples in designs.items():
                for kind, shares in coverage(samples, strata, exact, repeats).items():
                    results[design, name][kind] += shares
    kinds = ["area", "area, plain", "overall", "user's", "producer's"]
    print("\nIn 100 samples, the mean over classes and scenes, and the worst\n")
    print("| reference | maps | " + " | ".join(kinds) + " |")
    for (design, name), shares in sorted(results.items()):
        cells = [f"{np.mean(shares[kind]):.1f} ({min(shares[kind]):.0f})" for kind in kinds]
        print(f"| {design} | {name} | " + " | ".join(cells) + " |")
    print(f"\nThrough files, with the defaults: {100 * np.mean(held):.1f} in 100 of {len(held):,} areas.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1000, Path(scratch))
