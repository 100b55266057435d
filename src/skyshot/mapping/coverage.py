"""The part of a scene that is mapped."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from rasterio.windows import Window

from skyshot.imagery.overviews import overview_shape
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

    def masked_overview(self, overview: Raster) -> Raster:
        """The scene's overview, with what the mask hides as nodata."""
        scene = self.scene
        if not (self.mask and scene.patches):
            return self.masked(overview, scene.whole)
        rows, columns = overview.values.shape[:2]
        hidden = self.mask.within(scene.whole, (rows, columns))
        down, across = (
            scene.patches.rows * rows // scene.height,
            scene.patches.columns * columns // scene.width,
        )
        return overview.hiding(hidden[down][:, across])

    def true_overview(self, overview: Raster) -> Raster:
        """An overview in which the mapped ground lies in its place, as it does not in one made of patches."""
        scene = self.scene
        if not scene.patches:
            return overview
        shape = overview_shape(scene.source, max(overview.values.shape[:2]))
        if not self.aoi:
            return scene.thinned(scene.whole, shape)
        steps, parts = np.divide((scene.width, scene.height), shape[::-1]), self.aoi.parts
        values, valid = np.zeros((*shape, len(scene.numbers)), overview.values.dtype), np.zeros(shape, bool)
        for bounds in shapely.bounds(parts).reshape(-1, 2, 2) / steps:
            left, top = np.floor(bounds[0]).clip(0, shape[::-1]).astype(int)
            right, bottom = np.ceil(bounds[1]).clip(0, shape[::-1]).astype(int)
            cells = slice(top, bottom), slice(left, right)
            if not valid[cells].all():
                (x, y), (x_end, y_end) = (
                    (np.array([(left, top), (right, bottom)]) * steps).astype(int).tolist()
                )
                part = scene.thinned(Window(x, y, x_end - x, y_end - y), (bottom - top, right - left))
                values[cells], valid[cells] = part.values, True if part.valid is None else part.valid
        return replace(overview, values=values, valid=valid)

    def usable(self, window: Window) -> np.ndarray:
        """Which pixels get a class."""
        shape = window.height, window.width
        usable = self.aoi.within(window, shape) if self.aoi else np.ones(shape, bool)
        if usable.any():
            usable &= self.scene.valid(window)
        return usable & ~self.mask.within(window, shape) if self.mask and usable.any() else usable
