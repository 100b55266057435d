"""Pictures, as Pillow reads them, and NumPy arrays."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from skyshot.imagery.bands import COLOURS, MOST_MULTISPECTRAL, Layout
from skyshot.imagery.raster import Raster, check_chip_size, looks_like_alpha, units_of
from skyshot.support.errors import ImageError, first_line

# Pillow is the faster for these, and follows a camera's orientation tag. GDAL reads everything else.
PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "AVIF")
SIDECARS = (".aux.xml", ".msk")
DAMAGE = (OSError, SyntaxError, ValueError, EOFError)


def unreadable(name: str, error: Exception) -> ImageError:
    if isinstance(error, ImageError):
        return error
    cause = getattr(error, "strerror", None) or first_line(error)
    return ImageError(f"{name} cannot be read as an image ({cause}). Replace or remove it.")


def open_picture(path: Path) -> Image.Image | None:
    try:
        picture = Image.open(path, formats=PICTURE_FORMATS)
    except Image.UnidentifiedImageError, Image.DecompressionBombError:
        return None
    # Pillow would silently drop the low byte of a 16-bit PNG, and knows nothing of GDAL's sidecars.
    deep = picture.format == "PNG" and ";16" in str(picture.tile[0].args)
    if deep or any(Path(f"{path}{suffix}").exists() for suffix in SIDECARS):
        picture.close()
        return None
    return picture


def from_picture(picture: Image.Image, name: str) -> Raster:
    check_chip_size(picture.width, picture.height, name)
    if picture.getexif():
        picture = ImageOps.exif_transpose(picture)
    if picture.mode != "RGB" and not picture.mode.startswith(("I", "F")):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    elif picture.has_transparency_data and picture.mode == "RGB":
        picture = picture.convert("RGBA")
    return from_array(np.asarray(picture), name, has_alpha=picture.mode == "RGBA")


def from_array(array: np.ndarray, name: str, has_alpha: bool = False) -> Raster:
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim != 3 or array.dtype.kind not in "uif":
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
    valid, numbers = np.all(masks, axis=0), tuple(range(1, count + 1))
    return Raster(values, None if valid.all() else valid, units_of(layout.dtype), layout, numbers)


def bands_last(array: np.ndarray, name: str) -> np.ndarray:
    """An array in either order, rasterio's or Pillow's, as height × width × bands."""
    if array.ndim != 3 or array.shape[2] <= 4 or array.shape[0] == array.shape[1]:
        return array
    first, middle, last = array.shape
    if first <= MOST_MULTISPECTRAL < last or (middle == last and (first < last or last > MOST_MULTISPECTRAL)):
        return np.moveaxis(array, 0, 2)
    if last > max(first, MOST_MULTISPECTRAL):
        raise ImageError(
            f"{name} has shape {array.shape}, which does not show whether its bands come first or last. "
            "Give a square array, or a file."
        )
    return array
