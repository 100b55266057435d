"""Tells chips from scenes."""

import math
from pathlib import Path
from typing import Any

from skyshot.imagery.arrays import is_xarray
from skyshot.imagery.band_files import band_file
from skyshot.imagery.contents import is_remote
from skyshot.imagery.opening import open_sources
from skyshot.imagery.products import METADATA, is_product
from skyshot.imagery.search import is_image
from skyshot.support.errors import ImageError, SkyshotError, UsageError

# Shrunk to an encoder's input, a larger raster has lost most of what it shows.
LARGEST_CHIP = 1024 * 1024
MOST_BAND_FILES = 20


def are_scenes(inputs: list[Any]) -> bool:
    """One raster is a scene, and so are several large ones. A folder of images is chips."""
    if not inputs:
        raise UsageError("Give images, folders of images or a scene to search.")
    files = [each for each in inputs if isinstance(each, Path)]
    for file in files:
        if not file.exists():
            raise SkyshotError(f"{file} does not exist. Check the path.")
    if any(map(_is_never_chip, inputs)):
        return True
    if len(files) < len(inputs) or any(each.is_dir() for each in files):
        return False
    return len(files) == 1 or _are_bands(files) or all(map(_is_large, files))


def _is_never_chip(given: Any) -> bool:
    if not isinstance(given, Path):
        return is_remote(given) or is_xarray(given)
    if not given.is_dir():
        return is_product(given)
    inside = sorted(given.iterdir())
    return any(METADATA.search(each.name) for each in inside) or _are_bands(
        [each for each in inside if is_image(each.name)]
    )


def _are_bands(files: list[Path]) -> bool:
    """Whether they are named as the bands of one scene, and are grey rasters of the same ground."""
    named = [each for each in files[: MOST_BAND_FILES + 1] if band_file(str(each))]
    if not 1 < len(named) <= len(files) <= MOST_BAND_FILES:
        return False
    first, last = (open_sources([each])[0] for each in (named[0], named[-1]))
    apart = math.dist(*((each.transform.c, each.transform.f) for each in (first, last)))
    return bool(first.layout.is_grey and first.crs and apart < 2 * abs(first.transform.determinant) ** 0.5)


def _is_large(file: Path) -> bool:
    try:
        [source] = open_sources([file])
    except ImageError:  # As a chip, it is reported and the others are still ranked.
        return False
    return source.width * source.height > LARGEST_CHIP
