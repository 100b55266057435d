"""Peak memory and time of `skyshot sample` and `skyshot assess` as the map grows.

python benchmarks/assessment_memory.py 2000 10000 30000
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


def write_map(path, side):
    """Patches of 16 pixels in five classes."""
    options = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "zstd", "zstd_level": 1}
    grid, draw = ("EPSG:32633", Affine(10, 0, 400_000, 0, -10, 5_000_000)), np.random.default_rng(0)
    with (
        rasterio.Env(GDAL_CACHEMAX=16),
        rasterio.open(path, "w", "GTiff", side, side, 1, *grid, "uint8", 0, **options) as out,
    ):
        for _, window in out.block_windows():
            codes = draw.integers(1, 6, (32, 32), np.uint8).repeat(16, axis=0).repeat(16, axis=1)
            out.write(codes[: window.height, : window.width], 1, window=window)


def measure(*command):
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "skyshot", *command], **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"status {status}, {time.perf_counter() - start:.0f} s, peak {peak / 1e9:.2f} GB"


def main(folder, sides):
    for side in sides:
        path, points = folder / f"{side}.tif", folder / f"points-{side}.csv"
        write_map(path, side)
        print(f"{side:,} px, sample:", measure("sample", path, "-o", points), flush=True)
        points.write_text(points.read_text().replace(",\n", ",1\n"))
        print(f"{side:,} px, points:", measure("assess", path, "--reference", points), flush=True)
        print(f"{side:,} px, raster:", measure("assess", path, "--reference", path), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), map(int, sys.argv[1:]))
