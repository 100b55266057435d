"""What a user may ask of a map."""

import math
from dataclasses import dataclass
from pathlib import Path

from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.sources import ShapeSource
from skyshot.model.decision import check_confidence
from skyshot.support.errors import UsageError


@dataclass(frozen=True)
class MapOptions:
    tile: int | None = None
    stride: int | None = None
    aoi: ShapeSource | None = None
    mask: ShapeSource | None = None
    min_confidence: float = 0
    scheduler: str | None = None
    overwrite: bool = False
    probabilities: Path | None = None
    """A GeoTIFF to write, with a band for each class."""
    min_area: float = 0
    """In hectares. Smaller patches join a neighbour."""
    crs: CrsLike = None
    """That of an `aoi` or `mask` that is a table of coordinates."""

    def __post_init__(self) -> None:
        check_confidence(self.min_confidence)
        if not 0 <= self.min_area < math.inf:
            raise UsageError(f"`min_area=` is a number of hectares from 0 up, not {self.min_area}.")
