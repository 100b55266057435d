"""What a model's imagery was like, and the checks that new imagery is of the same kind."""

import math
from dataclasses import dataclass, replace

import numpy as np

from skyshot.imagery.bands import Layout, require_bands
from skyshot.imagery.chips import Chip, levels_of
from skyshot.imagery.display import USUAL_REFLECTANCE, Display
from skyshot.imagery.ground import distance
from skyshot.imagery.offsets import OFFSET
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.raster import EIGHT_BIT, REFLECTANCE, Raster
from skyshot.imagery.statistics import Shift, Statistics
from skyshot.support.errors import ImageError
from skyshot.support.progress import log

# A chip this far outside the display's range is in other units. No water is so dark, and no cloud so bright.
DARKEST, BRIGHTEST = 1 / 500, 50
MOST_GROUND_RATIO = 1.5
# A scene has drifted if its values moved by this share of the display's range, or of the model's median.
DRIFT_OF_RANGE, DRIFT_OF_MEDIAN = 0.15, 0.3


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
    statistics: Statistics | None = None
    """Of the values as they were shown."""

    @staticmethod
    def of(units: str, layout: Layout, display: Display) -> ImageryProfile:
        if display.bands:
            return ImageryProfile(units, band_count=len(layout.colours))
        return ImageryProfile(units, grey=layout.is_grey)

    def relaxed(self, options: ReadOptions) -> ImageryProfile:
        """Without the demands that the user's options answer."""
        profile = replace(self, band_count=None, grey=None) if options.bands else self
        profile = replace(profile, units=None, statistics=None) if options.scale else profile
        return replace(profile, ground=None) if options.any_resolution else profile

    def check_chip(self, chip: Chip, display: Display, is_training: bool = False) -> None:
        """Refuse a chip that cannot be shown, or that would be shown differently from the model's."""
        summary, name = chip.summary, chip.name
        numbers = display.numbers(summary.layout, name)
        require_bands(numbers, summary.numbers, name)
        self.check_kind(summary.units, summary.layout, name, grey_matters=summary.units != EIGHT_BIT)
        ratio = summary.ground / self.ground if summary.ground and self.ground else 1
        if abs(math.log(ratio, MOST_GROUND_RATIO)) > 1:
            raise ImageError(
                f"{name} is {distance(summary.ground or 0)} across, and the model's chips "
                f"{distance(self.ground or 0)}. Make a map, which cuts tiles of that size, "
                "or read it with `any_resolution=True`."
            )
        if summary.is_empty or display.stretch(summary.units, summary.layout) is None:
            chip.picture(display)  # Raises, and says why.
        # Heights and indices range so widely that the chips that set the range may lie anywhere in it.
        if display.scale and not chip.is_of_scene and not (is_training and len(set(numbers)) == 1):
            self._check_values(chip, display, display.scale)

    def shift(self, overview: Raster, name: str, display: Display) -> float:
        """What must be added to a scene's values for them to mean what the model's did."""
        if overview.offset is not None and display.offset is not None:
            return display.shift(overview.offset)
        shift = self.likely_shift(overview, name, display)
        if shift and not shift.is_sure:
            raise _unsure(name, shift, display.scale or USUAL_REFLECTANCE)
        return shift.amount if shift else 0

    def likely_shift(self, overview: Raster, name: str, display: Display) -> Shift | None:
        is_grey = len(set(display.numbers(overview.layout, name))) == 1
        if not self.statistics or is_grey or overview.units == EIGHT_BIT or self.units != overview.units:
            return None
        new = Statistics.of_scenes([(name, replace(overview, offset=None))], display)
        return self.statistics.shift_of_scene(new, overview.layout) if new else None

    def check_scene(self, overview: Raster, name: str, display: Display) -> None:
        """Refuse a scene that would be shown differently from the model's imagery, and warn of a drift."""
        self.check_kind(overview.units, overview.layout, name)
        new = Statistics.of_scenes([(name, overview)], display)
        stretch = display.stretch(overview.units, overview.layout)
        if not new or not stretch or not new.levels.any():
            return
        if display.scale and self._is_far_off(new, overview.units, display.scale):
            raise _far_off(name, overview.units, new.levels[0], new.levels[-1], display.scale)
        if self.statistics and (drift := _drift(self.statistics, new, stretch)):
            log.warning(
                f"{name} is {'brighter' if drift > 0 else 'darker'} than the model's imagery: its values "
                f"drift to a median of {new.levels[2]:.5g}, from {self.statistics.levels[2]:.5g}. Another "
                "season, haze or processing brings errors. To avoid them, fit with labels on this scene too."
            )
        elif self.units and not self.statistics and overview.layout.is_sentinel2 and display.scale:
            # Such a model knows only that its darkest values were shown as black.
            moved = (min(new.percentiles[0]) - stretch[0]) / OFFSET
            if 0.7 < abs(moved) < 1.3:
                log.warning(str(_unsure(name, Shift(-round(moved) * OFFSET, False), stretch)))

    def _is_far_off(self, new: Statistics, units: str, scale: tuple[float, float]) -> bool:
        (least, quartile, median, most), (low, high) = new.levels, scale
        if self.statistics and self.statistics.includes(np.array(new.percentiles[2])):
            return bool(least > high)
        if units == REFLECTANCE and scale == USUAL_REFLECTANCE:
            # Snow and deep water are what they are. Only the magnitude can be wrong.
            return bool(median > 2)
        if not self.units:
            return _in_other_units(median, most, scale)
        # Clouds make the brightest values, so those count only where most of the picture is white too.
        floor_is_high = self.statistics is not None and least > self.statistics.levels[2]
        washed_out = median > high and (floor_is_high or most > low + 12 * (high - low))
        return bool(
            most < low + (high - low) / 20 or least > high or quartile > low + 3 * (high - low) or washed_out
        )

    def _check_values(self, chip: Chip, display: Display, scale: tuple[float, float]) -> None:
        summary = chip.summary
        numbers, levels = display.numbers(summary.layout, chip.name), summary.levels or levels_of(chip.raster)
        lows, means, highs = np.array([levels[number] for number in numbers]).T
        is_familiar = self.statistics and self.statistics.includes(means)
        is_dark_water = summary.units == REFLECTANCE and scale == USUAL_REFLECTANCE and means.max() < 2
        if not is_familiar and not is_dark_water and _in_other_units(means.min(), highs.max(), scale):
            raise _far_off(chip.name, summary.units, lows.min(), highs.max(), scale)
        is_settled = summary.offset is not None and display.offset is not None
        if self.statistics and summary.units != EIGHT_BIT and len(set(numbers)) > 1 and not is_settled:
            spectrum = np.array([*means, *(mean for _, mean, _ in levels.values() if len(levels) > 3)])
            # Noise takes a few pixels below the offset, so the floor is put between the least and the mean.
            if shift := self.statistics.shift_of_chip((lows + means) / 2, spectrum, summary.layout):
                raise _unsure(chip.name, shift, scale)

    def check_kind(self, units: str, layout: Layout, name: str, grey_matters: bool = True) -> None:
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


