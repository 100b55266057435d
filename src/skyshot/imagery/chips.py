"""A chip is one image to classify, decoded only when its pixels are needed."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from skyshot.support.errors import ImageError, first_line, some
from skyshot.support.progress import progress

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


class Chip:
    def __init__(self, source: ImageLike) -> None:
        self.source = Path(source) if isinstance(source, str | os.PathLike) else source
        self.name = str(source) if isinstance(self.source, Path) else "An image in memory"

    def image(self) -> Image.Image:
        """The chip as 8-bit RGB."""
        try:
            if isinstance(self.source, Path):
                with Image.open(self.source) as image:
                    return _rgb(ImageOps.exif_transpose(image))
            return _rgb(Image.fromarray(self.source) if isinstance(self.source, np.ndarray) else self.source)
        except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
            raise ImageError(
                f"{self.name} cannot be read as an image ({first_line(error)}). Replace or remove it."
            ) from error

    @cached_property
    def identity(self) -> tuple[str, bool]:
        """A hash of the pixels, whatever file holds them, and whether they form a square."""
        image = self.image()
        digest = hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()[:32]
        return digest, image.width == image.height

    @property
    def digest(self) -> str:
        return self.identity[0]

    def fault(self) -> ImageError | None:
        """Why the chip cannot be used, if it cannot."""
        try:
            _ = self.identity
        except ImageError as error:
            return error
        return None


def require_readable(chips: Sequence[Chip]) -> None:
    """Find every bad image before the long work starts."""
    faults = {}
    with progress("Reading images", len(chips)) as advance:
        for chip in chips:
            if fault := chip.fault():
                faults[chip.name] = fault
            advance(1)
    if faults:
        first, *others = faults
        raise ImageError(f"{faults[first]}" + (f" Also unusable: {some(others)}." if others else ""))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        raise ValueError("it has more than 8 bits a band")
    return image.convert("RGB")
