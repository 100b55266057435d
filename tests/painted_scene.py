"""A small scene whose truth is known: forest on the left, a river in the middle and a beach on the right."""

import numpy as np
import rasterio
from affine import Affine
from miniature import COLOURS

LABELS = ("forest", "river", "beach")
WIDTH, HEIGHT, METRES = 300, 200, 2
WEST, NORTH, CRS = 500_000, 5_000_000, "EPSG:32633"
# A column and a row in each class.
PLACES = {"forest": (40.5, 60.5), "river": (150.5, 100.5), "beach": (260.5, 140.5)}


def truth(column):
    return LABELS[int(column) // 100]


def on_map(column, row):
    return WEST + METRES * column, NORTH - METRES * row


def write_scene(path, georeferenced=True):
    """Its last ten rows are nodata."""
    colours = np.array([COLOURS[truth(column)] for column in range(WIDTH)])
    values = (colours + np.random.default_rng(0).normal(0, 20, (HEIGHT, WIDTH, 3))).clip(1, 255)
    values[-10:] = 0
    place = {"crs": CRS, "transform": Affine(METRES, 0, WEST, 0, -METRES, NORTH)} if georeferenced else {}
    with rasterio.open(path, "w", "GTiff", WIDTH, HEIGHT, 3, dtype="uint8", nodata=0, **place) as file:
        file.write(np.moveaxis(values, 2, 0).astype(np.uint8))
    return path
