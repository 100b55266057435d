"""Blends the windows' votes, and paints each pixel with its class and confidence."""

import math

import numpy as np
from rasterio.windows import Window

from skyshot.mapping.coverage import Coverage
from skyshot.mapping.journal import Journal
from skyshot.mapping.output.canvas import code_type
from skyshot.mapping.tiles.grid import TileGrid


def paint(
    journal: Journal,
    classes: int,
    min_confidence: float,
    scene: int,
    coverage: Coverage,
    grid: TileGrid,
    block: Window,
) -> np.ndarray:
    """Class codes and confidence, 2 × rows × columns. Pixels share an answer in cells of one stride."""
    weights = taper(grid.tile, grid.stride)
    cells = [np.arange(start, stop) // grid.stride for start, stop in block.toranges()]
    rows, columns = (range(each[0] - len(weights) + 1, each[-1] + 1) for each in cells)
    votes = np.zeros((len(rows), len(columns), classes), np.float32)
    for row, column, value in journal.read(scene, rows, columns):
        votes[row - rows.start, column - columns.start] = np.frombuffer(value, np.float32)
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
    return painted * coverage.usable(block)


def taper(tile: int, stride: int) -> np.ndarray:
    """A window's say in each cell that it covers along one axis: most at its middle, which it sees best."""
    nearness = np.minimum(np.arange(tile), np.arange(tile)[::-1]) + 1.0
    weights = np.bincount(np.arange(tile) // stride, nearness, math.ceil(tile / stride))
    return (weights / weights.max()).astype(np.float32)
