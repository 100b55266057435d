"""What a classified scene hands to the writers."""

from collections.abc import Callable, Iterable
from itertools import compress, product
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.windows import Window

from skyshot.imagery.raster import Raster
from skyshot.imagery.scenes import Scene
from skyshot.mapping.exclusions import Polygons

BLOCK_ROWS, BLOCK_COLUMNS = 512, 2048

Painter = Callable[[Window], np.ndarray]
"""From a block of a scene to planes × rows × columns.

The first plane is the class's position, counted from 1, with 0 for unmapped and C + 1 for unsure. The second
is the confidence, 1 to 100. If probabilities were asked for, a plane for each class follows, in percent.
"""


class Canvas(NamedTuple):
    scene: Scene
    overview: Raster
    paint: Painter
    aoi: Polygons | None = None
    """No block outside it is painted."""

    def blocks(self) -> list[Window]:
        every = blocks(self.scene.width, self.scene.height, [self.scene.whole])
        if self.aoi is None:
            return every
        left, top, width, height = np.array([block.flatten() for block in every]).T
        return list(compress(every, self.aoi.meets(shapely.box(left, top, left + width, top + height))))


def blocks(width: int, height: int, parts: Iterable[Window]) -> list[Window]:
    """The blocks of a raster that meet some parts of it, row by row."""
    return [
        Window(left, top, min(BLOCK_COLUMNS, width - left), min(BLOCK_ROWS, height - top))
        for top, left in sorted(corners(parts, BLOCK_ROWS, BLOCK_COLUMNS))
        if 0 <= top < height and 0 <= left < width
    ]


def corners(parts: Iterable[Window], rows: int, columns: int) -> set[tuple[int, int]]:
    """The top and left of each cell of this size that meets one of the parts."""
    found: set[tuple[int, int]] = set()
    for (top, bottom), (left, right) in (part.toranges() for part in parts):
        found.update(
            product(range(top - top % rows, bottom, rows), range(left - left % columns, right, columns))
        )
    return found


def code_type(classes: int) -> str:
    """The type of a painter's planes."""
    return "uint8" if classes + 1 <= 255 else "uint16"
