"""How stored values become an 8-bit picture. Fixed once, kept in the model, never fitted to a chip."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skyshot.imagery.bands import Bands, natural_bands, parse_bands
from skyshot.imagery.ground import distance
from skyshot.imagery.pixels import EIGHT_BIT, REFLECTANCE, USUAL_REFLECTANCE, USUAL_SENTINEL2, Pixels
from skyshot.support.errors import ImageError, UsageError
from skyshot.support.progress import log

PERCENTILES = (0.5, 99.5)
PIXELS_FOR_A_RANGE = 3_000_000
# A chip this far outside the fixed range is in other units. No water is so dark, and no cloud so bright.
DARKEST, BRIGHTEST = 1 / 500, 50
MOST_GROUND_RATIO = 1.5
# Sentinel-2's land ends about here, offset included. Most of what is brighter is cloud.
BRIGHTEST_LAND = 3750


@dataclass(frozen=True)
class Rendering:
    bands: Bands | str | None = None
    """None for true colour, as each image's metadata gives it."""
    scale: tuple[float, float] | None = None
    """The values that become black and white. None for what is usual in the image's units."""
    units: str | None = None
    """The units that images must be in. None for any."""
    band_count: int | None = None
    """How many bands an image must have for the band numbers to mean the same."""
    grey: bool | None = None
    """Whether the images had one band. None where that is not held against others."""
    ground: float | None = None
    """The side in metres that a georeferenced chip should have."""

    @staticmethod
    def asked(bands: str | Sequence[int] | None, scale: str | Sequence[float] | None) -> "Rendering":
        if scale is None:
            return Rendering(parse_bands(bands))
        try:
            low, high = map(float, scale.split(",") if isinstance(scale, str) else scale)
        except ValueError:
            low = high = 0
        if not -math.inf < low < high < math.inf:
            raise UsageError(f"The scale is the values for black and white, such as 0,3000; not {scale!r}.")
        return Rendering(parse_bands(bands), (low, high))

    def overridden(self, asked: "Rendering") -> "Rendering":
        """What a user says of the images at hand replaces what the model remembers."""
        result = replace(self, bands=asked.bands, band_count=None, grey=None) if asked.bands else self
        return replace(result, scale=asked.scale, units=None) if asked.scale else result

    def fixed_on(self, samples: Iterable[Pixels]) -> "Rendering":
        """Bound to the units and bands of some images, and to their range unless one is given or usual."""
        samples = iter(samples)
        first = next(samples)
        # Numbers that only repeat what the metadata says need not bind the model to one layout.
        bands = None if self.bands == natural_bands(first.layout) else self.bands
        fixed = replace(
            self, bands=bands, units=first.units, band_count=len(first.layout.colours) if bands else None
        )
        fixed = replace(fixed, grey=None if bands else first.layout.is_grey)
        if first.units == EIGHT_BIT or self.scale:
            return fixed
        scale = USUAL_REFLECTANCE if first.units == REFLECTANCE else value_range([first, *samples])
        if first.layout.is_sentinel2 and first.units != REFLECTANCE:
            scale = scale[0], min(scale[1], max(BRIGHTEST_LAND, 2 * scale[0]))
        if not bands and len(first.layout.colours) == 3 and "red" not in first.layout.colours:
            log.info("Three unnamed bands are read as red, green, blue. --bands 3,2,1 reverses them.")
        log.info(f"Showing {first.units} values from {scale[0]:g} as black to {scale[1]:g} as white.")
        return replace(fixed, scale=scale)

    def render(self, pixels: Pixels, name: str) -> np.ndarray:
        """Height × width × 3 of uint8. Pixels without data take the mean colour of the rest."""
        self.check(pixels, name)
        values, valid = pixels.values, pixels.valid
        if valid is not None:
            if not valid.any():
                raise ImageError(f"{name} holds nothing but nodata. Remove it.")
            mean = values[valid].mean(axis=0, dtype=np.float64)
            values = np.where(valid[..., None], values, mean.astype(values.dtype))
        if self.scale is None and pixels.units == EIGHT_BIT:
            return values
        low, high = self.scale or _usual_range(pixels, name)
        return (
            ((values.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).round().astype(np.uint8)
        )

    def check(self, pixels: Pixels, name: str, whole_scene: bool = False) -> None:
        """Refuse what would be shown differently from the images that this was fixed on."""
        if self.units not in (None, pixels.units):
            example = {EIGHT_BIT: "0,255", REFLECTANCE: "0,0.275"}.get(pixels.units, "0,3000")
            raise ImageError(
                f"{name} holds {pixels.units} values, and the model's images {self.units} ones. "
                f"Use images of one kind, or give its values for black and white, as in --scale {example}."
            )
        if self.band_count not in (None, len(pixels.layout.colours)):
            raise ImageError(
                f"{name} has other bands than the model's images, of which it reads {self.bands}. "
                "Give the matching ones with --bands."
            )
        # Sets of 8-bit chips often hold a few grey ones, which are simply shown as grey.
        if self.grey not in (None, pixels.layout.is_grey) and (whole_scene or pixels.units != EIGHT_BIT):
            raise ImageError(
                f"{name} is {'in colour' if self.grey else 'grey'}, and the model's images are not. "
                "To score one of its bands as grey all the same, name it, as in --bands 1."
            )
        if (
            self.ground
            and pixels.ground
            and abs(math.log(pixels.ground / self.ground, MOST_GROUND_RATIO)) > 1
        ):
            raise ImageError(
                f"{name} is {distance(pixels.ground)} across, and the model's chips {distance(self.ground)}. "
                "Use `skyshot map`, which cuts tiles of that size, or add --any-resolution."
            )


def check_magnitude(rendering: Rendering, pixels: Pixels, name: str, whole_scene: bool = False) -> None:
    """Refuse values of the model's type on another scale, such as floats to 1 against floats to 10,000."""
    if not rendering.scale or rendering.scale == USUAL_REFLECTANCE:
        return
    values, (low, high) = _valid_values(pixels), rendering.scale
    if not values.any():
        return
    least, most = np.percentile(values, PERCENTILES) if whole_scene else (values.min(), values.max())
    if whole_scene and rendering.units:
        far = most < low + (high - low) / 20 or least > high or most > low + 12 * (high - low)
    else:
        far = 0 < most < high * DARKEST or least > high * BRIGHTEST > 0
    if far:
        raise ImageError(
            f"{name} holds {pixels.units} values from {least:g} to {most:g}, far from {low:g} to {high:g}. "
            "Give its values for black and white with --scale LOW,HIGH."
        )


def value_range(samples: Sequence[Pixels]) -> tuple[float, float]:
    """One range for all three bands, so that colours keep their balance."""
    parts = [_valid_values(each) for each in samples]
    values = np.concatenate([part[:: max(1, len(part) * len(parts) // PIXELS_FOR_A_RANGE)] for part in parts])
    low, high = np.percentile(values, PERCENTILES).tolist() if values.size else (0.0, 1.0)
    return low, high if high > low else low + 1


def _valid_values(pixels: Pixels) -> np.ndarray:
    return pixels.values.reshape(-1, 3) if pixels.valid is None else pixels.values[pixels.valid]


def _usual_range(pixels: Pixels, name: str) -> tuple[float, float]:
    if pixels.units == REFLECTANCE:
        return USUAL_REFLECTANCE
    if pixels.layout.is_sentinel2:
        return USUAL_SENTINEL2
    low, high = value_range([pixels])
    raise ImageError(
        f"{name} holds {pixels.units} values, and nothing says which are black and white. "
        f"Give them for all the images at once, as in --scale {low:g},{high:g}."
    )
