"""The parts of a scene to leave out: clouds, and all that lies outside an area of interest."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio import features
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window
from shapely.affinity import affine_transform, translate

from skyshot.datasets.parts import POLYGON, Parts
from skyshot.datasets.placing import TURNS, Grid, bounds_near, to_pixels
from skyshot.datasets.shapes import CrsLike, Shapes, as_crs, read_shapes
from skyshot.datasets.sources import ShapeSource, files_of, raster_path, source_name
from skyshot.imagery.sources import reading
from skyshot.support.errors import SkyshotError, some
from skyshot.support.progress import log

# Sentinel-2's scene classes: no data, defective, cloud shadow, medium and high cloud, cirrus.
SCL_HIDDEN = (0, 1, 3, 8, 9, 10)
# Landsat's QA_PIXEL bits: fill, dilated cloud, cirrus, cloud, cloud shadow.
QA_HIDDEN = 0b11111
POLYGONS_AT_ONCE = 5000
# In pixels. The fast clip goes wrong on edges that run along its rectangle, so it keeps off round numbers.
MARGIN = 0.3183099


class Polygons:
    """The polygons of a source that lie on a scene, in its pixels. `read` saves reading the source again."""

    def __init__(
        self, source: ShapeSource, scene: Grid, crs: CrsLike = None, read: Shapes | None = None
    ) -> None:
        self.files = files_of(source)
        parts = to_pixels(read or _read_polygons(source, [scene], crs), scene)
        self.parts = parts.shapes[parts.dimensions == POLYGON]
        self.misses = not len(self.parts)
        self._tree = shapely.STRtree(self.parts)

    @cached_property
    def shape(self) -> Any:
        """All the polygons as one, which is slow to make of many."""
        return shapely.union_all(self.parts)

    @cached_property
    def digest(self) -> str:
        """Equal for the same ground, whichever layer or object in memory it came from."""
        return hashlib.sha256(b"".join(shapely.to_wkb(self.parts))).hexdigest()

    def meets(self, boxes: np.ndarray) -> np.ndarray:
        """Which of these Shapely geometries touch a polygon."""
        return np.isin(np.arange(len(boxes)), self._tree.query(boxes, "intersects")[0])

    def within(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        left, top, width, height = window.flatten()
        bounds = left - MARGIN, top - MARGIN, left + width + MARGIN, top + height + MARGIN
        near = self.parts[self._tree.query(shapely.box(*bounds))]
        inside = np.zeros(shape, np.uint8)
        for start in range(0, len(near), POLYGONS_AT_ONCE):
            parts = shapely.clip_by_rect(near[start : start + POLYGONS_AT_ONCE], *bounds)
            # Several times faster than rasterio's own way from Shapely.
            if drawn := [json.loads(text) for text in shapely.to_geojson(parts[shapely.area(parts) > 0])]:
                features.rasterize(drawn, out=inside, transform=_grid(window, shape))
        return inside.astype(bool)


class RasterMask:
    """Hides where it is not zero, on any grid. The sensors' own quality bands are known by their names."""

    digest = ""
    """Nothing but its `files` decides what it hides."""

    def __init__(self, path: Path, scene: Grid) -> None:
        self.path, self.files = path.absolute(), files_of(path)
        self.crs, self.transform = scene.crs, scene.transform
        with reading(path), rasterio.open(path) as mask:
            self.placed = bool(mask.crs and scene.crs)
            if mask.count != 1 or not (self.placed or mask.shape == (scene.height, scene.width)):
                raise SkyshotError(f"The mask {path} needs one band, and a CRS or the size of {scene.name}.")
            self.copies, self.reach = self._cover(mask, scene) if self.placed else ([], 1.0)
        self.misses = not self.reach

    def _cover(self, mask: Any, scene: Grid) -> tuple[list[Affine], float]:
        """The mask's transform in each turn round the Earth, and the share of the scene that it reaches."""
        outline = _outline(mask)
        outline = outline.segmentize(outline.length / 16)  # No edge may look like a jump at 180.
        footprint = Shapes(
            str(self.path), np.array([outline]), lambda _: str(self.path), [], as_crs(mask.crs)
        )
        reach = shapely.union_all(to_pixels(footprint, scene).shapes).area / (scene.width * scene.height)
        turns = [0]
        if mask.crs.is_geographic:
            # GDAL looks for a scene under its own longitudes, or else from -180 to 180.
            sought = _outline(scene) if scene.crs.is_geographic else shapely.box(-180, -90, 180, 90)
            turns += [turn for turn in TURNS[1:] if translate(outline, turn).intersection(sought).area]
        return [Affine.translation(turn, 0) @ mask.transform for turn in turns], reach

    def _values(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        """NaN where the mask says nothing."""
        with reading(self.path), rasterio.open(self.path) as mask:
            if not self.placed:
                return (
                    mask.read(1, window=window, out_shape=shape, masked=True).astype("float32").filled(np.nan)
                )
            transform = self.transform @ _grid(window, shape)
            grid = {"height": shape[0], "width": shape[1], "crs": self.crs, "transform": transform}
            values = np.full(shape, np.nan, np.float32)
            for copy in self.copies:
                if np.isnan(values).any():
                    with WarpedVRT(
                        mask, src_transform=copy, dtype="float32", nodata=np.nan, **grid
                    ) as warped:
                        values = np.where(np.isnan(values), warped.read(1), values)
            return values

    def within(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        values = self._values(window, shape)
        words = self.path.stem.upper()
        if "SCL" in words.split("_"):
            return np.isin(values, SCL_HIDDEN)
        if "QA_PIXEL" in words:
            return np.nan_to_num(values).astype(np.uint16) & QA_HIDDEN != 0
        return np.nan_to_num(values) != 0


Mask = Polygons | RasterMask


def open_aois(source: ShapeSource, scenes: Sequence[Grid], crs: CrsLike = None) -> list[Polygons]:
    """The area of interest on each scene."""
    areas = _on_each(source, scenes, crs)
    if all(area.misses for area in areas):
        raise SkyshotError(
            f"All of {some(scene.name for scene in scenes)} lies outside `aoi=`, {source_name(source)}. "
            "Check the area and its coordinate system."
        )
    return areas


def open_masks(source: ShapeSource, scenes: Sequence[Grid], crs: CrsLike = None) -> Sequence[Mask]:
    """The mask on each scene."""
    path, name = raster_path(source), source_name(source)
    masks: Sequence[Mask] = (
        [RasterMask(path, scene) for scene in scenes] if path else _on_each(source, scenes, crs)
    )
    if missed := [scene.name for scene, mask in zip(scenes, masks, strict=True) if mask.misses]:
        log.warning(
            f"The mask {name} does not reach {some(missed)}, and hides nothing there. "
            "If it should, check the file and its coordinate system."
        )
    for scene, mask in zip(scenes, masks, strict=True):
        if isinstance(mask, RasterMask) and 0 < mask.reach < 0.95:
            log.warning(f"The mask {name} does not reach {1 - mask.reach:.0%} of {scene.name}.")
    return masks


def _on_each(source: ShapeSource, scenes: Sequence[Grid], crs: CrsLike) -> list[Polygons]:
    shapes = _read_polygons(source, scenes, crs)
    return [Polygons(source, scene, read=shapes) for scene in scenes]


def _read_polygons(source: ShapeSource, scenes: Sequence[Grid], crs: CrsLike) -> Shapes:
    shapes = read_shapes(source, crs, near=partial(bounds_near, scenes))
    flat = Parts.of(shapes.geometries).dimensions < POLYGON
    if flat.any():
        if flat.all():
            raise SkyshotError(
                f"There are only points or lines in {shapes.name}, and no polygons. "
                "Buffer them, or draw the area as a polygon."
            )
        log.warning(f"Left out {flat.sum():,} points and lines of {shapes.name}, since they have no area.")
    return shapes


def _outline(grid: Grid) -> Any:
    return affine_transform(shapely.box(0, 0, grid.width, grid.height), grid.transform.to_shapely())


def _grid(window: Window, shape: tuple[int, int]) -> Affine:
    """From a window read at this shape to the scene's pixels."""
    corner = Affine.translation(window.col_off, window.row_off)
    return corner @ Affine.scale(window.width / shape[1], window.height / shape[0])
