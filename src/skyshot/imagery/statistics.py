"""What values some imagery has, and how those of other imagery differ."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skyshot.imagery.bands import MOST_MULTISPECTRAL, Layout
from skyshot.imagery.display import Display
from skyshot.imagery.offsets import LEAST_WITH_OFFSET, OFFSET
from skyshot.imagery.raster import EIGHT_BIT, Raster

PERCENTILES = (1, 25, 50, 99)
SPECTRA = 96
PIXELS_A_CHIP, PIXELS_A_SCENE = 256, 100_000
# Between two dates, the darkest ground of each band moves by less than this share of the offset.
MOST_FLOOR_CHANGE = 0.25

Rows = tuple[tuple[float, ...], ...]


class Shift(NamedTuple):
    amount: float
    """What must be added to the new values."""
    is_sure: bool


@dataclass(frozen=True)
class Statistics:
    percentiles: Rows
    """For each of PERCENTILES, the three shown bands."""
    spectra: Rows
    """Some typical colours from dark to bright: the shown bands, and for chips then all the bands."""

    @staticmethod
    def of_scenes(overviews: Iterable[tuple[str, Raster]], display: Display) -> Statistics | None:
        parts = [_thinned(display.shown_values(each, name), PIXELS_A_SCENE) for name, each in overviews]
        pixels = np.concatenate(parts)
        return Statistics._of(pixels, pixels) if len(pixels) else None

    @staticmethod
    def of_chips(chips: Iterable[tuple[str, Raster]], display: Display) -> Statistics:
        parts, spectra = [], []
        for name, raster in chips:
            step = max(1, int((raster.values[..., 0].size / PIXELS_A_CHIP) ** 0.5))
            fewer = raster if raster.valid is not None else raster.cut(*[slice(None, None, step)] * 2)
            parts.append(_thinned(display.shown_values(fewer, name), PIXELS_A_CHIP))
            every = raster.units != EIGHT_BIT and 3 < len(raster.numbers) <= MOST_MULTISPECTRAL
            bands = fewer.valid_values().mean(axis=0) + display.shift(raster.offset) if every else ()
            spectra.append([*parts[-1].mean(axis=0), *bands])
        length = len(spectra[0]) if len(set(map(len, spectra))) == 1 else 3
        return Statistics._of(np.concatenate(parts), np.array([each[:length] for each in spectra]))

    @staticmethod
    def _of(pixels: np.ndarray, spectra: np.ndarray) -> Statistics:
        order = np.argsort(spectra[:, :3].sum(axis=1, dtype=np.float64), kind="stable")
        chosen = order[np.linspace(0, len(order) - 1, min(SPECTRA, len(order))).round().astype(int)]
        return Statistics(_rounded(np.percentile(pixels, PERCENTILES, axis=0)), _rounded(spectra[chosen]))

    @property
    def levels(self) -> np.ndarray:
        """Each of PERCENTILES, as the mean of the bands."""
        return np.mean(self.percentiles, axis=1)

    def distance(self, spectra: np.ndarray) -> float:
        """How far some colours typically are from the nearest of these."""
        own = np.array(self.spectra)
        length = own.shape[1] if own.shape[1] == spectra.shape[1] else 3
        differences = spectra[:, None, :length] - own[None, :, :length]
        return float(np.median(np.sqrt(np.square(differences).mean(axis=2)).min(axis=1)))

    def includes(self, colour: np.ndarray) -> bool:
        """Whether the imagery had a colour of about this magnitude."""
        return self.distance(colour[None]) <= np.abs(colour[:3]).mean() / 2

    def shift_of_scene(self, new: Statistics, layout: Layout) -> Shift | None:
        """Sentinel-2's offset, if one of the two seems to carry it and the other cannot."""
        floors, spectra = np.array(new.percentiles[0]), np.array(new.spectra)
        if not (amount := self._possible_shift(floors, new.levels[2])):
            return None
        before, after = self.distance(spectra), self.distance(spectra + amount)
        # Haze and brighter ground raise the bands unequally.
        changes = (floors + amount - self.percentiles[0]) / abs(amount)
        alike = max(np.abs(changes).max(), np.ptp(changes)) < MOST_FLOOR_CHANGE
        if (alike and after < before) or (layout.may_be_sentinel2 and after < before / 4):
            return Shift(amount, True)
        return Shift(amount, False) if layout.may_be_sentinel2 and after < before / 1.5 else None

    def shift_of_chip(self, floors: np.ndarray, spectrum: np.ndarray, layout: Layout) -> Shift | None:
        """One chip's colour never makes it sure: it may show ground that the model has not seen."""
        if not (amount := self._possible_shift(floors, spectrum[:3].mean())):
            return None
        before, after = self.distance(spectrum[None]), self.distance(spectrum[None] + amount)
        likelier = 2 if layout.may_be_sentinel2 and len(spectrum) > 3 else 5
        return Shift(amount, False) if before > 0.3 * abs(amount) and after < before / likelier else None

    def _possible_shift(self, floors: np.ndarray, typical: float) -> float:
        step = OFFSET if max(typical, self.levels[2]) > 10 else OFFSET / 10_000
        own_is_low, new_is_low = (
            min(each) < LEAST_WITH_OFFSET * step for each in (self.percentiles[0], floors)
        )
        return 0 if own_is_low == new_is_low else -step if own_is_low else step


def _thinned(pixels: np.ndarray, most: int) -> np.ndarray:
    return pixels[:: max(1, len(pixels) // most) | 1]


def _rounded(rows: np.ndarray) -> Rows:
    return tuple(tuple(float(f"{value:.5g}") for value in row) for row in rows)
