"""The offset of 1,000 that Sentinel-2's values have carried since 2022, and that many copies take off."""

import numpy as np

from skyshot.imagery.raster import INTEGER, Raster

OFFSET = 1000
# With the offset, a value below this share of it would be a reflectance that no atmospheric correction gives.
LEAST_WITH_OFFSET = 0.85
# The cirrus band sees almost nothing of the ground, so with the offset it stays below this.
MOST_CIRRUS = 1200
CIRRUS_BANDS = (10, 11)
"""Where a stack of 13 keeps B10, which depends on where it keeps B8A."""


def lacks_offset(stored: Raster) -> bool:
    """Whether too many values are too low to carry the offset."""
    values = stored.valid_values()
    low = (values > 0) & (values < LEAST_WITH_OFFSET * OFFSET)
    return bool(values.size and low.mean(axis=0).max() > 0.02)


def sure_offset(raster: Raster) -> int | None:
    """The offset of a Sentinel-2 stack, where its own values leave no doubt."""
    if raster.units != INTEGER or not raster.layout.is_sentinel2:
        return None
    if lacks_offset(raster):
        return 0
    if len(raster.layout.colours) == 13 and set(CIRRUS_BANDS) <= set(raster.numbers):
        cirrus = raster.only(CIRRUS_BANDS).valid_values()
        if cirrus.size and 0.95 * OFFSET <= np.median(cirrus, axis=0).min() <= MOST_CIRRUS:
            return OFFSET
    return None
