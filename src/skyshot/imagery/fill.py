"""Fill that a scene does not declare as nodata."""

from dataclasses import dataclass

import numpy as np

from skyshot.imagery.raster import Raster
from skyshot.support.progress import log


@dataclass(frozen=True)
class Fill:
    value: float

    def covers(self, raster: Raster) -> np.ndarray:
        """Which pixels are fill."""
        return np.asarray((raster.values == self.value).all(axis=-1))


def find_fill(overview: Raster, name: str) -> Fill | None:
    black = Fill(0).covers(overview)
    if overview.valid is None and black.mean() > 0.01 and black[[0, 0, -1, -1], [0, -1, 0, -1]].any():
        log.info(f"{name} declares no nodata, and has a black border. That is taken for nodata.")
        return Fill(0)
    return None
