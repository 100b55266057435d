"""Averages a window to another shape, over only the pixels that hold data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from rasterio.windows import Window

from skyshot.imagery.raster import Raster

VALUES_AT_ONCE = 2**23


def averaged(read: Callable[[Window], Raster], window: Window, shape: tuple[int, int], bands: int) -> Raster:
    """A pixel holds data if half of its ground does. The window is read in strips."""
    down, across = _weights(window.height, shape[0]), _weights(window.width, shape[1])
    sums, cover = np.zeros((*shape, bands), np.float32), np.zeros((*shape, 1), np.float32)
    step = max(1, VALUES_AT_ONCE // (window.width * bands))
    for top in range(0, window.height, step):
        height = min(step, window.height - top)
        strip = read(Window(window.col_off, window.row_off + top, window.width, height))
        valid = (np.ones((height, window.width), bool) if strip.valid is None else strip.valid)[..., None]
        rows = slice(top * shape[0] // window.height, -(-(top + height) * shape[0] // window.height))
        weights = down[rows, top : top + height]
        values = strip.values if strip.valid is None else np.where(valid, strip.values, 0)
        for total, part in ((sums, values), (cover, valid)):
            shorter = (weights @ part.reshape(height, -1).astype(np.float32)).reshape(-1, *part.shape[1:])
            narrower = across @ shorter.swapaxes(0, 1).reshape(window.width, -1)
            total[rows] += narrower.reshape(shape[1], -1, part.shape[2]).swapaxes(0, 1)
    means = sums / np.maximum(cover, 1e-6)
    means = means if strip.values.dtype.kind == "f" else np.floor(means + 0.5)
    covered = cover[..., 0] > 0.499
    return replace(strip, values=means.astype(strip.values.dtype), valid=None if covered.all() else covered)


def _weights(before: int, after: int) -> Any:
    """A sparse matrix of the share of each new pixel that each old one covers."""
    from scipy.sparse import csr_array

    edges = np.union1d(np.arange(before + 1) * after, np.arange(after + 1) * before)
    shares = (np.diff(edges) / before).astype(np.float32)
    return csr_array((shares, (edges[:-1] // before, edges[:-1] // after)), shape=(after, before))
