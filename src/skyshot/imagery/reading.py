"""Reads any source of a chip: a file, a PIL image, an array, or a window of a scene."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from skyshot.imagery.arrays import ArraySource
from skyshot.imagery.bands import natural_bands
from skyshot.imagery.fill import find_fill, without_empty_bands
from skyshot.imagery.offsets import sure_offset
from skyshot.imagery.pictures import DAMAGE, bands_last, from_array, from_picture, open_picture, unreadable
from skyshot.imagery.raster import EIGHT_BIT, Raster, check_chip_size
from skyshot.imagery.scenes import Cutout
from skyshot.imagery.source import Source
from skyshot.imagery.sources import FileSource, close_files
from skyshot.support.errors import ImageError

ChipSource = Path | Image.Image | np.ndarray | Cutout | Raster


def read_raster(source: ChipSource, name: str) -> Raster:
    """All the bands of a chip."""
    if isinstance(source, Raster):
        return source
    if isinstance(source, Cutout):
        return source.scene.read(source.window)
    if raster := _in_memory(source, name):
        return raster if raster.units == EIGHT_BIT else _measured(ArraySource.of(raster, name), raster)
    try:
        file: Source = FileSource(Path(str(source)))
        check_chip_size(file.width, file.height, name)
        if file.is_product:
            file = file.only(file.data_bands, natural_bands(file.layout) or ())
        return _measured(file, file.stored(file.whole))
    finally:
        close_files()


def _in_memory(source: object, name: str) -> Raster | None:
    """None for a file that is left to GDAL."""
    if isinstance(source, np.ndarray):
        return from_array(bands_last(source, name), name)
    if not isinstance(source, Image.Image | Path):
        raise ImageError(f"{name} is a {type(source).__name__}. Give a path, a PIL image or a NumPy array.")
    try:
        if isinstance(source, Image.Image):
            return from_picture(source, name)
        if not source.is_dir() and (picture := open_picture(source)):
            with picture:
                return from_picture(picture, name)
    except DAMAGE as error:
        raise unreadable(name, error) from error
    return None


def _measured(source: Source, stored: Raster) -> Raster:
    """Without fill, and in physical units."""
    stored = without_empty_bands(stored, source)
    shown = [number for number in natural_bands(stored.layout) or () if number in stored.numbers]
    fill = find_fill(stored, source, shown or stored.numbers, is_chip=True)
    stored = stored.hiding(fill.covers(stored, source.whole))
    raster = source.true_to(stored).physical(stored)
    return replace(raster, offset=sure_offset(raster), ground=source.ground(source.whole))
