"""The part of a scene that is mapped."""

from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from skyshot.imagery.raster import Raster
from skyshot.imagery.scenes import Scene
from skyshot.mapping.exclusions import Polygons, RasterMask


@dataclass(frozen=True)
class Coverage:
    scene: Scene
    aoi: Polygons | None = None
    mask: Polygons | RasterMask | None = None

    def read(self, window: Window, shape: tuple[int, int] | None = None) -> Raster:
        """What the encoders see. The ground outside the area of interest stays, as context."""
        return self.masked(self.scene.read(window, shape), window)

    def masked(self, raster: Raster, window: Window) -> Raster:
        """A raster of this window, with what the mask hides as nodata."""
        return raster.hiding(self.mask.within(window, raster.values.shape[:2])) if self.mask else raster

    def usable(self, window: Window) -> np.ndarray:
        """Which pixels get a class."""
        shape = window.height, window.width
        usable = self.aoi.within(window, shape) if self.aoi else np.ones(shape, bool)
        if usable.any():
            usable &= self.scene.valid(window)
        return usable & ~self.mask.within(window, shape) if self.mask and usable.any() else usable
