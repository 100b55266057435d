"""How well `find` ranks, as mean average precision, and how long a query takes.

python benchmarks/retrieval.py chips DATA train|test
python benchmarks/retrieval.py scenes FOLDER...     # each with scene.*, truth.tif, legend.csv, points-1.csv
python benchmarks/retrieval.py speed
"""

import csv
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
import shapely
import torch
from PIL import Image
from sklearn.metrics import average_precision_score

from skyshot import Index
from skyshot.datasets.layouts import open_dataset
from skyshot.datasets.shapes import read_shapes

EXAMPLES_A_CLASS, RARE = 10, 3
STORED = 100_000


def report(precisions):
    for name, each in precisions.items():
        print(f"{name}: {100 * np.mean(each):.1f} over {len(each)} queries")


def chips(folder, part):
    """An example is one of the images, and is left out of its own ranking."""
    data = getattr(open_dataset(folder), part)
    ranker = Index([chip.source for chip in data.chips])._collection.ranker
    targets, found = torch.tensor(data.targets), defaultdict(list)

    def judge(name, among, target, texts=(), like=(), unlike=()):
        fewer = replace(ranker, appearance=ranker.appearance[among], meaning=ranker.meaning[among])
        scores = fewer.scores(texts, *(ranker.appearance[list(each)].float() for each in (like, unlike)))
        found[name].append(average_precision_score(targets[among] == target, scores))

    everything = torch.arange(len(targets))
    for target, rows in data.rows_by_class().items():
        name, relevant = data.classes[target].name, targets == target
        cosines = ranker.meaning.float() @ ranker.phrases._encode([name])[0]
        found["phrase, plain cosine"].append(average_precision_score(relevant, cosines))
        judge("phrase", everything, target, [name])
        for row in rows[:EXAMPLES_A_CLASS]:
            others = everything[everything != row]
            cosines = ranker.meaning[others].float() @ ranker.meaning[row].float()
            found["one example, plain cosine"].append(average_precision_score(relevant[others], cosines))
            judge("one example", others, target, like=[row])
        rest = everything[~torch.isin(everything, torch.tensor(rows[:5]))]
        for row in rows[:2]:
            judge("phrase and one example", rest, target, [name], [row])
        judge("five examples", rest, target, like=rows[:5])
        few = everything[~torch.isin(everything, torch.tensor(rows[RARE:]))]
        judge(f"phrase, {RARE} to find", few, target, [name])
        for row in rows[RARE : RARE + 2]:
            judge(f"one example, {RARE} to find", few, target, like=[row])
    report(dict(sorted(found.items())))


def scenes(*folders):
    """The heat map against each pixel's true class. Each labelled point in turn is the example."""
    found = defaultdict(list)
    for folder in map(Path, folders):
        index, points = Index(next(folder.glob("scene.*"))), read_shapes(folder / "points-1.csv")
        with rasterio.open(folder / "truth.tif") as file, (folder / "legend.csv").open() as legend:
            truth, codes = file.read(1), {row["label"]: int(row["code"]) for row in csv.DictReader(legend)}
        rows, columns = (each[::23] for each in truth.nonzero())
        labels = dict(points.fields)["label"]
        queries = [("phrase", label, {"text": label}) for label in dict.fromkeys(labels)]
        queries += [
            ("one point", label, {"like": point, "crs": points.crs})
            for point, label in zip(points.geometries, labels, strict=True)
        ]
        for kind, label, query in queries:
            hits, relevant = index.find(**query, top=5), truth[rows, columns] == codes[label]
            [heat] = hits.heat_maps
            scores = np.nan_to_num(heat.scores[rows // heat.side, columns // heat.side], nan=-9)
            found[kind].append(average_precision_score(relevant, scores))
            known = [code for hit in hits if (code := truth[hit.row, hit.column])]
            found[f"{kind}, share of the best five hits"] += [np.mean(np.equal(known, codes[label]))] * bool(
                known
            )
            found[f"{kind}, chance"].append(relevant.mean())
    report(dict(sorted(found.items())))


def speed():
    """Whole queries. The inputs repeat a few pictures, so that next to nothing is encoded."""
    pictures = np.random.default_rng(0).integers(0, 256, (8, 224, 224, 3), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        scene = Path(folder, "scene.tif")
        Image.fromarray(np.tile(pictures[0], (23, 23, 1))).save(scene)
        small = [each[:16, :16] for each in pictures]
        for inputs, example in (scene, shapely.Point(99, 99)), (small * (STORED // 8), small[0]):
            start, index = time.perf_counter(), Index(inputs)
            index.find(f"harbour {time.time()}", like=example)  # A new phrase loads the text tower.
            print(f"{len(index):,} items: opened in {time.perf_counter() - start:.1f} s")
            for query in {"text": f"pier {time.time()}"}, {"text": f"quay {time.time()}"}, {"like": example}:
                start, cpu = time.perf_counter(), time.process_time()
                index.find(**query)
                seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
                print(f"  {[*query]}: {seconds:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    {"chips": chips, "scenes": scenes, "speed": speed}[sys.argv[1]](*sys.argv[2:])
