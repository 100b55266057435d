"""How a raster becomes the 8-bit picture that an encoder sees. Fixed at the fit, and never on one chip."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from skyshot.imagery.bands import Bands, Layout, choose_bands, natural_bands, require_bands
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

    def overridden(self, options: ReadOptions) -> "Display":
        """What a user says of the images at hand replaces what the fit chose."""
        return Display(options.bands or self.bands, options.scale or self.scale)

    def numbers(self, layout: Layout, name: str) -> Bands:
        """The bands that are shown as red, green and blue."""
        return (choose_bands(layout, self.bands, name) * 3)[:3]

    def stretch(self, units: str, layout: Layout) -> tuple[float, float] | None:
        """Black and white, or None where nothing says what they are."""
        usual = {EIGHT_BIT: (0.0, 255.0), REFLECTANCE: USUAL_REFLECTANCE}.get(units)
        return self.scale or usual or (USUAL_SENTINEL2 if layout.is_sentinel2 else None)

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
            low, high = _value_range([values.reshape(-1, 3)])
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
        return raster.bands(numbers)


def fit_display(samples: Iterable[tuple[str, Raster]], options: ReadOptions) -> Display:
    """One display for some named rasters, and for all that a model fitted on them will see."""
    samples = iter(samples)
    name, first = next(samples)
    asked, layout = Display(options.bands, options.scale), first.layout
    asked.numbers(layout, name)
    # Numbers that only repeat what the metadata says need not bind the model to one layout.
    bands = None if options.bands == natural_bands(layout) else options.bands
    if first.units == EIGHT_BIT or options.scale:
        return Display(bands, options.scale)
    if first.units == REFLECTANCE:
        low, high = USUAL_REFLECTANCE
    else:
        every = chain([(name, first)], samples)
        low, high = _value_range([asked.shown_values(raster, each) for each, raster in every])
        if layout.is_sentinel2:
            high = min(high, max(BRIGHTEST_LAND, 2 * low))
    if not bands and len(layout.colours) == 3 and "red" not in layout.colours:
        log.info("Three unnamed bands are read as red, green, blue. `bands=(3, 2, 1)` reverses them.")
    log.info(f"Showing {first.units} values from {low:g} as black to {high:g} as white.")
    return Display(bands, (low, high))


def _value_range(parts: Sequence[np.ndarray]) -> tuple[float, float]:
    """One range for all three bands, so that colours keep their balance."""
    values = np.concatenate([part[:: max(1, len(part) * len(parts) // PIXELS_FOR_A_RANGE)] for part in parts])
    low, high = np.percentile(values, PERCENTILES).tolist() if values.size else (0.0, 1.0)
    return low, high if high > low else low + 1
