"""The square pictures of a chip that an encoder sees."""

import math
import random
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from skyshot.imagery.raster import pixels_digest

BICUBIC = Image.Resampling.BICUBIC

# The eight symmetries of a square, ordered so that the first few differ most.
SYMMETRIES = (
    None,
    Image.Transpose.ROTATE_90,
    Image.Transpose.FLIP_TOP_BOTTOM,
    Image.Transpose.TRANSVERSE,
    Image.Transpose.ROTATE_180,
    Image.Transpose.ROTATE_270,
    Image.Transpose.FLIP_LEFT_RIGHT,
    Image.Transpose.TRANSPOSE,
)


@dataclass(frozen=True)
class View:
    symmetry: int = 0
    """Which of the eight flips and quarter turns."""
    crop: int | None = None
    """The number of a random crop and mirror. The same number and pixels give the same crop."""
    min_area: float = 0.08
    """The smallest share of the chip that a random crop keeps."""
    framing: Literal["whole", "centre"] = "whole"
    """How a long chip becomes a square: all of it, stretched, or its centre as in published CLIP code."""

    def key(self, square: bool) -> str:
        """Views with equal keys give the same of a picture, which may be square or not."""
        crop = "" if self.crop is None else f"{self.crop}@{self.min_area}"
        return f"{self.symmetry}/{crop}/{'' if square else self.framing}"

    def render(self, image: Image.Image, size: int) -> np.ndarray:
        """The view of an RGB picture as uint8 pixels, size × size × 3."""
        if self.crop is not None:
            draw = random.Random(f"{pixels_digest(np.asarray(image))}/{self.crop}")
            if self.framing == "whole":  # Crops come from the square that prediction sees.
                image = image.resize((max(image.size),) * 2, BICUBIC)
            image = _random_crop(image, self.min_area, draw)
        elif self.framing == "centre":
            image = _centre_crop(image, size)
        image = image.resize((size, size), BICUBIC)
        symmetry = SYMMETRIES[self.symmetry]
        return np.asarray(image if symmetry is None else image.transpose(symmetry))


def _centre_crop(image: Image.Image, size: int) -> Image.Image:
    width, height = (int(size * side / min(image.size)) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return image.resize((width, height), BICUBIC).crop((left, top, left + size, top + size))


def _random_crop(image: Image.Image, min_area: float, draw: random.Random) -> Image.Image:
    """The CoOp protocol's augmentation: a box of aspect 3/4 to 4/3, mirrored half of the time."""
    width, height = (
        min(image.width, round(image.height * 4 / 3)),
        min(image.height, round(image.width * 4 / 3)),
    )
    left, top = (image.width - width) // 2, (image.height - height) // 2
    for _ in range(10):
        area = image.width * image.height * draw.uniform(min_area, 1)
        aspect = math.exp(draw.uniform(math.log(3 / 4), math.log(4 / 3)))
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= image.width and 0 < down <= image.height:
            width, height = across, down
            left, top = draw.randint(0, image.width - width), draw.randint(0, image.height - height)
            break
    image = image.crop((left, top, left + width, top + height))
    return ImageOps.mirror(image) if draw.random() < 0.5 else image
