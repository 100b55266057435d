"""The parts of a scene to leave out: clouds, and all that lies outside an area of interest."""

from pathlib import Path

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio import features
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from skyshot.datasets.vectors import read_shapes
from skyshot.imagery.scenes import Scene
from skyshot.imagery.search import is_image
from skyshot.imagery.sources import reading
from skyshot.support.errors import SkyshotError
from skyshot.support.progress import log

# Sentinel-2's scene classes: no data, defective, cloud shadow, medium and high cloud, cirrus.
SCL_HIDDEN = (0, 1, 3, 8, 9, 10)
# Landsat's QA_PIXEL bits: fill, dilated cloud, cirrus, cloud, cloud shadow.
QA_HIDDEN = 0b11111


class Polygons:
    def __init__(self, path: Path, scene: Scene) -> None:
        self.shape = shapely.union_all(read_shapes(path, scene))
        if not self.shape.area:
            raise SkyshotError(f"{path} holds no polygons near {scene.name}. Check its shapes.")

    def within(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        left, top, width, height = window.flatten()
        part = shapely.clip_by_rect(self.shape, left, top, left + width, top + height)
        if not part.area:
            return np.zeros(shape, bool)
        return features.geometry_mask([part], shape, _grid(window, shape), invert=True)


class RasterMask:
    """Hides where it is not zero, on any grid. The sensors' own quality bands are known by their names."""

    def __init__(self, path: Path, scene: Scene) -> None:
        self.path, self.scene = path.absolute(), scene
        with reading(path), rasterio.open(path) as mask:
            self.placed, self.nodata = bool(mask.crs and scene.crs), mask.nodata
            if mask.count != 1 or not (self.placed or mask.shape == (scene.height, scene.width)):
                raise SkyshotError(f"The mask {path} needs one band, and a CRS or the size of {scene.name}.")
        whole = self._values(Window(0, 0, scene.width, scene.height), (60, 60))
        if self.placed and self.nodata is None and np.isnan(whole).mean() > 0.05:
            log.warning(f"The mask {path} does not reach {np.isnan(whole).mean():.0%} of {scene.name}.")

    def _values(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        """NaN where the mask says nothing."""
        with reading(self.path), rasterio.open(self.path) as mask:
            if not self.placed:
                return (
                    mask.read(1, window=window, out_shape=shape, masked=True).astype("float32").filled(np.nan)
                )
            transform = self.scene.transform @ _grid(window, shape)
            grid = {"height": shape[0], "width": shape[1], "crs": self.scene.crs, "transform": transform}
            with WarpedVRT(mask, dtype="float32", nodata=np.nan, **grid) as warped:
                return warped.read(1)

    def within(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        values = self._values(window, shape)
        words = self.path.stem.upper()
        if "SCL" in words.split("_"):
            return np.isin(values, SCL_HIDDEN)
        if "QA_PIXEL" in words:
            return np.nan_to_num(values).astype(np.uint16) & QA_HIDDEN != 0
        return np.nan_to_num(values) != 0


def _grid(window: Window, shape: tuple[int, int]) -> Affine:
    """From a window read at this shape to the scene's pixels."""
    corner = Affine.translation(window.col_off, window.row_off)
    return corner @ Affine.scale(window.width / shape[1], window.height / shape[0])


def open_mask(path: Path, scene: Scene) -> Polygons | RasterMask:
    return RasterMask(path, scene) if is_image(path.name) else Polygons(path, scene)
