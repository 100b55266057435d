"""Scenes of known truth, and shapes to go on them."""

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine
from miniature import COLOURS, chip
from rasterio import warp

UTM = "EPSG:32633"
TEN_METRES = Affine(10, 0, 500_000, 0, -10, 5_000_000)
LABELS = list(COLOURS)
TRUTH = np.array([[0, 0, 1, 1, 2, 3], [0, 0, 1, 1, 2, 3], [2, 2, 3, 0, 1, 1], [3, 3, 2, 0, 1, 1]])
CELL = 32


def mosaic(truth=TRUTH, first_seed=0):
    """Height × width × 3, a chip for each cell."""
    rows = [
        [chip(LABELS[c], first_seed + 50 * y + x) for x, c in enumerate(row)] for y, row in enumerate(truth)
    ]
    return np.vstack([np.hstack(row) for row in rows])


def write_raster(path, values, crs=UTM, transform=TEN_METRES, driver="GTiff", attributes=None, **options):
    bands = np.moveaxis(np.atleast_3d(values), 2, 0)
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", driver, width, height, count, crs, transform, bands.dtype, **options
    ) as out:
        out.write(bands)
        for name, value in (attributes or {}).items():
            setattr(out, name, value)
    return path


def read_map(path):
    with rasterio.open(path) as file:
        return file.read()


def placed(shape, crs):
    """A shape in the pixels of a scene at TEN_METRES, in another coordinate system."""

    def move(points):
        return np.transpose(
            warp.transform(UTM, crs, 500_000 + 10 * points[:, 0], 5_000_000 - 10 * points[:, 1])
        )

    return shapely.transform(shape, move)


def write_shapes(path, shapes, labels=None, crs="EPSG:4326", field="label"):
    values = np.array(labels if labels is not None else ["x"] * len(shapes), dtype=object)
    wkb = np.array([placed(shape, crs).wkb for shape in shapes], dtype=object)
    pyogrio.raw.write(path, wkb, [values], [field], geometry_type="Unknown", crs=crs)
    return path


def cell_points():
    """The middle of every cell, with its label."""
    cells = list(np.ndenumerate(TRUTH))
    return [shapely.Point((x + 0.5) * CELL, (y + 0.5) * CELL) for (y, x), _ in cells], [
        LABELS[c] for _, c in cells
    ]


def land(height, width, seed=0):
    """Height × width × 3 of forest, soil and water in stripes, with nothing near black or white."""
    colours = np.array([(40, 90, 45), (150, 130, 100), (30, 50, 80)])
    noise = np.random.default_rng(seed).normal(0, 4, (height, width, 3))
    return (colours[np.arange(width) // 32 % 3] + noise).clip(10, 245).astype(np.uint8)
