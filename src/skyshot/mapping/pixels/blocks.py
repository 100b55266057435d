"""The two kinds of job that make a pixel map. They run alike on a thread and on a worker."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from rasterio.windows import Window

from skyshot.features.pixels.filters import Filters
from skyshot.features.pixels.surface import Surface, WindowIndex
from skyshot.mapping.coverage import Coverage
from skyshot.mapping.output.canvas import code_type
from skyshot.methods.pixel_probe.probe import PixelProbe
from skyshot.methods.pixel_probe.scoring import at_pixels, context_of


class Shared(NamedTuple):
    coverages: Sequence[Coverage]
    surfaces: Sequence[Surface]
    filters: Filters
    probe: PixelProbe
    min_confidence: float
    probabilities: bool


class WindowJob(NamedTuple):
    scene: int
    windows: list[WindowIndex]


class BlockJob(NamedTuple):
    scene: int
    window: Window
    token_scores: np.ndarray
    """Over the window's context."""


def score_windows(shared: Shared, job: WindowJob) -> list[bytes]:
    """Each window's token scores. They are empty where it holds no data."""
    found = shared.surfaces[job.scene].tokens(job.windows)
    return [
        b"" if tokens is None else shared.probe.token_scores(tokens).numpy().tobytes() for tokens in found
    ]


def paint_block(shared: Shared, job: BlockJob) -> bytes:
    """A `Painter`'s planes for a block, compressed. They are empty where nothing in it is mapped."""
    surface, usable = shared.surfaces[job.scene], shared.coverages[job.scene].usable(job.window)
    if not usable.any():
        return b""
    span = context_of(surface.lattice, job.window)
    logits = shared.probe.logits(
        torch.from_numpy(job.token_scores), surface.cell_features(shared.filters, span)
    )
    planes = as_planes(
        at_pixels(logits, surface.lattice, span, job.window), shared.min_confidence, shared.probabilities
    )
    return zlib.compress((planes * usable).tobytes(), 1)


def as_planes(logits: torch.Tensor, min_confidence: float = 0, probabilities: bool = False) -> np.ndarray:
    """From classes × rows × columns of logits to a `Painter`'s planes."""
    classes, top = len(logits), logits.amax(dim=0)
    positions = np.empty(top.shape, code_type(classes))
    # Far quicker than argmax along the first axis.
    for position in range(classes, 0, -1):
        np.copyto(positions, position, where=(logits[position - 1] == top).numpy())
    odds = (logits - top).clamp_(min=-30).exp_()
    confidence = odds.sum(dim=0).reciprocal_()
    if min_confidence:
        positions[confidence.numpy() < min_confidence] = classes + 1
    shares = odds.mul_(100 * confidence).round_() if probabilities else odds[:0]
    percent = torch.cat([confidence.mul_(100).round_().clamp_(min=1)[None], shares]).byte().numpy()
    return np.concatenate([positions[None], percent])
