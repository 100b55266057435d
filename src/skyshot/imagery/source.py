"""A source: a grid of bands that can be read a window at a time, wherever they lie."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from skyshot.imagery.bands import Bands, Layout, require_bands
from skyshot.imagery.contents import Band
from skyshot.imagery.ground import pixel_areas
from skyshot.imagery.offsets import OFFSET, lacks_offset
from skyshot.imagery.raster import REFLECTANCE, Raster, units_of

Shape = tuple[int, int]
"""Rows and columns."""


class Source(ABC):
    name: str
    bands: dict[int, Band]
    layout: Layout
    files: Sequence[Path] = ()
    alpha: int | None = None
    """The number of a band that hides pixels."""
    is_product = is_lossy = is_remote = has_overviews = unrectified = False
    _shown: Sequence[int] = ()

    @abstractmethod
    def stored(self, window: Window, shape: Shape | None = None, smooth: bool = False) -> Raster:
        """A window's values as they are stored, with only masks and alpha as nodata.

        With a `shape`, pixels are picked, or averaged if `smooth` and the source has overviews.
        """

    @abstractmethod
    def stamp(self) -> object:
        """A value that changes when the content does."""

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def units(self) -> str:
        scaled = all(self.bands[number].to_reflectance for number in self._shown or self.bands)
        return REFLECTANCE if scaled else units_of(self.layout.dtype)

    @property
    def data_bands(self) -> Bands:
        """The bands that measure the ground's colours."""
        numbers = [each for each in self.bands if each != self.alpha and not self.layout.is_auxiliary(each)]
        scaled = [each for each in numbers if self.is_product and self.bands[each].to_reflectance]
        return tuple(scaled or numbers or self.bands)

    def ground(self, window: Window) -> float | None:
        return self.metres and self.metres * (window.width * window.height) ** 0.5

    def only(self, numbers: Sequence[int], shown: Sequence[int] = ()) -> Source:
        """The same source with fewer bands, on the finest grid among the `shown` ones and in their units."""
        require_bands(tuple(numbers), self.bands, self.name)
        fewer = copy.copy(self)
        fewer.bands = {number: self.bands[number] for number in numbers}
        fewer._shown = [number for number in shown if number in numbers] or numbers
        fewer._take_grid(fewer._shown)
        return fewer

    def true_to(self, stored: Raster) -> Source:
        """Without Sentinel-2's offset in its scaling, if these values show that it is already taken off."""
        scalings = {number: band.to_reflectance for number, band in self.bands.items() if band.to_reflectance}
        numbers = [each for each, (scale, add) in scalings.items() if np.isclose(add, -OFFSET * scale)]
        numbers = [number for number in numbers if number in stored.numbers]
        if not numbers or not lacks_offset(stored.only(numbers)):
            return self
        corrected = copy.copy(self)
        corrected.bands = self.bands | {
            each: self.bands[each]._replace(to_reflectance=(scalings[each][0], 0.0)) for each in numbers
        }
        return corrected

    def physical(self, stored: Raster) -> Raster:
        """Stored values in the source's units."""
        if self.units != REFLECTANCE:
            return stored
        scalings = [self.bands[number].to_reflectance or (1, 0) for number in stored.numbers]
        scale, offset = np.array(scalings, np.float32).T
        return replace(stored, values=stored.values.astype(np.float32) * scale + offset, units=REFLECTANCE)

    def _take_grid(self, numbers: Sequence[int]) -> None:  # noqa: B027
        """Follow these bands, where bands can differ in resolution."""

    def _place(self, shape: Sequence[int], crs: CRS | None, transform: Affine, dtype: str) -> None:
        (self.height, self.width), self.crs, self.transform = shape, crs, transform
        area = pixel_areas(crs, transform, np.array([self.width // 2]), np.array([self.height // 2]))
        self.metres = None if area is None else float(np.sqrt(area[0]))
        self.layout = replace(self.layout, dtype=dtype, metres=self.metres)

    def _raster(self, values: np.ndarray, valid: np.ndarray | None) -> Raster:
        valid = None if valid is None or valid.all() else valid
        return Raster(values, valid, units_of(self.layout.dtype), self.layout, tuple(self.bands))


def reflectance_scaling(dtype: str, scale: float, offset: float) -> tuple[float, float] | None:
    """A file's own scale is applied where it brings whole numbers down to about 1."""
    applies = units_of(dtype) == units_of("uint16") and 0 < scale <= 1e-3 and abs(offset) < 1
    return (scale, offset) if applies else None
