"""Which pixels hold no measurement, whether or not their file says so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from rasterio.windows import Window

from skyshot.imagery.blanks import MARGIN, Blank, find_blank
from skyshot.imagery.options import Nodata
from skyshot.imagery.raster import EIGHT_BIT, Raster
from skyshot.imagery.source import Source

# These are fill wherever they occur, unless the data comes up to them.
USUAL_MARKERS = (
    -9999,
    -32768,
    -32767,
    -99999,
    -999999,
    -(2**31),
    1 - 2**31,
    32767,
    65535,
    2**31 - 1,
    2**32 - 1,
)
# These could be measurements, and are fill only where they are seen to stand apart.
RARER_MARKERS = (9999, 99999, 999999)
# Such as -3.4e38, netCDF's 9.97e36 and NumPy's 1e20.
HUGE = 1e19
# A band that lacks this share of the pixels that others have would hide the scene, and is left out.
EMPTY = 0.9


@dataclass(frozen=True)
class Fill:
    size: tuple[int, int]
    """The height and width of the scene."""
    markers: tuple[tuple[float, tuple[int, ...]], ...] = ()
    """Values that are fill in any one of some bands."""
    blanks: tuple[Blank, ...] = ()
    undeclared: tuple[str, ...] = ()
    """What was seen of it that the file does not declare, in words."""
    is_declared: bool = False
    """Whether the file itself says all that there is to say, so that its overviews hold no fill."""

    @property
    def margin(self) -> int:
        """How much must be read around a window for the same answer as in any other window."""
        return MARGIN if any(blank.has_fringe for blank in self.blanks) else 0

    def covers(self, stored: Raster, window: Window) -> np.ndarray:
        """Which pixels of a window are fill."""
        values = stored.values
        least, most = float(values.min()), float(values.max())
        covered = np.zeros(values.shape[:2], bool)
        if not -HUGE < least <= most < HUGE:
            covered |= _is_no_number(values).any(axis=-1)
        for value, numbers in self.markers:
            if not (value < least or value > most):
                covered |= (stored.bands(numbers) == value).any(axis=-1)
        for blank in self.blanks:
            covered |= blank.covers(stored, window, self.size)
        return covered


def without_empty_bands(stored: Raster, source: Source, nodata: Nodata = None) -> Raster:
    """A stack's band may be nodata all over, which says nothing of the other bands."""
    values = stored.values[:: 1 + len(stored.values) // 128, :: 1 + stored.values.shape[1] // 128]
    if len(stored.numbers) == 1 or (stored.units == EIGHT_BIT and not source.is_product):
        return stored
    missing = _is_no_number(values)
    if nodata != "none":
        declared = {source.bands[number].nodata for number in stored.numbers} - {None, 0}
        markers = [*USUAL_MARKERS, *declared, *([nodata] if nodata else []), *[0] * source.is_product]
        missing |= np.isin(values, _storable(markers, values))
    some_data = missing[~(missing | (values == 0)).all(axis=-1)]
    if not some_data.any():
        return stored
    return stored.only(
        [each for each, share in zip(stored.numbers, some_data.mean(axis=0), strict=True) if share < EMPTY]
        or stored.numbers
    )


def find_fill(
    stored: Raster,
    source: Source,
    shown: Sequence[int],
    nodata: Nodata = None,
    slack: int = 0,
    is_chip: bool = False,
) -> Fill:
    """From a whole chip, or from a scene's overview, whose pixels may lie `slack` out of place."""
    fill, shown = Fill((source.height, source.width)), tuple(dict.fromkeys(shown))
    if nodata == "none":
        return fill
    fill = _declared(fill, stored, source, shown, nodata)
    if stored.units != EIGHT_BIT:
        fill = _with_markers(fill, stored, shown, guess=nodata is None)
    elif is_chip:
        # Black and white in a picture are part of it, as in those that the encoders learned from.
        return fill
    if source.is_product:
        return fill
    stated, shown_only = {blank.value for blank in fill.blanks}, stored.only(shown)
    # Black or white that is stated to be fill stays in view, since it may have a fringe.
    marked = replace(fill, blanks=()).covers(stored, source.whole)
    rest = shown_only.hiding(marked & ~_all_in(shown_only, stated))
    thinning = source.width / stored.values.shape[1]
    for value in (0, 255) if stored.units == EIGHT_BIT else (0,) if is_chip else (0, *_deep_white(rest)):
        is_wanted = stored.units == EIGHT_BIT if value in stated else nodata is None
        blank = find_blank(rest, value, thinning, slack, source.is_lossy) if is_wanted else None
        if blank and (value not in stated or blank.has_fringe):
            is_seen = value not in stated and blank.covers(rest, source.whole, fill.size).any()
            words = ["white" if value else "black"] if is_seen else []
            fill = replace(fill, blanks=(*fill.blanks, blank), undeclared=(*fill.undeclared, *words))
    # Markers too few to be seen in an overview may still have been averaged into it.
    has_none_unseen = stored.units == EIGHT_BIT or source.bands[shown[0]].nodata is not None
    return replace(
        fill, is_declared=has_none_unseen and nodata is None and not (fill.undeclared or fill.margin)
    )


def _deep_white(raster: Raster) -> list[float]:
    """The greatest value, such as 1.0 or 4,095, if a corner has it in three bands."""
    values = raster.valid_values()
    if len(raster.numbers) < 3 or not values.size or (most := float(values.max())) <= 0:
        return []
    return [most] if (raster.values[[0, 0, -1, -1], [0, -1, 0, -1]] == most).all(axis=-1).any() else []


def _declared(
    fill: Fill, stored: Raster, source: Source, shown: tuple[int, ...], asked: float | None
) -> Fill:
    """The values that the file or the user states."""
    stated: dict[float, list[int]] = {}
    for number in stored.numbers:
        for value in {source.bands[number].nodata, asked, 0 if source.is_product else None}:
            if value is not None:
                stated.setdefault(value, []).append(number)
    markers, blanks = [], []
    for exact, numbers in stated.items():
        for value in _storable([exact], stored.values):
            if source.is_product or (value != 0 and stored.units != EIGHT_BIT):
                markers.append((value, tuple(numbers)))
            elif own := tuple(number for number in shown if number in numbers):
                # One band of a dark pixel may be zero. That is nodata only if the band never comes near it.
                blanks.append(Blank(value, own))
                partly = stored.only(own).hiding(_all_in(stored.only(own), {value})).valid_values()
                apart = [each for each, band in zip(own, partly.T, strict=True) if _band_lacks(band, value)]
                markers += [(value, tuple(apart))] if apart else []
    return replace(fill, markers=tuple(markers), blanks=tuple(blanks))


def _with_markers(fill: Fill, stored: Raster, shown: tuple[int, ...], guess: bool) -> Fill:
    """With the values that stand for nodata by custom."""
    values = stored.valid_values()
    huge = (
        [f"{values[np.abs(values) >= HUGE][0]:.3g}"]
        if values.dtype.kind == "f" and (np.abs(values) >= HUGE).any()
        else []
    )
    values = values[~_is_no_number(values).any(axis=-1)] if values.dtype.kind == "f" else values
    least, most = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    stated = {value for value, _ in fill.markers}
    candidates = _storable(USUAL_MARKERS, values)
    if guess:
        candidates += [most] if most in RARER_MARKERS else []
        # Any other negative number that fills all the bands at once, such as -1, -999 or a scaled zero.
        # An index of one band may well rest at a fraction such as -0.2.
        is_filling = (least <= -1 or (least < 0 and len(shown) >= 3)) and least not in candidates
        candidates += [least] if is_filling and (values == least).all(axis=-1).mean() > 0.001 else []
    markers, seen = [], huge if not any(abs(value) >= HUGE for value in stated) else []
    for value in candidates:
        reach = abs(value) / 10
        count = near = 0
        if least - reach <= value <= most + reach:
            count = int(np.count_nonzero(values == value))
            around = values[(values >= value - reach) & (values <= value + reach)]
            near = int(np.count_nonzero(~np.isin(around, candidates)))
        # Saturation also piles values up at the top of their range, but leaves others just below.
        if value not in stated and near * (5 if value <= -9999 else 20) <= count:
            markers.append((value, stored.numbers))
            seen += [f"{value:g}"] if count else []
    return replace(fill, markers=(*fill.markers, *markers), undeclared=tuple(seen))


def _band_lacks(band: np.ndarray, value: float) -> bool:
    """Whether a value stands apart from a band's others."""
    equal = band == value
    if equal.all():
        return False
    reach = np.nanpercentile(np.abs(band[~equal]), 99) / 50
    near = np.count_nonzero(
        np.abs(band[~equal].astype(np.float32) - value) <= max(reach, 3 * (band.dtype.kind != "f"))
    )
    return bool(10 * near <= equal.sum() < EMPTY * len(band))


def _storable(values: Sequence[float | None], like: np.ndarray) -> list[float]:
    """Those of some numbers that an array's type can hold, as it would hold them."""
    numbers = [value for value in values if value is not None]
    if like.dtype.kind == "f":
        return [
            float(like.dtype.type(each)) for each in numbers if abs(each) <= float(np.finfo(like.dtype).max)
        ]
    limits = np.iinfo(like.dtype)
    return [int(each) for each in numbers if limits.min <= each <= limits.max and each == int(each)]


def _is_no_number(values: np.ndarray) -> np.ndarray:
    return ~(np.abs(values) < np.float32(HUGE)) if values.dtype.kind == "f" else np.zeros(values.shape, bool)


def _all_in(raster: Raster, values: set[float]) -> np.ndarray:
    return np.asarray(np.isin(raster.values, list(values)).all(axis=-1))
