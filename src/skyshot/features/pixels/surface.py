"""A scene or a chip on its lattice, from which tokens and filters are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from rasterio.windows import Window
from torch import Tensor

from skyshot.encoders.device import batch_size, parallel_map
from skyshot.features.pixels.filters import CellFeatures, Filters
from skyshot.features.pixels.lattice import TOKEN_CELLS, Lattice, Span
from skyshot.features.pixels.tokens import TokenEncoder
from skyshot.imagery.bands import Layout
from skyshot.imagery.display import Display
from skyshot.imagery.raster import Raster
from skyshot.support.progress import progress

WindowIndex = tuple[int, int]
"""A window's row and column."""


class Readable(Protocol):
    """A scene, perhaps with a mask over it, or a chip."""

    name: str
    width: int
    height: int
    metres: float | None
    layout: Layout
    numbers: tuple[int, ...]

    def read(self, window: Window, shape: tuple[int, int] | None = None) -> Raster: ...


@dataclass(frozen=True)
class Surface:
    source: Readable
    lattice: Lattice
    encoder: TokenEncoder
    display: Display
    numbers: tuple[int, ...]
    """The bands that the filters read, in the model's order."""
    to_model_units: tuple[float, float] = (1, 0)
    """A gain and an offset."""

    def read(self, span: Span) -> Raster:
        window = self.lattice.pixels(span)
        return self.source.read(window, self.lattice.read_shape(window))

    def bands(self, raster: Raster) -> tuple[Tensor, Tensor]:
        """Bands × rows × columns in the model's units, and which pixels hold data."""
        raster = raster.shifted(self.display.shift(raster.offset))
        values = torch.from_numpy(
            np.array(np.moveaxis(raster.bands(self.numbers), 2, 0), np.float32, order="C")
        )
        valid = np.ones(raster.values.shape[:2], bool) if raster.valid is None else raster.valid
        gain, offset = self.to_model_units
        return values.mul_(gain).add_(offset), torch.tensor(valid)

    def cell_features(self, filters: Filters, span: Span) -> CellFeatures:
        return filters(*self.bands(self.read(span)), self.lattice.cell_samples)

    def tokens(self, windows: Sequence[WindowIndex]) -> list[Tensor | None]:
        """Of one batch of windows. A window with no data has none."""
        spans = [self.lattice.view(*index) for index in windows]
        pictures = [self._picture(span) for span in spans]
        encoded = iter(self.encoder([each for each in pictures if each is not None]))
        return [
            None if picture is None else self._own_part(next(encoded), span)
            for picture, span in zip(pictures, spans, strict=True)
        ]

    def each_windows_tokens(self, windows: Sequence[WindowIndex]) -> Iterator[Tensor | None]:
        """As `tokens`, for any number of windows, on all cores."""
        device = self.encoder.encoder.device
        batches = [windows[at : at + batch_size(device)] for at in range(0, len(windows), batch_size(device))]
        with progress("Encoding the scene", len(windows)) as advance:
            for batch in parallel_map(self.tokens, batches, device):
                yield from batch
                advance(len(batch))

    def _picture(self, span: Span) -> np.ndarray | None:
        """A window as CLIP sees it. Where the scene is too small, it is filled out with its mirror image."""
        raster = self.read(span)
        if raster.valid is not None and not raster.valid.any():
            return None
        picture, side = (
            self.display.render(raster, self.source.name),
            self.lattice.window_cells * self.lattice.cell_samples,
        )
        return np.pad(
            picture, [(0, side - picture.shape[0]), (0, side - picture.shape[1]), (0, 0)], "symmetric"
        )

    def _own_part(self, tokens: Tensor, view: Span) -> Tensor:
        """A view's tokens from the window's own corner on. The last are repeated past the scene's edge."""
        side = self.lattice.window_tokens
        for axis, cells in enumerate(view):
            if moved := -cells.start // TOKEN_CELLS % side:
                tokens = tokens.index_select(axis, torch.arange(moved, moved + side).clamp(max=side - 1))
        return tokens


class InMemory:
    """A chip's raster, read as a scene is."""

    def __init__(self, name: str, raster: Raster, ground: float | None) -> None:
        self.name, self.raster, self.layout, self.numbers = name, raster, raster.layout, raster.numbers
        self.height, self.width = raster.values.shape[:2]
        self.metres = ground and ground / (self.width * self.height) ** 0.5

    def read(self, window: Window, shape: tuple[int, int] | None = None) -> Raster:
        sides = zip(window.toranges(), shape or (window.height, window.width), strict=True)
        nearest = np.ix_(
            *((start + (np.arange(n) + 0.5) * (stop - start) / n).astype(int) for (start, stop), n in sides)
        )
        valid = self.raster.valid
        return replace(
            self.raster, values=self.raster.values[nearest], valid=None if valid is None else valid[nearest]
        )
