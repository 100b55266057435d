"""The windows that a scene is cut into."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.windows import Window

from skyshot.imagery.ground import distance
from skyshot.imagery.raster import check_chip_size
from skyshot.imagery.scenes import Scene
from skyshot.mapping.exclusions import Polygons
from skyshot.model.chip_model import ChipModel
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.progress import log

# Coarser imagery than this lacks the detail that the model learned.
MOST_COARSER = 4


@dataclass(frozen=True)
class TileGrid:
    width: int
    height: int
    tile: int
    stride: int
    read_as: int
    """The side that a window is resampled to, where the scene is finer than the model's images."""

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of windows. The last of each is moved back to end at the scene's edge."""
        sides = self.height, self.width
        rows, columns = (max(0, math.ceil((side - self.tile) / self.stride)) + 1 for side in sides)
        return rows, columns

    def read_shape(self, window: Window) -> tuple[int, int]:
        rows, columns = (
            max(1, round(side * self.read_as / self.tile)) for side in (window.height, window.width)
        )
        return rows, columns

    def columns_meeting(self, row: int, aoi: Polygons | None) -> list[int]:
        """The windows of a row that meet an area. All of them, if it is None."""
        columns = np.arange(self.shape[1])
        if aoi is None:
            return columns.tolist()
        top, bottom = row * self.stride + 0.5, row * self.stride + self.tile - 0.5
        if not aoi.meets(np.array([shapely.box(0, top, self.width, bottom)])).any():
            return []
        left = columns * self.stride
        return columns[aoi.meets(shapely.box(left + 0.5, top, left + self.tile - 0.5, bottom))].tolist()


def usual_tile(scene: Scene) -> int:
    """Where no model says: enough pixels to hold a whole thing."""
    return 224 if scene.metres and scene.metres < 2 else 64


def choose_grid(model: ChipModel, scene: Scene, asked: int | None, stride: int | None) -> TileGrid:
    """Tiles keep their size on the ground."""
    ground, own = model.imagery.ground, model.tile or usual_tile(scene)
    matching = ground / scene.metres if ground and scene.metres else None
    if asked is None and matching and matching < own / MOST_COARSER:
        raise SkyshotError(
            f"{scene.name} has pixels of {distance(scene.metres or 0)}, far coarser than the model's "
            f"{distance((ground or 0) / own)}. Fit a model on such imagery, or insist with `tile=`."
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
    return TileGrid(scene.width, scene.height, tile, stride, read_as)
