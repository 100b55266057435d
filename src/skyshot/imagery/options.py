"""What the user says about how their imagery is to be read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from skyshot.imagery.bands import Bands, parse_bands
from skyshot.support.errors import UsageError

Nodata = float | Literal["none"] | None


@dataclass(frozen=True)
class ReadOptions:
    bands: Bands | str | None = None
    """The bands to show as red, green and blue, or a sensor's name. None follows each image's metadata."""
    scale: tuple[float, float] | None = None
    """The values to show as black and white."""
    any_resolution: bool = False
    """Whether chips may have another size on the ground than the model's."""
    nodata: Nodata = None
    """The value that marks a scene's fill, or "none" if every value is data. None leaves it to be found."""

    @staticmethod
    def parse(
        bands: str | Sequence[int] | None = None,
        scale: str | Sequence[float] | None = None,
        any_resolution: bool = False,
        nodata: float | str | None = None,
    ) -> ReadOptions:
        """From values that may still be text, as on the command line."""
        return ReadOptions(parse_bands(bands), _parse_scale(scale), any_resolution, _parse_nodata(nodata))


DEFAULT_OPTIONS = ReadOptions()


def _parse_nodata(nodata: float | str | None) -> Nodata:
    if nodata is None:
        return None
    try:
        return "none" if str(nodata).strip().lower() == "none" else float(nodata)
    except ValueError, TypeError:
        raise UsageError(
            f'Give a number, as in `nodata=-9999`, or `nodata="none"`; not {nodata!r}.'
        ) from None


def _parse_scale(scale: str | Sequence[float] | None) -> tuple[float, float] | None:
    if scale is None:
        return None
    try:
        low, high = map(float, scale.split(",") if isinstance(scale, str) else scale)
    except ValueError, TypeError:
        low = high = 0
    if not -math.inf < low < high < math.inf:
        raise UsageError(f"Give the values for black and white, as in `scale=(0, 3000)`; not {scale!r}.")
    return low, high
