"""Where a model looks: how much its belief in a class falls when a part of the image is hidden.

This asks only for answers, so it treats every method and backbone alike.
"""

from itertools import product

import numpy as np
from PIL import Image

from skyshot.imagery.chips import Chip
from skyshot.model.chip_model import ChipModel

CELLS = 8
COVER = 2
"""The side of the hidden square, in cells."""
LARGEST_SIDE = 448


def covered_copies(image: Image.Image) -> list[Chip]:
    """The image whole, then with each square in turn painted in the image's mean colour."""
    small = image.copy()
    small.thumbnail((LARGEST_SIDE, LARGEST_SIDE), Image.Resampling.BICUBIC)
    pixels = np.asarray(small)
    rows, columns = (np.linspace(0, side, CELLS + 1).round().astype(int) for side in pixels.shape[:2])
    copies = [small]
    for row, column in product(range(CELLS - COVER + 1), repeat=2):
        covered = pixels.copy()
        covered[rows[row] : rows[row + COVER], columns[column] : columns[column + COVER]] = pixels.mean(
            axis=(0, 1)
        )
        copies.append(Image.fromarray(covered))
    return [Chip(copy) for copy in copies]


def evidence(model: ChipModel, copies: list[Chip], target: int) -> np.ndarray:
    """Cells × cells: the mean fall in the class's log odds, over the squares that hide each cell."""
    probabilities = model.score(model.features(copies)).clip(min=1e-300)
    own = probabilities[:, target]
    others = np.delete(probabilities, target, axis=1).sum(axis=1)
    odds = np.log(own) - np.log((1 - own).clip(min=1e-16) if model.recipe.multi_label else others)
    falls = (odds[0] - odds[1:]).reshape(CELLS - COVER + 1, -1)
    padded = np.pad(falls, COVER - 1, constant_values=np.nan)
    return np.nanmean(np.lib.stride_tricks.sliding_window_view(padded, (COVER, COVER)), axis=(2, 3))
