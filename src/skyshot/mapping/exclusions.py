"""The parts of a scene to leave out: clouds, and all that lies outside an area of interest."""

from pathlib import Path

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio import features, windows
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from skyshot.datasets.vectors import read_shapes
from skyshot.imagery.scenes import Scene, reading
from skyshot.imagery.search import is_image
from skyshot.support.errors import SkyshotError

# Sentinel-2's scene classes: no data, defective, cloud shadow, medium and high cloud, cirrus.
SCL_HIDDEN = (0, 1, 3, 8, 9, 10)
# Landsat's QA_PIXEL bits: fill, dilated cloud, cirrus, cloud, cloud shadow.
QA_HIDDEN = 0b11111


class Polygons:
    def __init__(self, path: Path, scene: Scene) -> None:
        self.shape = shapely.union_all(read_shapes(path, scene))
        if not self.shape.area:
            raise SkyshotError(f"{path} holds no polygons near {scene.name}. Check its shapes.")

    def within(self, window: Window) -> np.ndarray:
        left, top, width, height = window.flatten()
        part = shapely.clip_by_rect(self.shape, left, top, left + width, top + height)
        if not part.area:
            return np.zeros((height, width), bool)
        return features.geometry_mask([part], (height, width), Affine.translation(left, top), invert=True)


class RasterMask:
    """Hides where it is not zero, on any grid. The sensors' own quality bands are known by their names."""

    def __init__(self, path: Path, scene: Scene) -> None:
        self.path, self.scene = path.absolute(), scene
        with reading(path), rasterio.open(path) as mask:
            self.placed = bool(mask.crs and scene.crs)
            if mask.count != 1 or not (self.placed or mask.shape == (scene.height, scene.width)):
                raise SkyshotError(f"The mask {path} needs one band, and a CRS or the size of {scene.name}.")

    def within(self, window: Window) -> np.ndarray:
        with reading(self.path), rasterio.open(self.path) as mask:
            if self.placed:
                grid = {"width": window.width, "height": window.height, "crs": self.scene.crs}
                transform = windows.transform(window, self.scene.transform)
                with WarpedVRT(mask, transform=transform, src_nodata=None, nodata=None, **grid) as warped:
                    values = warped.read(1)
            else:
                values = mask.read(1, window=window)
        words = self.path.stem.upper()
        if "SCL" in words.split("_"):
            return np.isin(values, SCL_HIDDEN)
        if "QA_PIXEL" in words:
            return values.astype(np.uint16) & QA_HIDDEN != 0
        return np.nan_to_num(values) != 0


def open_mask(path: Path, scene: Scene) -> Polygons | RasterMask:
    return RasterMask(path, scene) if is_image(path.name) else Polygons(path, scene)
