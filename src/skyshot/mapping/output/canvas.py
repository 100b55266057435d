"""What a classified scene hands to the writers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from skyshot.imagery.raster import Raster
from skyshot.imagery.scenes import Scene

BLOCK_ROWS, BLOCK_COLUMNS = 512, 2048

Painter = Callable[[Window], np.ndarray]
"""From a block of a scene to 2 × rows × columns: the class, counted from 1, and the confidence in percent.

Both are 0 where nothing is mapped.
"""


class Canvas(NamedTuple):
    scene: Scene
    overview: Raster
    paint: Painter


def blocks(width: int, height: int) -> Iterator[Window]:
    for top in range(0, height, BLOCK_ROWS):
        for left in range(0, width, BLOCK_COLUMNS):
            yield Window(left, top, min(BLOCK_COLUMNS, width - left), min(BLOCK_ROWS, height - top))


def code_type(classes: int) -> str:
    return "uint8" if classes + 1 <= 255 else "uint16"
