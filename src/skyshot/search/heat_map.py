"""A query's scores over one scene, their peaks, and their GeoTIFF."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from rasterio.windows import Window
from torch import Tensor

from skyshot.imagery.scenes import Scene
from skyshot.mapping.output.cog import fill_cog, template
from skyshot.mapping.output.grids import grid_of

# A hit is a square of this many places a side, around the one that scored.
HIT_PLACES = 3
# How much of a place's score comes from the square around it. One token alone is noisy.
SMOOTHING = 0.5


class HeatMap(NamedTuple):
    scene: Scene
    scores: np.ndarray
    """Rows × columns of places, and NaN where the scene has no data."""
    side: int
    """Of a place, in the scene's pixels."""

    @staticmethod
    def smoothed(scene: Scene, scores: Tensor, side: int) -> HeatMap:
        both = torch.stack([scores.nan_to_num(), scores.isfinite().float()])
        sums, counts = F.avg_pool2d(F.pad(both, (HIT_PLACES // 2,) * 4), HIT_PLACES, stride=1)
        return HeatMap(scene, scores.lerp(sums / counts, SMOOTHING).numpy(), side)

    def peaks(self) -> Iterator[Peak]:
        """Best first, each place whose square overlaps that of no better peak."""
        taken, reach = np.isnan(self.scores), HIT_PLACES - 1
        for at in np.argsort(-self.scores, axis=None, kind="stable"):
            row, column = divmod(int(at), taken.shape[1])
            if not taken[row, column]:
                taken[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = 1
                yield Peak(self, row, column, float(self.scores[row, column]))

    def write(self, path: Path) -> None:
        """On the scene's own grid, so that it goes pixel for pixel with the scene and its maps."""

        def read(window: Window) -> np.ndarray:
            places = (np.arange(*each) // self.side for each in window.toranges())
            return np.where(self.scene.valid(window), self.scores[np.ix_(*places)], np.nan)[None]

        grid = grid_of(self.scene)
        with template(path, grid, 1, np.dtype(np.float32), nodata=np.nan) as out:
            out.descriptions = ("score",)
        fill_cog(path, grid, [self.scene.whole], read)


class Peak(NamedTuple):
    heat_map: HeatMap
    row: int
    column: int
    """Among the places."""
    score: float

    def square(self, places: int = HIT_PLACES) -> Window:
        """The scene's pixels in a square of places around it, which may pass the scene's edge."""
        side = self.heat_map.side
        left, top = ((at - places // 2) * side for at in (self.column, self.row))
        return Window(left, top, places * side, places * side)
