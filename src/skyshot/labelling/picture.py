"""A scene as tiles for the map widget, in the model's colours or in any three bands."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image
from rasterio.windows import Window

from skyshot.imagery.matching import TrainingScenes
from skyshot.support.errors import UsageError

TILE = 512
# Without overviews, averaging more pixels than this a side is too slow, and some are picked.
MOST_AVERAGED = 4
FALSE_COLOUR_PERCENTILES = (2, 98)


class Picture:
    def __init__(self, opened: TrainingScenes) -> None:
        self.scene, self.display, self.overview = opened.scenes[0], opened.display, opened.overviews[0]
        self._ranges: dict[int, tuple[float, float]] = {}

    def bands(self) -> list[tuple[int, str]]:
        """Each band's number and name."""
        names = dict(enumerate(self.scene.layout.names, start=1))
        return [(number, names.get(number) or f"Band {number}") for number in self.scene.numbers]

    def tile(self, level: int, column: int, row: int, bands: Sequence[int] = ()) -> bytes:
        """A PNG in which a pixel is 2 ** level of the scene's. Where there is no data it is clear."""
        scene, step = self.scene, 2**level
        left, top = column * TILE * step, row * TILE * step
        if left >= scene.width or top >= scene.height:
            raise UsageError("That tile lies beyond the scene.")
        window = Window(left, top, min(TILE * step, scene.width - left), min(TILE * step, scene.height - top))
        shape = max(1, round(window.height / step)), max(1, round(window.width / step))
        averaged = step <= MOST_AVERAGED or scene.source.has_overviews
        tile = Image.new("RGBA", (TILE, TILE))
        tile.paste(self.shown(window, shape, bands, averaged))
        return as_png(tile)

    def shown(
        self, window: Window, shape: tuple[int, int], bands: Sequence[int] = (), averaged: bool = True
    ) -> Image.Image:
        if bands and (len(bands) != 3 or not set(bands) <= set(self.scene.numbers)):
            raise UsageError("Choose three of the scene's bands.")
        raster = (self.scene.read if averaged else self.scene.thinned)(window, shape)
        valid = np.ones(shape, bool) if raster.valid is None else raster.valid
        if not valid.any():
            return Image.new("RGBA", shape[::-1])
        if bands:
            low, high = np.array([self._range(number) for number in bands], np.float32).T
            colours = np.nan_to_num((raster.bands(bands) - low) * (255 / (high - low))).clip(0, 255)
        else:
            colours = self.display.render(raster, self.scene.name)
        return Image.fromarray(np.dstack([colours.astype(np.uint8), valid.astype(np.uint8) * 255]))

    def _range(self, number: int) -> tuple[float, float]:
        if number not in self._ranges:
            low, high = np.percentile(self.overview.only([number]).valid_values(), FALSE_COLOUR_PERCENTILES)
            self._ranges[number] = low, high if high > low else low + 1
        return self._ranges[number]


def as_png(image: Image.Image) -> bytes:
    """Hardly compressed, since it only crosses the loopback."""
    out = io.BytesIO()
    image.save(out, "PNG", compress_level=1 if image.mode == "P" else 0)
    return out.getvalue()
