"""Blends the windows' votes, and paints each pixel with its class and confidence."""

import math
from collections.abc import Iterator

import numpy as np
from rasterio.windows import Window

from skyshot.mapping.journal import Journal
from skyshot.mapping.survey import Survey

BLOCK_ROWS, BLOCK_COLUMNS = 512, 2048


def blocks(width: int, height: int) -> Iterator[Window]:
    for top in range(0, height, BLOCK_ROWS):
        for left in range(0, width, BLOCK_COLUMNS):
            yield Window(left, top, min(BLOCK_COLUMNS, width - left), min(BLOCK_ROWS, height - top))


def code_type(classes: int) -> str:
    return "uint8" if classes + 1 <= 255 else "uint16"


def paint(survey: Survey, journal: Journal, scene: int, block: Window, min_confidence: float) -> np.ndarray:
    """Class codes and confidence, 2 × rows × columns. Pixels share an answer in cells of one stride."""
    classes, weights = len(survey.model.classes), taper(survey.tile, survey.stride)
    cells = [np.arange(start, stop) // survey.stride for start, stop in block.toranges()]
    rows, columns = (range(each[0] - len(weights) + 1, each[-1] + 1) for each in cells)
    votes = journal.read(scene, rows, columns, classes)
    painted = np.zeros((2, block.height, block.width), code_type(classes))
    if not votes.any():
        return painted
    for axis in (0, 1):
        votes = np.lib.stride_tricks.sliding_window_view(votes, len(weights), axis=axis) @ weights[::-1]
    total = votes.sum(axis=-1)
    confidence = votes.max(axis=-1) / np.where(total > 0, total, 1)
    codes = np.where(confidence >= min_confidence, votes.argmax(axis=-1) + 1, classes + 1)
    answers = (np.stack([codes, (100 * confidence).round().clip(1, 100)]) * (total > 0)).astype(painted.dtype)
    painted = answers.take(cells[0] - cells[0][0], axis=1).take(cells[1] - cells[1][0], axis=2)
    return painted * survey.usable(block)


def taper(tile: int, stride: int) -> np.ndarray:
    """A window's say in each cell that it covers along one axis: most at its middle, which it sees best."""
    nearness = np.minimum(np.arange(tile), np.arange(tile)[::-1]) + 1.0
    weights = np.bincount(np.arange(tile) // stride, nearness, math.ceil(tile / stride))
    return (weights / weights.max()).astype(np.float32)
