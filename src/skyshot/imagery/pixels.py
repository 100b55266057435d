"""Pixel values as an image holds them, before any scaling."""

from dataclasses import dataclass

import numpy as np

from skyshot.imagery.bands import Layout
from skyshot.support.errors import ImageError

MAX_CHIP_PIXELS = 8192 * 8192

EIGHT_BIT, REFLECTANCE, INTEGER, FLOAT = "8-bit", "reflectance", "16-bit or wider", "floating-point"
# Reflectance from 0 to 0.275 shows land well, and is how EuroSAT's RGB chips were made.
USUAL_REFLECTANCE = (0.0, 0.275)
USUAL_SENTINEL2 = (0.0, 2750.0)


@dataclass(frozen=True)
class Pixels:
    values: np.ndarray
    """Height × width × 3."""
    valid: np.ndarray | None
    """None where every pixel holds data."""
    units: str
    layout: Layout
    ground: float | None = None
    """The side in metres of a square of the same area."""


def units_of(dtype: str) -> str:
    return EIGHT_BIT if dtype == "uint8" else FLOAT if dtype.startswith("float") else INTEGER


def check_chip_size(width: int, height: int, name: str) -> None:
    if not 0 < width * height <= MAX_CHIP_PIXELS:
        raise ImageError(
            f"{name} has {width:,} × {height:,} pixels, and a chip's limit is {MAX_CHIP_PIXELS:,}. "
            "For a whole scene, use `skyshot map`."
        )
