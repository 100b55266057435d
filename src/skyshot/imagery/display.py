"""How a raster becomes the 8-bit picture that an encoder sees. Fixed at the fit, and never on one chip."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from skyshot.imagery.bands import Bands, Layout, choose_bands, named_bands, require_bands
from skyshot.imagery.offsets import OFFSET
from skyshot.imagery.options import ReadOptions
from skyshot.imagery.raster import EIGHT_BIT, REFLECTANCE, Raster
from skyshot.support.errors import ImageError
from skyshot.support.progress import log

PERCENTILES = (0.5, 99.5)
PIXELS_FOR_A_RANGE = 3_000_000
# Reflectance from 0 to 0.275 shows land well, and is how EuroSAT's RGB chips were made.
USUAL_REFLECTANCE = (0.0, 0.275)
USUAL_SENTINEL2 = (0.0, 2750.0)
# Sentinel-2's land ends about here, offset included. Most of what is brighter is cloud.
BRIGHTEST_LAND = 3750


@dataclass(frozen=True)
class Display:
    """Three bands and a linear stretch."""

    bands: Bands | str | None = None
    """None for true colour, as each image's metadata gives it."""
    scale: tuple[float, float] | None = None
    """The values that become black and white. None for what is usual in the image's units."""
    offset: int | None = None
    """Sentinel-2's offset in the values that the scale is for, where it is known."""

    def overridden(self, options: ReadOptions) -> Display:
        """What a user says of the images at hand replaces what the fit chose."""
        offset = None if options.scale else self.offset
        return Display(options.bands or self.bands, options.scale or self.scale, offset)

    def numbers(self, layout: Layout, name: str) -> Bands:
        """The bands that are shown as red, green and blue."""
        return (choose_bands(layout, self.bands, name) * 3)[:3]

    def stretch(self, units: str, layout: Layout) -> tuple[float, float] | None:
        """Black and white, or None where nothing says what they are."""
        # One scaled band is more often an index, such as NDVI, than reflectance.
        reflectance = None if layout.is_grey else USUAL_REFLECTANCE
        usual = {EIGHT_BIT: (0.0, 255.0), REFLECTANCE: reflectance}.get(units)
        return self.scale or usual or (USUAL_SENTINEL2 if layout.is_sentinel2 else None)

    def shift(self, offset: int | None) -> int:
        """What must be added to values that carry this offset."""
        own = self.offset if self.scale else 0
        return 0 if offset is None or own is None else own - offset

    def render(self, raster: Raster, name: str) -> np.ndarray:
        """Height × width × 3 of uint8. Pixels without data take the mean colour of the rest."""
        values, valid = self._bands(raster, name), raster.valid
        if valid is not None:
            if not valid.any():
                raise ImageError(f"{name} holds nothing but nodata. Remove it.")
            mean = values[valid].mean(axis=0, dtype=np.float64)
            values = np.where(valid[..., None], values, mean.astype(values.dtype))
        if self.scale is None and raster.units == EIGHT_BIT:
            return values
        if (stretch := self.stretch(raster.units, raster.layout)) is None:
            low, high = _value_range(values)
            raise ImageError(
                f"{name} holds {raster.units} values, and nothing says which are black and white. "
                f"Give them for all the images at once, as in `scale=({low:g}, {high:g})`."
            )
        low, high = stretch
        stretched = (values.astype(np.float32) - low) * (255 / (high - low))
        return stretched.clip(0, 255).round().astype(np.uint8)

    def shown_values(self, raster: Raster, name: str) -> np.ndarray:
        """Pixels × 3 before the stretch, without nodata."""
        values = self._bands(raster, name)
        return values.reshape(-1, 3) if raster.valid is None else values[raster.valid]

    def _bands(self, raster: Raster, name: str) -> np.ndarray:
        numbers = self.numbers(raster.layout, name)
        require_bands(numbers, raster.numbers, name)
        return raster.only(numbers).shifted(self.shift(raster.offset)).values


def fit_display(samples: Iterable[tuple[str, Raster]], options: ReadOptions) -> Display:
    """One display for some named rasters, and for all that a model fitted on them will see."""
    samples = iter(samples)
    name, first = next(samples)
    asked, layout = Display(options.bands, options.scale), first.layout
    is_grey = len(set(asked.numbers(layout, name))) == 1
    if first.units == EIGHT_BIT or options.scale:
        return asked
    # Without a scale, these are the values less any offset that is sure.
    parts, offsets = [], set()
    for each, raster in chain([(name, first)], samples):
        parts.append(asked.shown_values(raster, each))
        offsets.add(raster.offset)
    values, offset = _pooled(parts), 0 if offsets != {None} else None
    is_true_colour = asked.numbers(layout, name) == named_bands(layout)
    if first.units == REFLECTANCE and not is_grey and (is_true_colour or _is_visible_light(values)):
        low, high = USUAL_REFLECTANCE
    else:
        low, high = _value_range(values)
        if layout.is_sentinel2:
            high = min(high, max(BRIGHTEST_LAND, 2 * low))
        elif not is_grey and _is_saturated(values, low, high):
            high = 4 * float(np.median(values))
    if not options.bands and len(layout.colours) == 3 and "red" not in layout.colours and not is_true_colour:
        log.info("Three unnamed bands are read as red, green, blue. `bands=(3, 2, 1)` reverses them.")
    if OFFSET in offsets:
        log.info("Sentinel-2's offset of 1,000 is taken off the images that carry it.")
    units = "scaled" if first.units == REFLECTANCE and (low, high) != USUAL_REFLECTANCE else first.units
    log.info(f"Showing {units} values from {low:g} as black to {high:g} as white.")
    return Display(options.bands, (low, high), offset)


def _is_visible_light(values: np.ndarray) -> bool:
    """Whether scaled values look like the reflectance of land, and not like an index or near infrared."""
    low, high = np.percentile(values, (2, 80)) if values.size else (0, 0)
    return bool(low > -0.05 and high < USUAL_REFLECTANCE[1])


def _is_saturated(values: np.ndarray, low: float, high: float) -> bool:
    """Whether the range ends at clouds that saturate the sensor, which would leave the land black."""
    return bool(values.size and high == values.max() and high / 12 > np.median(values) > max(low, 0))


def _pooled(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([part[:: max(1, len(part) * len(parts) // PIXELS_FOR_A_RANGE)] for part in parts])


def _value_range(values: np.ndarray) -> tuple[float, float]:
    """One range for all three bands, so that colours keep their balance."""
    low, high = np.percentile(values, PERCENTILES).tolist() if values.size else (0.0, 1.0)
    return low, high if high > low else low + 1
