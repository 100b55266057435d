"""What reduced precision costs: accuracy in each number format, and the share of float32's labels it keeps.

python benchmarks/reduced_precision.py DATA bfloat16|int8 [METHOD | best | pixels]...

The format is used whichever this processor would choose. Both fits get the same shots.
"""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio

from skyshot import Classifier
from skyshot.datasets.layouts import open_dataset
from skyshot.encoders import arithmetic
from skyshot.methods.ship_prompt import ShipPrompt

# The shots and the test images of each class.
SAMPLES = {"eurosat": (16, 40), "rsicd": (4, 12), "fgsc23": (8, 16)}
SCENES = ("korea", "north-carolina", "zurich")
SETTINGS = {"zero-shot": {}, "layer-probe": {"views": 1}}
SHORT_TRAINING = {"views": 1, "epochs": 5}
OWN_SAMPLES = {"frogdognet": ["rsicd"], "ship-prompt": ["fgsc23"]}


def compare(name, fit, predict, truth):
    exact = predict(model := fit("float32"))
    moved, reduced = predict(model.set_params(precision="auto")), predict(fit("auto"))
    print(
        f"{name}: {len(truth)} labels; accuracy {np.mean(exact == truth):.2%} in float32 and "
        f"{np.mean(reduced == truth):.2%} reduced; kept {np.mean(exact == reduced):.2%}, "
        f"and {np.mean(exact == moved):.2%} with float32's fit",
        flush=True,
    )


def files_and_labels(data):
    return [chip.source for chip in data.chips], np.array([data.classes[at].label for at in data.targets])


def compare_chips(folder, method):
    data, (shots, tested) = open_dataset(folder), SAMPLES[folder.name]
    train = data.train.few_shot(shots, seed=1)
    files, truth = files_and_labels(data.test.few_shot(tested, seed=1))

    def fit(precision):
        speed = "fast" if folder.name == "eurosat" else "exact"
        if method == "best":
            model = Classifier(backbone="best", settings=SETTINGS["layer-probe"], precision=precision)
        else:
            settings = SETTINGS.get(method, SHORT_TRAINING)
            classes = train.classes if method == "ship-prompt" else None  # It needs the ships' names.
            model = Classifier(method, classes=classes, settings=settings, speed=speed, precision=precision)
        return (
            model.with_classes(train.classes)
            if method == "zero-shot"
            else model.fit(*files_and_labels(train))
        )

    compare(f"{folder.name}, {method}", fit, lambda model: model.predict(files), truth)


def compare_pixels(folder):
    scene = folder / "scene.tif"
    with rasterio.open(folder / "truth.tif") as file, (folder / "legend.csv").open() as legend:
        truth, codes = file.read(1), {row["label"]: int(row["code"]) for row in csv.DictReader(legend)}

    def predict(model):
        with tempfile.TemporaryDirectory() as scratch:
            model.map(scene, Path(scratch, "map.tif"))
            with rasterio.open(Path(scratch, "map.tif")) as file:
                return np.array([0, *map(codes.get, model.classes_)])[file.read(1)][truth > 0]

    compare(
        folder.name,
        lambda precision: Classifier(precision=precision).fit_scene(scene, folder / "points-1.csv"),
        predict,
        truth[truth > 0],
    )


def main(root, number_format, *methods):
    arithmetic._quickest_on_cpu = lambda: number_format
    ShipPrompt.needs_float32 = False  # This is what decided it.
    for method in methods or SETTINGS:
        for name in SCENES if method == "pixels" else OWN_SAMPLES.get(method, SAMPLES):
            if method == "pixels":
                compare_pixels(Path(root, "land-cover", name))
            else:
                compare_chips(Path(root, name), method)


if __name__ == "__main__":
    main(*sys.argv[1:])
