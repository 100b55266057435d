"""Black and white areas that are fill, told from dark water, shadow, snow and cloud by their edges.

Ground that clips to black or white gets there by degrees, and a band at a time. Fill starts at once.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rasterio.windows import Window

from skyshot.imagery.raster import EIGHT_BIT, Raster

# An area is ground if more of its rim than this is nearly clipped. Black in a corner is seldom ground.
MOST_SOFT_RIM, MOST_SOFT_RIM_OF_BLACK_CORNER = 0.25, 0.6
NEARLY_BLACK, NEARLY_WHITE = 5, 16
# Compression leaves flat fill within this of its value, and ripples up to this height beside its edge.
FLAT, MOST_RIPPLE = 3, 56
RIPPLE_REACH, CONTRAST_REACH = 16, 6
MARGIN = RIPPLE_REACH + CONTRAST_REACH + 3
"""How far away a pixel can bear on whether another is part of a fringe."""


@dataclass(frozen=True)
class Blank:
    """Fill that has one value in all the shown bands."""

    value: float
    numbers: tuple[int, ...]
    has_fringe: bool = False
    zone: np.ndarray | None = field(default=None, repr=False, compare=False)
    """A coarse mask of the whole scene, outside which the value is ground. None if it never is."""

    def covers(self, raster: Raster, window: Window, size: tuple[int, int]) -> np.ndarray:
        """Which pixels are fill, in a window of a scene of this height and width."""
        shape = raster.values.shape[:2]
        inside = np.ones(shape, bool) if self.zone is None else _part(self.zone, window, shape, size)
        if not inside.any():
            return inside
        values = raster.bands(self.numbers)
        if self.has_fringe:
            reach = max(1, round(RIPPLE_REACH * shape[1] / window.width))
            return _with_fringe(_distance(values, self.value), inside, reach)
        return np.asarray(inside & (values == self.value).all(axis=-1))


def find_blank(overview: Raster, value: float, thinning: float, slack: int, is_lossy: bool) -> Blank | None:
    """The fill of this value in an overview of the shown bands, whose pixels may lie `slack` out of place."""
    values, numbers = overview.values, overview.numbers
    equal = values == value
    exact = equal.all(axis=-1)
    known = np.ones(exact.shape, bool) if overview.valid is None else overview.valid
    is_deep_colour = overview.units != EIGHT_BIT and len(numbers) >= 3
    if value == 0 and (exact | ~known).all():
        return Blank(value, numbers) if len(numbers) >= 3 else None
    # A band that is blank all over says nothing of where the others are clipped.
    telling = equal[known].mean(axis=0) < 1 if known.any() else slice(None)
    clipped = equal[..., telling].any(axis=-1) & ~exact & known
    if is_deep_colour and value == 0 and clipped.sum() <= exact.sum() / 100:
        return Blank(value, numbers)
    if overview.units == EIGHT_BIT and (blank := _lossy_blank(overview, value, thinning, slack, is_lossy)):
        return blank
    if not (exact & known).any():
        return None
    if overview.units == EIGHT_BIT:
        soft = clipped | _is_near(values, value)
    elif is_deep_colour:
        soft = clipped | (values.max(axis=-1) >= 0.9 * value) if value else clipped
    else:
        size = np.abs(values).max(axis=-1)
        soft = size <= 0.02 * np.percentile(size[known & ~exact], 99)
    fill = _sharp_areas(exact & known, soft, known, value, holes=value == 0)
    if not fill.any():
        return None
    everywhere = value == 0 and (exact & known & ~fill).sum() <= exact.size / 10_000
    return Blank(value, numbers, zone=None if everywhere else _zone(fill, slack))


def _lossy_blank(overview: Raster, value: float, thinning: float, slack: int, is_lossy: bool) -> Blank | None:
    """A collar whose edge was compressed, in this file or in one that it was made from."""
    distance = _distance(overview.values, value)
    flat = distance <= FLAT
    if overview.valid is not None:
        flat &= overview.valid
    if _corners(flat).sum() < (1 if is_lossy else 2):
        return None
    ndimage, reach = _ndimage(), max(1, round(RIPPLE_REACH / thinning))
    area = _with_fringe(distance, np.ones(flat.shape, bool), reach)
    # Past the ripples the ground must start at once, and not by degrees.
    soft = distance <= (2 * NEARLY_WHITE if value else 2 * NEARLY_BLACK)
    fill = _sharp_areas(area, soft, np.ones(flat.shape, bool), value, holes=False)
    if not fill.any() or not (is_lossy or (ndimage.binary_erosion(fill) & (distance > 0)).any()):
        return None
    # Dark water and snow have some grain. Fill is one colour, and grey unless compression has tinted it.
    colours = overview.values[fill]
    usual = np.median(colours, axis=0)
    if (colours == usual).all(axis=-1).mean() < 0.5 or (np.ptp(usual) and not is_lossy):
        return None
    # Without compression, nothing lies between exact fill and the ground.
    rim = ndimage.binary_dilation(fill & (distance == 0)) & (distance > 0)
    if not is_lossy and rim.any() and np.median(distance[rim]) > FLAT:
        return None
    return Blank(value, overview.numbers, True, _zone(fill, slack))


def _with_fringe(distance: np.ndarray, inside: np.ndarray, reach: int) -> np.ndarray:
    """Flat fill, the ripples that join it, and one more pixel, in which fill and ground are mixed."""
    ndimage = _ndimage()
    core = ndimage.minimum_filter((distance <= FLAT) & inside, 5)
    if not core.any():
        return np.asarray(core)
    # Ripples grow with the contrast at the edge, so dark water beside black fill is not taken for them.
    contrast = ndimage.maximum_filter(distance, 2 * CONTRAST_REACH + 1)
    ripples = distance <= np.clip(contrast * 0.3, FLAT, MOST_RIPPLE)
    ripples |= ndimage.maximum_filter(distance, 3) <= 2 * FLAT
    joined = ndimage.binary_dilation(core, np.ones((3, 3)), iterations=reach, mask=ripples)
    return np.asarray(ndimage.binary_dilation(joined))


def _sharp_areas(
    area: np.ndarray, soft: np.ndarray, known: np.ndarray, value: float, holes: bool
) -> np.ndarray:
    """The connected parts of an area that are fill. Without `holes`, they must be part of a collar."""
    ndimage = _ndimage()
    parts, count = ndimage.label(area, np.ones((3, 3)))
    beside, rim = ndimage.maximum_filter(parts, 3), ~area & known
    rims = np.bincount(beside[rim], minlength=count + 1)
    softness = np.bincount(beside[rim & soft], minlength=count + 1) / np.maximum(rims, 1)

    def among(found: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(count + 1), found[found > 0])

    in_corner = among(_corners(parts))
    on_edge = among(np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]]))
    limit = np.where(in_corner & (value == 0), MOST_SOFT_RIM_OF_BLACK_CORNER, MOST_SOFT_RIM)
    sharp = (softness <= limit) & (rims > 0) & (np.arange(count + 1) > 0)
    # Specks are fill only beside a solid area, which shows that the scene has fill at all.
    solid = among(parts[ndimage.minimum_filter(area, 5)]) | (in_corner & (np.bincount(parts.ravel()) > 20))
    if not (sharp & solid & (in_corner | holes)).any():
        return np.zeros(area.shape, bool)
    return np.asarray((sharp & (on_edge | holes))[parts])


def _zone(fill: np.ndarray, slack: int) -> np.ndarray:
    zone = _ndimage().maximum_filter(fill, 2 * slack + 1)
    if slack:
        # A collar's thin ends can pass between the overview's pixels.
        zone[[0, -1]] = zone[:, [0, -1]] = True
    return np.asarray(zone)


def _part(zone: np.ndarray, window: Window, shape: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    spans = (window.row_off, window.height), (window.col_off, window.width)
    rows, columns = (
        ((start + (np.arange(count) + 0.5) * length / count) * coarse / whole).astype(int)
        for (start, length), count, coarse, whole in zip(spans, shape, zone.shape, size, strict=True)
    )
    return zone[rows][:, columns]


def _is_near(values: np.ndarray, value: float) -> np.ndarray:
    return np.asarray(
        values.max(axis=-1) >= value - NEARLY_WHITE if value else values.max(axis=-1) <= NEARLY_BLACK
    )


def _distance(values: np.ndarray, value: float) -> np.ndarray:
    return np.asarray(np.abs(values.astype(np.int16) - round(value)).max(axis=-1))


def _corners(array: np.ndarray) -> np.ndarray:
    return array[[0, 0, -1, -1], [0, -1, 0, -1]]


def _ndimage() -> Any:
    # Slow to import, and most imagery has nothing blank.
    from scipy import ndimage

    return ndimage
