"""Blends the windows' votes, and paints each pixel with its class and confidence."""

import math

import numpy as np
from rasterio.windows import Window

from skyshot.mapping.coverage import Coverage
from skyshot.mapping.journal import Journal
from skyshot.mapping.output.canvas import code_type
from skyshot.mapping.tiles.grid import TileGrid

# A window that shows less ground than this is mostly made up, and its confidence falls in proportion.
FULL_VIEW = 0.75


def paint(
    journal: Journal,
    classes: int,
    min_confidence: float,
    probabilities: bool,
    scene: int,
    coverage: Coverage,
    grid: TileGrid,
    block: Window,
) -> np.ndarray:
    """A `Painter`'s planes. Pixels share an answer in cells of one stride."""
    weights = taper(grid.tile, grid.stride)
    cells = [np.arange(start, stop) // grid.stride for start, stop in block.toranges()]
    rows, columns = (range(each[0] - len(weights) + 1, each[-1] + 1) for each in cells)
    votes = np.zeros((len(rows), len(columns), classes + 1), np.float32)
    for row, column, value in journal.read(scene, rows, columns):
        votes[row - rows.start, column - columns.start] = np.frombuffer(value, np.float32)
    if not votes.any():
        return np.zeros((2 + classes * probabilities, block.height, block.width), code_type(classes))

    seen = votes.sum(axis=-1, keepdims=True)
    blended = np.concatenate([votes[..., :-1] * np.minimum(seen / FULL_VIEW, 1), seen], axis=-1)
    for axis in (0, 1):
        blended = np.lib.stride_tricks.sliding_window_view(blended, len(weights), axis=axis) @ weights[::-1]
    total = blended[..., -1]
    support = np.moveaxis(blended[..., :-1], -1, 0) / np.where(total > 0, total, 1)
    confidence = support.max(axis=0)
    positions = np.where(confidence >= min_confidence, support.argmax(axis=0) + 1, classes + 1)
    planes = [positions, (100 * confidence).round().clip(1, 100)]
    if probabilities:
        # What a partial view or an unfamiliar one leaves open goes to all classes alike.
        planes += list((100 * (support + (1 - support.sum(axis=0)) / classes)).round().clip(0, 100))
    answers = (np.stack(planes) * (total > 0)).astype(code_type(classes))
    painted = answers.take(cells[1] - cells[1][0], axis=2).take(cells[0] - cells[0][0], axis=1)
    painted *= coverage.usable(block)
    return painted


def taper(tile: int, stride: int) -> np.ndarray:
    """A window's say in each cell that it covers along one axis: most at its middle, which it sees best."""
    nearness = np.minimum(np.arange(tile), np.arange(tile)[::-1]) + 1.0
    weights = np.bincount(np.arange(tile) // stride, nearness, math.ceil(tile / stride))
    return (weights / weights.max()).astype(np.float32)
