"""Reads any source of a chip: a file, a PIL image, an array, or a window of a scene."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from skyshot.imagery.bands import COLOURS, Bands, Layout, choose_bands
from skyshot.imagery.pixels import Pixels, check_chip_size, units_of
from skyshot.imagery.scenes import Cutout, Scene, Window, close_files
from skyshot.support.errors import ImageError, first_line

Source = Path | Image.Image | np.ndarray | Cutout | Pixels

# Pillow is the faster for these, and follows a camera's orientation tag. GDAL reads everything else.
PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF")
SIDECARS = (".aux.xml", ".msk")


def read_pixels(source: Source, bands: Bands | str | None, name: str) -> Pixels:
    if isinstance(source, Pixels):
        return source
    if isinstance(source, Cutout):
        return source.scene.read(source.window)
    if isinstance(source, np.ndarray):
        return _from_array(source, bands, name)
    try:
        if isinstance(source, Image.Image):
            return _from_picture(source, bands, name)
        if not isinstance(source, Path):
            raise ImageError(
                f"{name} is a {type(source).__name__}. Give a path, a PIL image or a NumPy array."
            )
        if not source.is_dir() and (picture := _open_picture(source)):
            with picture:
                return _from_picture(picture, bands, name)
    except ImageError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise ImageError(f"{name} cannot be read as an image ({cause}). Replace or remove it.") from error
    scene = Scene(source, bands)
    check_chip_size(scene.width, scene.height, name)
    try:
        return scene.read(Window(0, 0, scene.width, scene.height))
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


def _from_picture(picture: Image.Image, bands: Bands | str | None, name: str) -> Pixels:
    check_chip_size(picture.width, picture.height, name)
    if picture.getexif():
        picture = ImageOps.exif_transpose(picture)
    if picture.mode != "RGB" and not picture.mode.startswith(("I", "F")):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    elif picture.has_transparency_data and picture.mode == "RGB":
        picture = picture.convert("RGBA")
    return _from_array(np.asarray(picture), bands, name, has_alpha=picture.mode == "RGBA")


def _from_array(array: np.ndarray, bands: Bands | str | None, name: str, has_alpha: bool = False) -> Pixels:
    array = array[..., None] if array.ndim == 2 else array
    bands_first = array.ndim == 3 and array.shape[0] <= 13 < array.shape[2] and bands is None
    if array.ndim != 3 or array.dtype.kind not in "uif" or bands_first:
        raise ImageError(
            f"{name} has shape {array.shape} of {array.dtype}. Give numbers, height × width × bands."
        )
    check_chip_size(array.shape[1], array.shape[0], name)
    count = array.shape[2]
    rgb_first = has_alpha or (count == 4 and array.dtype == np.uint8)
    layout = Layout([*COLOURS, "alpha"] if rgb_first else ["undefined"] * count, array.dtype.name)
    numbers = choose_bands(layout, bands, name)
    values = array if numbers == (1, 2, 3) and count == 3 else array[..., [n - 1 for n in numbers * 3][:3]]
    masks: list[Any] = [array[..., 3] > 0] if has_alpha and bands is None else []
    if np.ma.isMaskedArray(values):
        masks.append(~np.ma.getmaskarray(values).all(axis=-1))
    values = np.asarray(values)
    if values.dtype.kind == "f":
        masks.append(np.isfinite(values).all(axis=-1))
    valid = np.all(masks, axis=0)
    return Pixels(values, None if valid.all() else valid, units_of(layout.dtype), layout)
