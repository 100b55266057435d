"""Scenes in memory: an xarray DataArray, or a picture that Pillow has decoded."""

import hashlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from skyshot.imagery.bands import COLOURS, Layout
from skyshot.imagery.contents import Band
from skyshot.imagery.raster import Raster, looks_like_alpha
from skyshot.imagery.source import Shape, Source, reflectance_scaling
from skyshot.support.errors import ImageError

VALUES_HASHED_AT_ONCE = 2**24
SPATIAL_DIMENSIONS = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"))


class ArraySource(Source):
    """An array of height × width × bands, of which only the parts that are read are computed or loaded."""

    def __init__(
        self,
        name: str,
        array: Any,
        layout: Layout,
        crs: CRS | None = None,
        transform: Affine | None = None,
        valid: np.ndarray | None = None,
    ) -> None:
        self.name, self.layout, self._array, self._valid = name, layout, array, valid
        self.bands = {number: Band("", number) for number in range(1, array.shape[2] + 1)}
        self._place(array.shape[:2], crs, transform or Affine.identity(), layout.dtype)

    @staticmethod
    def of(raster: Raster, name: str) -> ArraySource:
        return ArraySource(name, raster.values, raster.layout, valid=raster.valid)

    def stored(self, window: Window, shape: Shape | None = None, smooth: bool = False) -> Raster:
        rows, columns = window.toslices()
        if shape and shape != (window.height, window.width):
            rows, columns = (
                part.start + ((np.arange(count) + 0.5) * (part.stop - part.start) / count).astype(int)
                for part, count in zip((rows, columns), shape, strict=True)
            )
        part = self._array[rows][:, columns]
        valid = None if self._valid is None else self._valid[rows][:, columns]
        if self.alpha:
            valid = np.asarray(part[:, :, self.alpha - 1]) > 0
        return self._raster(np.asarray(part[:, :, [number - 1 for number in self.bands]]), valid)

    def stamp(self) -> object:
        if getattr(self._array, "chunks", None):
            # Dask names an array by a hash of how it is made, which saves making it.
            return self._array.data.name
        digest = hashlib.sha256(b"" if self._valid is None else self._valid.tobytes())
        step = max(1, VALUES_HASHED_AT_ONCE // (self.width * self._array.shape[2]))
        for top in range(0, self.height, step):
            digest.update(np.ascontiguousarray(self._array[top : top + step]).data)
        return digest.hexdigest()


def is_xarray(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)


def from_xarray(array: Any) -> ArraySource:
    """By rioxarray's conventions. A Dataset's variables are its bands."""
    import rioxarray  # noqa: F401

    if hasattr(array, "data_vars"):
        first = next(iter(array.data_vars.values()))
        array = array.to_dataarray("band").assign_attrs(first.attrs) if len(array) > 1 else first
    name = "The array" + (f" {array.name!r}" if array.name else "")
    spatial = next((pair for pair in SPATIAL_DIMENSIONS if set(pair) <= set(array.dims)), None)
    others = [each for each in array.dims if each not in (spatial or ()) and array.sizes[each] > 1]
    if not spatial or len(others) > 1 or array.dtype.kind not in "uif" or not array.size:
        raise ImageError(
            f"{name} has the dimensions {dict(array.sizes)} of {array.dtype}. Give numbers along y, x and at "
            "most one more dimension, of bands: select a single time, for example."
        )
    if others == ["time"]:
        raise ImageError(f"{name} has {array.sizes['time']} times. Select one, or rename them as bands.")
    rio = array.rio.set_spatial_dims(spatial[1], spatial[0], inplace=False).rio
    placed = all(each in array.coords for each in spatial)
    transform = rio.transform(recalc=placed)
    if placed and any(_is_uneven(array[each].values) for each in spatial):
        raise ImageError(f"{name} has unevenly spaced coordinates. Put it on a grid with `rio.reproject`.")
    count = array.sizes[others[0]] if others else 1
    values = array.squeeze([each for each in array.dims if each not in (*spatial, *others)]).variable
    values = values.transpose(*spatial, *others) if others else values.set_dims([*spatial, "band"])
    rgb_first = count == 4 and array.dtype == np.uint8
    colours = [*COLOURS, "alpha"] if rgb_first else ["undefined"] * count
    layout = Layout(colours, array.dtype.name, _band_names(array, others[0]) if others else ())
    source = ArraySource(name, values, layout, None if transform.is_identity else rio.crs, transform)
    scale, offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
    scaling = reflectance_scaling(array.dtype.name, float(scale), float(offset))
    nodata = None if rio.nodata is None or np.isnan(rio.nodata) else float(rio.nodata)
    source.bands = {number: Band("", number, scaling, nodata) for number in source.bands}
    step = max(1, max(source.width, source.height) // 256)
    if rgb_first and looks_like_alpha(np.asarray(values[::step, ::step, 3])):
        source.alpha = 4
    return source


def _is_uneven(coordinates: np.ndarray) -> bool:
    even = np.linspace(coordinates[0], coordinates[-1], len(coordinates))
    return len(even) > 2 and bool(np.abs(coordinates - even).max() > abs(even[1] - even[0]) / 2)


def _band_names(array: Any, dimension: str) -> Sequence[str | None]:
    labels = array[dimension].values.tolist()
    if all(isinstance(label, str) for label in labels):
        return list(labels)
    names = array.attrs.get("long_name")
    if not isinstance(names, tuple | list):
        return ()
    # A selection of bands keeps the names of all, and the numbers of those selected.
    if all(isinstance(label, int) and 1 <= label <= len(names) for label in labels):
        return [names[label - 1] for label in labels]
    return list(names) if len(names) == len(labels) else ()
