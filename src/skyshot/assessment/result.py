"""What an assessment found."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class ClassAssessment:
    """Accuracies and shares are in percent, and a margin is half a 95% interval.

    None stands for what the sample cannot tell, and for hectares where the map is not on the Earth.
    """

    users_accuracy: float | None
    """How much of what is mapped as the class truly is."""
    users_accuracy_margin: float | None
    producers_accuracy: float | None
    """How much of the class is mapped as it."""
    producers_accuracy_margin: float | None
    mapped_hectares: float | None
    hectares: float | None
    """The area, adjusted for the map's errors."""
    hectares_margin: float | None
    mapped_share: float
    share: float | None
    share_margin: float | None
    mapped_pixels: int
    pixels: float | None
    """The adjusted area in pixels of the map's mean size."""
    pixels_margin: float | None
    n: int
    """The reference's points, shapes or pixels in what is mapped as the class."""


@dataclass(frozen=True)
class Confusion:
    rows: list[str]
    """The map's classes, and "unsure" if it has such pixels."""
    columns: list[str]
    """The reference's classes."""
    counts: list[list[int]]
    """Points, or the pixels of any other reference."""
    shares: list[list[float]]
    """The estimated part of the map, in percent."""


@dataclass(frozen=True)
class Assessment:
    accuracy: float
    """The part of the map that is right, in percent. Unsure pixels are not."""
    accuracy_margin: float | None
    """Half the 95% interval. None where the sample cannot support one."""
    n: int
    """How many of `unit` were used."""
    classes: dict[str, ClassAssessment]
    confusion: Confusion
    unit: str
    """"points", "lines", "polygons", "shapes" for a mixture, or a raster's "pixels"."""
    covered_share: float
    """The part of the map that the figures describe, in percent. Only a raster can leave it under 100."""
    unsure_share: float
    left_out_fitted_on: int
    left_out: dict[str, int]
    """How many were left out for each reason."""
    notes: list[str]
    """What a reader must know to trust the figures."""

    def summary(self) -> dict[str, Any]:
        """As `skyshot assess --json` prints it."""
        return asdict(self)
