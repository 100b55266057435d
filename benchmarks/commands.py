"""Times every command and the API as whole processes, at a usual size and ten times it, with peak memory.

Cold is with an empty feature cache and the weights on disk. Warm is the same call again.

    python benchmarks/commands.py DATA/eurosat [WORD]...    # Only the jobs whose title has one of the words.
"""

import csv
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "--model model.safetensors"
API = "from skyshot import Classifier; Classifier"
LOADED = f"{API}.load('model.safetensors')"
# A job's call, and its usual size. Each size also has its files, such as images-20/ and scene-20.tif.
JOBS = {
    "fit, shots": ("fit DATA --shots {n} -o out.safetensors --overwrite", 1),
    "predict, one image": (f"predict images-1 {MODEL}", None),
    "predict, images": (f"predict images-{{n}} {MODEL}", 100),
    "predict, class names": ("predict images-1 --classes classes-{n}.csv", 10),
    "evaluate --report, images": (f"evaluate images-{{n}} {MODEL} --report out.html --overwrite", 20),
    "map, tiles": (f"map scene-{{n}}.tif {MODEL} -o out.tif --overwrite", 20),
    "fit, pixels": ("fit scene-{n}.tif --labels points-{n}.csv -o out.safetensors --overwrite", 20),
    "map, pixels": ("map scene-{n}.tif --model pixels.safetensors -o out.tif --overwrite", 20),
    "map, pixels by names": ("map scene-{n}.tif --classes water,forest,town -o out.tif --overwrite", 20),
    "sample": ("sample map-{n}.tif -o out.gpkg --overwrite", 20),
    "assess": ("assess map-{n}.tif --reference map-{n}.tif --report out.html --overwrite", 20),
    "find, images": ("find images-{n} --text river --top 5", 20),
    "find, places": ("find scene-{n}.tif --text river --top 5", 20),
    "explain, images": (f"explain images-{{n}} {MODEL} -o out.png --overwrite", 1),
    "benchmark, images": ("benchmark few-shot images-{n} --shots 1 --seeds 1 -o out.json --overwrite", 20),
    "export": ("export model.safetensors -o out.onnx --overwrite", None),
    "demo": ("demo --overwrite", None),
    "tables": ("tables RESULTS --table out.md --plot out.png --overwrite", None),
    "flops": ("flops", None),
    "lowpass, images": ("lowpass images-{n} -o out.png --overwrite", 1),
    "methods": ("methods", None),
    "datasets": ("datasets", None),
    "cache": ("cache", None),
    "API fit, shots": (f"{API}(shots={{n}}).fit('DATA')", 1),
    "API predict, images": (f"{LOADED}.predict('images-{{n}}')", 10),
    "API map, tiles": (f"{LOADED}.map('scene-{{n}}.tif', 'out.tif', overwrite=True)", 20),
}
RESULTS = Path(__file__).absolute().parent / "results" / "eurosat-few-shot.json"


def prepare(data):
    from mosaic import write_mosaic, write_points

    from skyshot.datasets.layouts import open_dataset

    test = open_dataset(data).test
    for count in (1, 10, 20, 100, 200, 1000):
        chosen = test.few_shot(max(1, count // len(test.classes)), seed=3).take(range(count))
        for chip in chosen.chips:
            link = Path(f"images-{count}", *chip.source.parts[-2:])
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(chip.source)
        if count in (20, 200):
            write_mosaic(Path(f"scene-{count}.tif"), chosen)
            write_points(Path(f"points-{count}.csv"), chosen)
        if count in (10, 100):
            with Path(f"classes-{count}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([("label", "name"), *((n, f"field {n}") for n in range(count))])
    run("fit DATA --shots 1 -o model.safetensors", data, "first")
    run("fit scene-20.tif --labels points-20.csv -o pixels.safetensors", data, "first")
    for count in (20, 200):
        run(f"map scene-{count}.tif --model pixels.safetensors -o map-{count}.tif", data, "first")


def run(call, data, cache):
    """Seconds, and gigabytes at the peak."""
    words = ["-c", call] if call.startswith(API) else ["-m", "skyshot", *shlex.split(call)]
    words = [word.replace("DATA", str(data)).replace("RESULTS", str(RESULTS)) for word in words]
    start = time.perf_counter()
    with Path("log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *words], env=os.environ | {"SKYSHOT_CACHE": cache}, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(Path("log").read_text())
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main(data, *words):
    data = Path(data).absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # Elsewhere, since a child's peak memory starts from its parent's, and torch is large.
        with multiprocessing.Pool(1) as pool:
            pool.apply(prepare, [data])
        print("| Job | Size | Cold, s | Warm, s | Peak, GB |\n|---|---|---|---|---|")
        for title, (call, usual) in JOBS.items():
            if words and not any(word in title for word in words):
                continue
            for size in (usual, 10 * usual) if usual else ("",):
                with tempfile.TemporaryDirectory() as cache:
                    (cold, peak), (warm, _) = (run(call.format(n=size), data, cache) for _ in range(2))
                print(f"| {title} | {size} | {cold:.1f} | {warm:.1f} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
