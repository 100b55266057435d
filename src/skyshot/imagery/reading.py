"""Reads any source of a chip: a file, a PIL image, an array, or a window of a scene."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from rasterio.windows import Window

from skyshot.imagery.bands import COLOURS, Layout
from skyshot.imagery.raster import Raster, check_chip_size, looks_like_alpha, units_of
from skyshot.imagery.scenes import Cutout
from skyshot.imagery.sources import Source, close_files
from skyshot.support.errors import ImageError, first_line

ChipSource = Path | Image.Image | np.ndarray | Cutout | Raster

# Pillow is the faster for these, and follows a camera's orientation tag. GDAL reads everything else.
PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF")
SIDECARS = (".aux.xml", ".msk")


def read_raster(source: ChipSource, name: str) -> Raster:
    """All the bands of a chip."""
    if isinstance(source, Raster):
        return source
    if isinstance(source, Cutout):
        return source.scene.read(source.window)
    if isinstance(source, np.ndarray):
        return _from_array(source, name)
    try:
        if isinstance(source, Image.Image):
            return _from_picture(source, name)
        if not isinstance(source, Path):
            raise ImageError(
                f"{name} is a {type(source).__name__}. Give a path, a PIL image or a NumPy array."
            )
        if not source.is_dir() and (picture := _open_picture(source)):
            with picture:
                return _from_picture(picture, name)
    except ImageError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise ImageError(f"{name} cannot be read as an image ({cause}). Replace or remove it.") from error
    try:
        file = Source(source)
        check_chip_size(file.width, file.height, name)
        return file.read(Window(0, 0, file.width, file.height))
    finally:
        close_files()


def _open_picture(path: Path) -> Image.Image | None:
    try:
        picture = Image.open(path, formats=PICTURE_FORMATS)
    except (Image.UnidentifiedImageError, Image.DecompressionBombError):
        return None
    # Pillow would silently drop the low byte of a 16-bit PNG, and knows nothing of GDAL's sidecars.
    deep = picture.format == "PNG" and ";16" in str(picture.tile[0].args)
    if deep or any(Path(f"{path}{suffix}").exists() for suffix in SIDECARS):
        picture.close()
        return None
    return picture


def _from_picture(picture: Image.Image, name: str) -> Raster:
    check_chip_size(picture.width, picture.height, name)
    if picture.getexif():
        picture = ImageOps.exif_transpose(picture)
    if picture.mode != "RGB" and not picture.mode.startswith(("I", "F")):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    elif picture.has_transparency_data and picture.mode == "RGB":
        picture = picture.convert("RGBA")
    return _from_array(np.asarray(picture), name, has_alpha=picture.mode == "RGBA")


def _from_array(array: np.ndarray, name: str, has_alpha: bool = False) -> Raster:
    array = array[..., None] if array.ndim == 2 else array
    bands_first = array.ndim == 3 and array.shape[0] <= 13 < array.shape[2]
    if array.ndim != 3 or array.dtype.kind not in "uif" or bands_first:
        raise ImageError(
            f"{name} has shape {array.shape} of {array.dtype}. Give numbers, height × width × bands."
        )
    check_chip_size(array.shape[1], array.shape[0], name)
    count, values = array.shape[2], np.asarray(array)
    rgb_first = count == 4 and array.dtype == np.uint8
    layout = Layout([*COLOURS, "alpha"] if rgb_first else ["undefined"] * count, array.dtype.name)
    masks: list[Any] = [values[..., 3] > 0] if has_alpha and looks_like_alpha(values[..., 3]) else []
    if np.ma.isMaskedArray(array):
        masks.append(~np.ma.getmaskarray(array).all(axis=-1))
    if values.dtype.kind == "f":
        masks.append(np.isfinite(values).all(axis=-1))
    valid, numbers = np.all(masks, axis=0), tuple(range(1, count + 1))
    return Raster(values, None if valid.all() else valid, units_of(layout.dtype), layout, numbers)
