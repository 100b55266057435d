"""Peak memory and time of `skyshot map` as the scene grows, with the tests' miniature backbone.

python benchmarks/map_memory.py 1000 10000 30000 [--tile=224]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from miniature import COLOURS, make_backbone


def write_scene(path, side):
    colours, draw = np.array(list(COLOURS.values()), np.uint8), np.random.default_rng(0)
    options = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "zstd", "zstd_level": 1}
    grid = "EPSG:32633", Affine(1, 0, 400_000, 0, -1, 5_000_000)
    with rasterio.open(path, "w", "GTiff", side, side, 3, *grid, "uint8", **options) as out:
        for _, window in out.block_windows():
            colour = colours[draw.integers(len(colours))][:, None, None]
            out.write(np.broadcast_to(colour, (3, window.height, window.width)), window=window)


def main(folder, words):
    options = [word for word in words if word.startswith("--")]
    sides = [int(word) for word in words if word not in options]
    backbone = make_backbone(folder / "mini", taught=True)
    os.environ["SKYSHOT_CACHE"] = str(folder / "cache")
    for side in sides:
        with rasterio.Env(GDAL_CACHEMAX=64):
            write_scene(folder / "scene.tif", side)
        command = ["map", folder / "scene.tif", "--classes", ",".join(COLOURS), "--backbone", backbone]
        command += [*options, "-o", folder / f"{side}.tif"]
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "skyshot", *command], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(
            f"{side:,} px: status {status}, {time.perf_counter() - start:.0f} s, peak {peak / 1e9:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
