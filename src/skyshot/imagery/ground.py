"""Sizes on the ground, in any coordinate system."""

import numpy as np
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS

EARTH_CENTRED = "EPSG:4978"


def pixel_areas(
    crs: CRS | None, transform: Affine, columns: np.ndarray, rows: np.ndarray
) -> np.ndarray | None:
    """The area in square metres of the pixels at these places. None where the raster is not on the Earth.

    The sides are measured in space, since degrees, feet and Web Mercator's metres all mislead.
    """
    if not crs or not (crs.is_geographic or crs.is_projected):
        return None
    across, down = (np.array(offsets)[:, None] for offsets in ([0, 1, 0.5, 0.5], [0.5, 0.5, 0, 1]))
    x, y = to_map(transform, (columns + across).ravel(), (rows + down).ravel())
    try:
        points = np.array(warp.transform(crs, EARTH_CENTRED, x, y, np.zeros_like(x)))
    except Exception:  # rasterio keeps the classes of PROJ's errors private.
        return None
    left, right, top, bottom = points.T.reshape(4, -1, 3)
    areas = np.linalg.norm(np.cross(right - left, bottom - top), axis=1)
    return areas if np.isfinite(areas).all() else None


def to_map(transform: Affine, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, c, d, e, f = transform[:6]
    return a * columns + b * rows + c, d * columns + e * rows + f


def distance(metres: float) -> str:
    return f"{metres / 1000:.3g} km" if metres >= 999.5 else f"{metres:.3g} m"
