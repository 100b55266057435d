"""Lays windows over one scene and classifies them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import shapely
from rasterio.windows import Window

from skyshot.imagery.chips import Chip
from skyshot.imagery.ground import distance
from skyshot.imagery.pixels import Pixels, check_chip_size
from skyshot.imagery.scenes import Scene
from skyshot.mapping.exclusions import Polygons, RasterMask
from skyshot.model.model import Model
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.progress import log

# Coarser imagery than this lacks the detail that the model learned.
MOST_COARSER = 4


@dataclass(frozen=True)
class Survey:
    model: Model
    scene: Scene
    tile: int
    stride: int
    read_as: int
    """The side that a window is resampled to, where the scene is finer than the model's images."""
    aoi: Polygons | None = None
    mask: Polygons | RasterMask | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of windows. The last of each is moved back to end at the scene's edge."""
        sides = self.scene.height, self.scene.width
        rows, columns = (max(0, math.ceil((side - self.tile) / self.stride)) + 1 for side in sides)
        return rows, columns

    @property
    def step(self) -> int:
        """Every how many windows one is classified. Those closer than half a tile say much the same."""
        return max(1, self.tile // 2 // self.stride) if self.model.recipe.speed == "fast" else 1

    def lines(self, axis: int) -> list[int]:
        """The rows or columns of windows to classify. The last is among them, for the edge's sake."""
        last = self.shape[axis] - 1
        return [*range(0, last, self.step), last]

    def columns_in_aoi(self, row: int) -> list[int]:
        columns = np.array(self.lines(1))
        if self.aoi is None:
            return columns.tolist()
        left, top = columns * self.stride, row * self.stride
        shapely.prepare(self.aoi.shape)
        inside = shapely.box(left + 0.5, top + 0.5, left + self.tile - 0.5, top + self.tile - 0.5)
        return columns[shapely.intersects(self.aoi.shape, inside)].tolist()

    def usable(self, window: Window) -> np.ndarray:
        """Which pixels get a class."""
        shape = window.height, window.width
        usable = self.aoi.within(window, shape) if self.aoi else np.ones(shape, bool)
        if usable.any():
            usable &= self.scene.valid(window)
        return usable & ~self.mask.within(window, shape) if self.mask and usable.any() else usable

    def votes(self, row: int, columns: list[int]) -> np.ndarray:
        """For some windows of a row, the probabilities times the share of the window that shows ground."""
        votes = np.zeros((len(columns), len(self.model.classes)), np.float32)
        chips, shares = {}, []
        for at, column in enumerate(columns):
            window = self.scene.window_at(column * self.stride, row * self.stride, self.tile)
            rows, across = (
                max(1, round(side * self.read_as / self.tile)) for side in (window.height, window.width)
            )
            pixels = unmasked(self.scene.read(window, (rows, across)), window, self.mask)
            share = 1.0 if pixels.valid is None else pixels.valid.mean()
            if share:
                chips[at] = Chip(pixels, self.model.rendering, self.scene.name)
                shares.append(share)
        if chips:
            votes[list(chips)] = self.model.score([*chips.values()], cached=False) * np.array(shares)[:, None]
        return votes


def unmasked(pixels: Pixels, window: Window, mask: Polygons | RasterMask | None) -> Pixels:
    """What the mask hides becomes nodata."""
    if mask and (hidden := mask.within(window, pixels.values.shape[:2])).any():
        return replace(pixels, valid=~hidden if pixels.valid is None else pixels.valid & ~hidden)
    return pixels


def usual_tile(scene: Scene) -> int:
    """Where no model says: enough pixels to hold a whole thing."""
    return 224 if scene.metres and scene.metres < 2 else 64


def choose_tile(model: Model, scene: Scene, asked: int | None, stride: int | None) -> tuple[int, int, int]:
    """The tile, the stride, and the side that a tile is read as. Tiles keep their size on the ground."""
    ground, own = model.rendering.ground, model.tile or usual_tile(scene)
    matching = ground / scene.metres if ground and scene.metres else None
    if asked is None and matching and matching < own / MOST_COARSER:
        raise SkyshotError(
            f"{scene.name} has pixels of {distance(scene.metres or 0)}, far coarser than the model's "
            f"{distance((ground or 0) / own)}. Fit a model on such imagery, or insist with --tile."
        )
    # Pixel sizes vary a little over a projection, which must not turn 64 into 63.
    tile = asked or (round(matching) if matching and abs(matching / own - 1) > 0.05 else own)
    if asked and matching and not 2 / 3 < asked / matching < 3 / 2:
        log.warning(f"The model was fitted on tiles of {distance(ground or 0)}: {matching:.0f} pixels here.")
    if ground and not scene.metres:
        log.warning(
            f"{scene.name} has no size on the ground. The model's pixels are {distance(ground / own)}."
        )
    stride = tile if stride is None else stride
    if not 1 <= stride <= tile:
        raise UsageError(f"The stride must be from 1 to the tile, {tile}, or parts of the scene go unseen.")
    read_as = own if matching and not asked and tile > own else tile
    check_chip_size(min(read_as, scene.width), min(read_as, scene.height), "The tile")
    return tile, stride, read_as