def _in_other_units(typical: float, most: float, scale: tuple[float, float]) -> bool:
    """Such as floats to 1 against floats to 10,000."""
    return 0 < most < scale[1] * DARKEST or typical > scale[1] * BRIGHTEST > 0


def _drift(old: Statistics, new: Statistics, stretch: tuple[float, float]) -> float:
    """How far the median has moved, if the darkest ground went with it. Other land cover moves only one."""
    floor, _, median, _ = new.levels - old.levels
    enough = min(DRIFT_OF_RANGE * (stretch[1] - stretch[0]), DRIFT_OF_MEDIAN * abs(old.levels[2]))
    least_floor = min(enough, max(DRIFT_OF_MEDIAN * abs(old.levels[0]), enough / 4))
    return float(median) if abs(median) > enough and floor * np.sign(median) > least_floor else 0


def _unsure(name: str, shift: Shift, scale: tuple[float, float]) -> ImageError:
    low, high = scale
    return ImageError(
        f"{name} seems to {'carry' if shift.amount < 0 else 'lack'} Sentinel-2's offset of 1,000, unlike the "
        f"model's imagery. If so, give `scale=({low - shift.amount:g}, {high - shift.amount:g})`. "
        f"If its ground is simply {'brighter' if shift.amount < 0 else 'darker'}, "
        f"give `scale=({low:g}, {high:g})`."
    )


def _far_off(name: str, units: str, least: float, most: float, scale: tuple[float, float]) -> ImageError:
    return ImageError(
        f"{name} holds {units} values from {least:g} to {most:g}, far from {scale[0]:g} to {scale[1]:g}. "
        "Give its values for black and white with `scale=(LOW, HIGH)`."
    )
