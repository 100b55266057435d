"""A pixel model that is fitted again after each edit, with the features of the view kept to rescore."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from rasterio.windows import Window
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.datasets.pixel_labels import PixelLabels
from skyshot.encoders.device import batch_size, parallel_map
from skyshot.features.pixels.filters import CellFeatures
from skyshot.features.pixels.surface import WindowIndex
from skyshot.imagery.matching import TrainingScenes
from skyshot.labelling.suggestions import most_telling
from skyshot.mapping.pixels.blocks import as_planes
from skyshot.methods.pixel_probe.scoring import at_pixels, context_of, join_windows
from skyshot.model.pixel_fitting import PixelFitter, works_by_the_pixel
from skyshot.model.pixel_model import PixelModel
from skyshot.model.recipe import Recipe
from skyshot.support.errors import UsageError

# Of a larger view only the middle is mapped, so that time and memory are bounded.
MOST_CELLS, MOST_SCORES = 1_600_000, 32_000_000
# A larger view is shown by the cell, which the screen cannot tell from by the pixel.
MOST_PIXELS = 1_000_000
KEPT_WINDOWS = 256
# In cells. A thinner strip would spend more on its margins than another core gains.
THINNEST_STRIP = 128


class Painted(NamedTuple):
    window: Window
    positions: np.ndarray
    """Each class's position from 1, and 0 where there is no data."""
    confidence: np.ndarray
    """In percent."""


@contextmanager
def _on_one_core() -> Iterator[None]:
    """Scoring is thousands of small operations, and each that is shared out may wait for a busy core."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(cores)


class LiveMap:
    def __init__(self, opened: TrainingScenes, recipe: Recipe) -> None:
        if not works_by_the_pixel(recipe):
            raise UsageError(f"{recipe.backbone} cannot map by the pixel. Choose a ViT with `backbone=`.")
        self.fitter = PixelFitter(opened.scenes, opened.overviews, opened.display, opened.profile, recipe)
        self.scene, self.surface = opened.scenes[0], self.fitter.surfaces[0]
        self.lattice = self.surface.lattice
        self.model: PixelModel | None = None
        self._tokens: dict[WindowIndex, Tensor | None] = {}
        self._features: dict[Window, CellFeatures] = {}

    def fit(self, labels: PixelLabels, classes: Sequence[ClassInfo]) -> None:
        self.model = None  # A fit that fails leaves no stale model.
        self.model = self.fitter.fit(labels, classes)

    def mappable(self, view: Window, classes: int) -> Window:
        """The middle of a view, as much as is mapped at once, in whole cells."""
        most = min(MOST_CELLS, MOST_SCORES // classes) * self.lattice.cell**2
        shrink = min(1, math.sqrt(most / (view.width * view.height)))
        width, height = max(1, int(view.width * shrink)), max(1, int(view.height * shrink))
        left, top = view.col_off + (view.width - width) // 2, view.row_off + (view.height - height) // 2
        return self.lattice.pixels(self.lattice.span(Window(left, top, width, height)))

    def encode(self, window: Window) -> tuple[int, int]:
        """Encode a few of the windows that these pixels need. Returns how many are ready, and of how many."""
        needed = self._windows(window)
        batch = batch_size(self.surface.encoder.encoder.device) * torch.get_num_threads()
        missing = [index for index in needed if index not in self._tokens]
        self._tokens.update(
            zip(missing[:batch], self.surface.each_windows_tokens(missing[:batch]), strict=True)
        )
        spare = [index for index in self._tokens if index not in needed]
        for index in spare[: max(0, len(self._tokens) - KEPT_WINDOWS)]:
            del self._tokens[index]
        return len(needed) - len(missing[batch:]), len(needed)

    def paint(self, window: Window, by_pixel: bool = False) -> Painted:
        """What `map` writes for an encoded window."""
        by_pixel = by_pixel or self.lattice.cell <= 1 or window.width * window.height <= MOST_PIXELS
        strips = self._strips(window)
        # Two views' features need not be in memory at once.
        self._features = {strip: self._features[strip] for strip in strips if strip in self._features}
        planes = parallel_map(partial(self._planes, by_pixel=by_pixel), strips, torch.device("cpu"))
        return Painted(window, *np.concatenate(list(planes), axis=1))

    def _strips(self, window: Window) -> list[Window]:
        """One for each core, cut between cells."""
        cell = math.ceil(self.lattice.cell)
        count = min(torch.get_num_threads(), max(1, window.height // (cell * THINNEST_STRIP)))
        cuts = [(window.row_off + window.height * at // count) // cell * cell for at in range(1, count)]
        edges = pairwise([window.row_off, *cuts, window.row_off + window.height])
        return [Window(window.col_off, top, window.width, bottom - top) for top, bottom in edges]

    @_on_one_core()
    def _planes(self, strip: Window, by_pixel: bool) -> np.ndarray:
        assert self.model
        probe, lattice, span = self.model.probe, self.lattice, context_of(self.lattice, strip)
        if strip not in self._features:
            self._features[strip] = self.surface.cell_features(self.fitter.filters, span)
        features, found = self._features[strip], ((at, self._tokens[at]) for at in self._windows(strip))
        scores = ((at, probe.token_scores(tokens)) for at, tokens in found if tokens is not None)
        logits = probe.logits(join_windows(lattice, span, len(probe.bias), scores), features)
        if by_pixel:
            return as_planes(at_pixels(logits, lattice, span, strip)) * self.scene.valid(strip)
        within = lattice.span(strip).within(span)
        return as_planes(logits[:, *within]) * features.valid[within].numpy()

    def suggest(self, passed: Sequence[int]) -> tuple[int, float, float] | None:
        """A number by which to pass it over later, and the column and row of the place to label next."""
        assert self.model
        sample = self.fitter.sample
        rows = torch.tensor([row for row in passed if 0 <= row < len(sample)], dtype=torch.long)
        best = most_telling(sample, self.model.probe, self.model.labelled.cells, rows)
        if best is None:
            return None
        row, column = ((sample.positions[best] * self.lattice.cell).floor() + 0.5).tolist()
        return best, column, row

    def _windows(self, window: Window) -> dict[WindowIndex, None]:
        met = context_of(self.lattice, window).coarsened(self.lattice.window_cells)
        return dict.fromkeys(product(met.rows, met.columns))
