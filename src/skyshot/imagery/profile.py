"""What a model's imagery was like, and the checks that new imagery is of the same kind."""

import math
from dataclasses import dataclass, replace

import numpy as np

from skyshot.imagery.bands import Layout, require_bands
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import PERCENTILES, USUAL_REFLECTANCE, Display
from skyshot.imagery.ground import distance
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.raster import EIGHT_BIT, REFLECTANCE, Raster
from skyshot.support.errors import ImageError

# A chip this far outside the display's range is in other units. No water is so dark, and no cloud so bright.
DARKEST, BRIGHTEST = 1 / 500, 50
MOST_GROUND_RATIO = 1.5


@dataclass(frozen=True)
class ImageryProfile:
    """Whatever is None is not held against new imagery."""

    units: str | None = None
    band_count: int | None = None
    """How many bands an image must have for the display's band numbers to mean the same."""
    grey: bool | None = None
    """Whether the images had one band."""
    ground: float | None = None
    """The side in metres of a georeferenced chip."""

    @staticmethod
    def of(units: str, layout: Layout, display: Display) -> "ImageryProfile":
        if display.bands:
            return ImageryProfile(units, band_count=len(layout.colours))
        return ImageryProfile(units, grey=layout.is_grey)

    def relaxed(self, options: ReadOptions) -> "ImageryProfile":
        """Without the demands that the user's options answer."""
        profile = replace(self, band_count=None, grey=None) if options.bands else self
        profile = replace(profile, units=None) if options.scale else profile
        return replace(profile, ground=None) if options.any_resolution else profile

    def check_chip(self, chip: Chip, display: Display) -> None:
        """Refuse a chip that cannot be shown, or that would be shown differently from the model's."""
        summary, name = chip.summary, chip.name
        numbers = display.numbers(summary.layout, name)
        require_bands(numbers, summary.numbers, name)
        self._check_kind(summary.units, summary.layout, name, grey_matters=summary.units != EIGHT_BIT)
        ratio = summary.ground / self.ground if summary.ground and self.ground else 1
        if abs(math.log(ratio, MOST_GROUND_RATIO)) > 1:
            raise ImageError(
                f"{name} is {distance(summary.ground or 0)} across, and the model's chips "
                f"{distance(self.ground or 0)}. Make a map, which cuts tiles of that size, "
                "or read it with `any_resolution=True`."
            )
        if summary.is_empty or display.stretch(summary.units, summary.layout) is None:
            chip.picture(display)  # Raises, and says why.
        if summary.extremes and display.scale and display.scale != USUAL_REFLECTANCE:
            lows, highs = zip(*(summary.extremes[number] for number in numbers), strict=True)
            if _in_other_units(min(lows), max(highs), display.scale):
                raise _far_off(name, summary.units, min(lows), max(highs), display.scale)

    def check_scene(self, overview: Raster, name: str, display: Display) -> None:
        """Refuse a scene that would be shown differently from the model's imagery."""
        self._check_kind(overview.units, overview.layout, name, grey_matters=True)
        values = display.shown_values(overview, name)
        if not display.scale or display.scale == USUAL_REFLECTANCE or not values.any():
            return
        (least, most), (low, high) = np.percentile(values, PERCENTILES), display.scale
        if self.units:
            far = most < low + (high - low) / 20 or least > high or most > low + 12 * (high - low)
        else:
            far = _in_other_units(least, most, display.scale)
        if far:
            raise _far_off(name, overview.units, least, most, display.scale)

    def _check_kind(self, units: str, layout: Layout, name: str, grey_matters: bool) -> None:
        if self.units not in (None, units):
            example = {EIGHT_BIT: "0, 255", REFLECTANCE: "0, 0.275"}.get(units, "0, 3000")
            raise ImageError(
                f"{name} holds {units} values, and the model's images {self.units} ones. Use images of "
                f"one kind, or give its values for black and white, as in `scale=({example})`."
            )
        if self.band_count not in (None, len(layout.colours)):
            raise ImageError(
                f"{name} has other bands than the model's images, which had {self.band_count}. "
                "Give the matching ones with `bands=`."
            )
        # Sets of 8-bit chips often hold a few grey ones, which are simply shown as grey.
        if grey_matters and self.grey not in (None, layout.is_grey):
            raise ImageError(
                f"{name} is {'in colour' if self.grey else 'grey'}, and the model's images are not. "
                'To score one of its bands as grey all the same, name it, as in `bands="1"`.'
            )


def _in_other_units(least: float, most: float, scale: tuple[float, float]) -> bool:
    """Such as floats to 1 against floats to 10,000."""
    return 0 < most < scale[1] * DARKEST or least > scale[1] * BRIGHTEST > 0


def _far_off(name: str, units: str, least: float, most: float, scale: tuple[float, float]) -> ImageError:
    return ImageError(
        f"{name} holds {units} values from {least:g} to {most:g}, far from {scale[0]:g} to {scale[1]:g}. "
        "Give its values for black and white with `scale=(LOW, HIGH)`."
    )
