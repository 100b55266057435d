"""The accuracy of pixel maps on scenes whose every pixel has a true class.

Each scene's folder holds scene.*, truth.tif, legend.csv and points-1.csv to points-3.csv. Settings were
chosen on draw 1 and on further random draws, and never on draws 2 and 3.

    python benchmarks/land_cover.py DATA/land-cover [PICTURE.png]
"""

import csv
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from matplotlib.figure import Figure

from skyshot import Classifier


def codes_of(model, scene, labels):
    """The map in the truth's codes, and its confidence."""
    result = model.map(scene)
    lookup = np.array([0, *(labels.index(each) + 1 for each in model.names_)])
    return lookup[result.classes.values], result.confidence.values / 100


def measure(codes, confidence, truth):
    """Accuracy, each class's IoU, and the calibration error, in percent."""
    known = truth > 0
    codes, confidence, truth = codes[known], confidence[known], truth[known]
    both = [
        ((codes == c) & (truth == c)).sum() / ((codes == c) | (truth == c)).sum() for c in np.unique(truth)
    ]
    gaps = np.bincount((confidence * 14.99).astype(int), confidence - (codes == truth))
    return 100 * (codes == truth).mean(), 100 * np.array(both), 100 * abs(gaps).sum() / len(truth)


def run(folder, scratch):
    scene = next(folder.glob("scene.*"))
    labels = [row["label"] for row in csv.DictReader((folder / "legend.csv").read_text().splitlines())]
    with rasterio.open(folder / "truth.tif") as file:
        truth = file.read(1)
    models = [Classifier().fit_scene(scene, folder / f"points-{draw}.csv") for draw in (1, 2, 3)]
    maps = [codes_of(model, scene, labels) for model in (*models, Classifier().with_classes(labels))]
    *draws, names = (measure(*each, truth) for each in maps)

    beside, lines = [], (folder / "points-1.csv").read_text().splitlines()
    for at, label in enumerate(labels):
        (scratch / "p.csv").write_text("\n".join(line for line in lines if not line.endswith(f",{label}")))
        model = Classifier().fit_scene(scene, scratch / "p.csv")
        ious = measure(*codes_of(model.add_classes([label]), scene, labels), truth)[1]
        sure = 100 * (codes_of(model, scene, labels)[1] > 0.8)
        unlisted, listed = sure[truth == at + 1].mean(), sure[(truth > 0) & (truth != at + 1)].mean()
        beside.append((ious[at], np.delete(ious, at).mean(), unlisted, listed))
    figures = [figure for accuracy, ious, _ in (*draws, names) for figure in (accuracy, ious.mean())]
    return [*figures, *np.mean(beside, axis=0), np.mean([each[2] for each in draws])], (
        truth,
        maps[0][0],
        maps[3][0],
    )


def show(title, row):
    mean = np.mean(row[0:6:2]), np.mean(row[1:6:2])
    pairs = [*zip(row[0:6:2], row[1:6:2], strict=True), mean, row[6:8], row[8:10], row[10:12]]
    print(f"| {title} |", *(f"{a:.1f} / {b:.1f} |" for a, b in pairs), f"{row[12]:.1f} |", flush=True)


def main(data, picture=None):
    logging.getLogger("skyshot").setLevel(logging.ERROR)
    folders, rows, figure = sorted(Path(data).iterdir()), [], Figure((18, 12), layout="constrained")
    panels = figure.subplots(4, 6).reshape(-1, 3)
    headings = (
        "Scene, Draw 1, Draw 2, Draw 3, Mean, Names alone, Named / seen, Unlisted / listed, Calibration"
    )
    print(f"| {headings.replace(',', ' |')} |")
    for folder, own in zip(folders, panels, strict=False):
        with tempfile.TemporaryDirectory() as scratch:
            row, maps = run(folder, Path(scratch))
        show(folder.name, row)
        rows.append(row)
        for axes, codes, title in zip(own, maps, (folder.name, "draw 1", "names alone"), strict=True):
            axes.imshow(codes, "tab10", vmin=0, vmax=10, interpolation="nearest")
            axes.set(title=title, xticks=[], yticks=[])
    show("Mean", np.mean(rows, axis=0))
    if picture:
        figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
