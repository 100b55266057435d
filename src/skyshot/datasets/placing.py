"""Brings shapes from any coordinate system into a scene's pixels.

A projection tears or folds what lies far from its own area. So shapes are clipped to the scene's surroundings
in their own coordinates first. They then pass through longitude and latitude, where the antimeridian and the
poles are dealt with once.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from shapely.affinity import translate

from skyshot.datasets.parts import LINE, POINT, Parts
from skyshot.datasets.shapes import Shapes, as_crs, beyond_degrees
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.progress import log

WGS84 = CRS.from_epsg(4326)
SAMPLES_A_SIDE = 65
STEPS_A_SIDE = 1024
# An edge of this many degrees bends by a millimetre.
LEAST_STEP = 0.002
# Longitudes run from -180 to 180 or from 0 to 360, and either may be overshot.
TURNS = (0, -360, 360, -720, 720)
# In degrees. A larger shape with an edge from 179 to -179 is taken to span the world, as a GIS draws it.
LARGEST_ACROSS_SEAM = 30

Move = Callable[[np.ndarray], np.ndarray]
"""From points × 2 to points × 2, with infinity where a point has no place."""


class Grid(Protocol):
    """Where a raster's pixels lie."""

    @property
    def name(self) -> str: ...
    @property
    def crs(self) -> Any: ...
    @property
    def transform(self) -> Affine: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...


def to_pixels(shapes: Shapes, grid: Grid) -> Parts:
    """What lies on the grid, in columns and rows from its corner."""
    parts, frame = Parts.of(shapes.geometries), shapely.box(0, 0, grid.width, grid.height)
    if not grid.crs:
        return parts.moved(_affine(_on_picture(shapes, parts, grid))).clipped(frame)
    crs = shapes.crs or _unstated_crs(shapes, grid)
    if not _is_lonlat(crs) and crs.equals(as_crs(grid.crs), ignore_axis_order=True):
        return parts.moved(_affine(~grid.transform)).moved(_snapped).clipped(frame)
    try:
        around = Surroundings(grid, crs)
        parts = around.to_lonlat(parts)
    except ProjError as error:
        raise SkyshotError(
            f"There is no way from {crs.name}, the coordinate system of {shapes.name}, "
            f"to that of {grid.name}. Save the shapes in the scene's."
        ) from error
    placed = around.to_pixels(parts)
    for at in placed.owners[~np.isfinite(shapely.bounds(placed.shapes)).all(axis=1)]:
        raise SkyshotError(
            f"{shapes.place(at)} reaches beyond what the coordinate system of {grid.name} can show. "
            "Clip it to the scene."
        )
    return placed.clipped(frame)


def from_pixels(shapes: Shapes, grid: Grid) -> Move:
    """The way back: from columns and rows to the coordinates that these shapes are written in."""
    if not grid.crs:
        return _affine(~_on_picture(shapes, Parts.of(shapes.geometries), grid))
    move = _mover(as_crs(grid.crs), shapes.crs or _unstated_crs(shapes, grid))
    return lambda pixels: move(_affine(grid.transform)(pixels))


def bounds_near(grids: Sequence[Grid], crs: CRS) -> tuple[float, float, float, float] | None:
    """Bounds in a coordinate system that hold all that can lie on these grids, if any can be told."""
    try:
        regions = [Surroundings(grid, crs).in_own_crs() for grid in grids if grid.crs]
    except ProjError:
        return None
    return None if shapely.is_empty(regions).all() else tuple(shapely.total_bounds(regions))


class Surroundings:
    """A grid's area with a margin, in longitudes that run on unbroken past 180."""

    def __init__(self, grid: Grid, crs: CRS) -> None:
        own = as_crs(grid.crs)
        self.crs, self.transform, self.is_lonlat = crs, grid.transform, _is_lonlat(own)
        self.lonlat = next(each for each in (crs, own.geodetic_crs, WGS84) if each and _is_lonlat(each))
        self._project = _mover(self.lonlat, own, unbroken=True)
        self._unproject = _mover(own, self.lonlat, unbroken=True)
        self.size = np.array([grid.width, grid.height])
        pixels = _lattice(grid)
        self.points = self._locate(pixels)
        on_earth = ~np.isnan(self.points[:, 0])
        if not on_earth.any():
            self.region = shapely.Polygon()
            return
        central = np.where(on_earth, np.hypot(*(pixels - self.size / 2).T), np.inf).argmin()
        middle = self.points[central, 0]
        self.points = self._locate(pixels, middle)
        self.region = self._box(middle)
        if not np.isfinite(self._place(shapely.get_coordinates(self.region))).all():
            self.region = self._disc(pixels[central], middle)

    def _locate(self, pixels: np.ndarray, middle: float | None = None) -> np.ndarray:
        """Longitudes and latitudes. NaN off the Earth, as in the corners of a world map."""
        on_map = _affine(self.transform)(pixels)
        points = _finite(self._unproject(on_map))
        if middle is not None or self.is_lonlat:
            points[:, 0] = _nearest_turn(points[:, 0], on_map[:, 0] if middle is None else middle)
        comes_back = (np.abs(self._place(points) - pixels) <= 1 + self.size / 1000).all(axis=1)
        return np.where(comes_back[:, None], points, np.nan)

    def _box(self, middle: float) -> Any:
        west, south, east, north = _padded(self.points, jump=180)
        poles = self._place(np.array([[middle, -90], [middle, 90]]))
        has_south, has_north = (np.abs(poles - self.size / 2) <= self.size * 0.52).all(axis=1)
        if has_south or has_north:
            west, east = -np.inf, np.inf
        south, north = -90 if has_south else max(south, -90), 90 if has_north else min(north, 90)
        return shapely.box(max(west, middle - 180), south, min(east, middle + 180), north)

    def _disc(self, central: np.ndarray, middle: float) -> Any:
        """The outline itself, where a box would hold the far side of a globe.

        The rim is found by halving the way out to the frame.
        """
        frame = shapely.box(0, 0, *self.size)
        outer = shapely.get_coordinates(frame.segmentize(frame.length / STEPS_A_SIDE))
        inner = np.broadcast_to(central, outer.shape)
        for _ in range(16):
            half = (inner + outer) / 2
            off_earth = np.isnan(self._locate(half, middle))
            inner, outer = np.where(off_earth, inner, half), np.where(off_earth, half, outer)
        # A little inside the rim, so that the edges between its points stay in sight.
        rim = self._locate(central + (inner - central) * 0.9998, middle)
        rim = rim[~np.isnan(rim[:, 0])]
        rim[:, 0] = np.unwrap(rim[:, 0], period=360)
        pole = np.copysign(90, self._locate(central[None])[0, 1])
        return _enclosed(rim, pole)

    def _place(self, points: np.ndarray) -> np.ndarray:
        on_map = _finite(self._project(points))
        if self.is_lonlat:
            on_map[:, 0] = _nearest_turn(on_map[:, 0], points[:, 0])
        return np.nan_to_num(_snapped(_affine(~self.transform)(on_map)), nan=np.inf)

    def in_own_crs(self) -> Any:
        """The area in the coordinates of the shapes."""
        if _is_lonlat(self.crs):
            return shapely.union_all([translate(self.region, turn) for turn in TURNS])
        points = _finite(_mover(self.lonlat, self.crs)(self.points))
        x = np.sort(points[~np.isnan(points[:, 0]), 0])
        if len(x) < 2:
            return shapely.Polygon()
        gap, span = np.diff(x).argmax(), x[-1] - x[0]
        # Astride the edge of a world projection, a scene lies at both its ends.
        east = points[:, :1] > x[gap]
        torn = x[gap + 1] - x[gap] > span / 2
        sides = [np.where(side, points, np.nan) for side in (east, ~east)] if torn else [points]
        boxes = [shapely.box(*_padded(side, jump=span / 2)) for side in sides]
        if torn:
            # A side may be one row of samples, which tells nothing of the distance to the edge.
            reach = max(_longest_side(box) for box in boxes) / 16
            boxes = [box.buffer(reach).envelope for box in boxes]
        return shapely.union_all(boxes)

    def to_lonlat(self, parts: Parts) -> Parts:
        if _is_lonlat(self.crs):
            return _across_seam(parts, LARGEST_ACROSS_SEAM)
        move = _mover(self.crs, self.lonlat)
        sides = [parts.clipped(box) for box in Parts.of(np.array([self.in_own_crs()])).shapes]
        near = Parts.joined(
            side.moved(move, _longest_side(side.shapes) / STEPS_A_SIDE) for side in sides if len(side)
        )
        # Rounding puts corners on the rim of a world projection just off the Earth.
        lost = ~np.isfinite(shapely.bounds(near.shapes)).all(axis=1)
        return _across_seam(near.replaced(lost, [_without_lost_corners(s) for s in near.shapes[lost]]))

    def to_pixels(self, parts: Parts) -> Parts:
        """From longitude and latitude, in whichever turn round the Earth they are written."""
        if self.region.is_empty:
            return Parts.joined([])
        step = max(LEAST_STEP, _longest_side(self.region) / STEPS_A_SIDE)

        def of_turn(turn: int) -> Parts:
            near = parts.clipped(translate(self.region, turn))
            return near.moved(lambda points: self._place(points - [turn, 0]), step)

        return Parts.joined(map(of_turn, TURNS))


def _on_picture(shapes: Shapes, parts: Parts, grid: Grid) -> Affine:
    """With no coordinate system on either side, coordinates are pixels, or what a GIS shows for them."""
    if shapes.crs:
        raise SkyshotError(
            f"{grid.name} has no coordinate system, so {shapes.name} has no place on it. "
            "Georeference it, or give a table of x and y in pixels."
        )
    readings = {
        "": Affine.identity(),
        "the coordinates of its world file": ~grid.transform,
        "pixels with y counting down from 0, as QGIS shows them": Affine.scale(1, -1),
    }
    middles = shapely.get_coordinates(shapely.centroid(parts.shapes))
    size = np.array([grid.width, grid.height])
    best = max(
        readings,
        key=lambda key: (np.abs(_affine(readings[key])(middles) - size / 2) <= size / 2).all(1).sum(),
    )
    if best:
        log.info(f"{shapes.name} is placed on {grid.name} by {best}.")
    return readings[best]


def _unstated_crs(shapes: Shapes, grid: Grid) -> CRS:
    own = as_crs(grid.crs)
    code = ":".join(own.to_authority() or ()) if own.is_projected else ""
    remedy = f'as in `crs="{code}"`, which is the scene\'s' if code else 'as in `crs="EPSG:32633"`'
    if not shapes.may_be_degrees:
        raise UsageError(
            f"There is no coordinate system in {shapes.name}; a shapefile keeps it in its .prj. "
            f"Name it, {remedy}."
        )
    for at in np.flatnonzero(beyond_degrees(shapes.geometries)).tolist():
        x, y = shapely.get_coordinates(shapes.geometries[at])[0]
        raise UsageError(
            f"{shapes.place(at)}: {x:.10g} and {y:.10g} are not a longitude and a latitude "
            "in decimal degrees. Check that they are not swapped, "
            f"or name their coordinate system, {remedy}."
        )
    return WGS84


def _across_seam(parts: Parts, largest: float = np.inf) -> Parts:
    """Shapes whose longitudes jump from 180 to -180, made to run on. Only those up to a size in degrees."""
    west, south, east, north = shapely.bounds(parts.shapes).T
    wide = (parts.dimensions > POINT) & (east - west > 180) & (north - south <= largest)
    unbroken = [_unbroken(shape, largest) for shape in parts.shapes[wide]]
    if largest < np.inf and any(
        new is not old for new, old in zip(unbroken, parts.shapes[wide], strict=True)
    ):
        log.info("A shape whose longitudes jump by nearly 360 is read the short way round the Earth.")
    return parts.replaced(wide, unbroken)


def _unbroken(shape: Any, largest: float) -> Any:
    is_line = shapely.get_dimensions(shape) == LINE
    rings = [shapely.get_coordinates(ring) for ring in ([shape] if is_line else shapely.get_rings(shape))]
    for ring in rings:
        ring[:, 0] = np.unwrap(ring[:, 0], period=360)
    width, height = np.ptp(rings[0], axis=0)
    # A belt from -179.9 to 179.9 is no sliver across the seam.
    if largest < np.inf and not height / 20 < width <= largest:
        return shape
    if is_line:
        return shapely.linestrings(rings[0])
    pole = np.copysign(90, rings[0][:, 1].mean())
    outer, *holes = (_enclosed(ring, pole) for ring in rings)
    everywhere = [translate(hole, turn) for hole in holes for turn in TURNS[:3]]
    return outer.difference(shapely.union_all(everywhere)) if holes else outer


def _enclosed(ring: np.ndarray, pole: float) -> Any:
    """The polygon in a ring. One that ends a turn from where it began goes round the pole."""
    if abs(ring[-1, 0] - ring[0, 0]) > 180:
        # From the corner nearest to the pole, the way there crosses no edge.
        start = np.abs(ring[:, 1] - pole).argmin()
        ring = np.vstack([ring[start:], ring[1 : start + 1] + (ring[-1] - ring[0])])
        ring = np.vstack([ring, [[ring[-1, 0], pole], [ring[0, 0], pole]]])
    return shapely.make_valid(shapely.polygons(ring), method="structure")


def _without_lost_corners(shape: Any) -> Any:
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shape)]
    kept = [ring[np.isfinite(ring).all(axis=1)] for ring in rings]
    if not kept or len(kept[0]) < 4:
        return None
    return shapely.Polygon(kept[0], [ring for ring in kept[1:] if len(ring) > 3])


def _is_lonlat(crs: CRS) -> bool:
    return crs.is_geographic and not crs.is_derived and "degree" in crs.axis_info[0].unit_name.lower()


@lru_cache(maxsize=32)
def _mover(source: CRS, target: CRS, unbroken: bool = False) -> Move:
    """With `unbroken`, a longitude past 180 lies beyond a world projection's edge, not at its other end."""
    transformer = Transformer.from_crs(source, target, always_xy=True, force_over=unbroken)
    return lambda points: np.stack(transformer.transform(points[:, 0], points[:, 1]), axis=1)


def _affine(transform: Affine) -> Move:
    matrix = np.reshape(transform[:6], (2, 3))
    return lambda points: points @ matrix[:, :2].T + matrix[:, 2]


def _snapped(pixels: np.ndarray) -> np.ndarray:
    """Without the noise of arithmetic, which would open cracks between pieces that belong together."""
    return pixels.round(5)


def _finite(points: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(points).all(axis=1, keepdims=True), points, np.nan)


def _nearest_turn(longitudes: np.ndarray, near: np.ndarray | float) -> np.ndarray:
    return longitudes - 360 * np.round((longitudes - near) / 360)


def _lattice(grid: Grid) -> np.ndarray:
    """Columns and rows, spread evenly from edge to edge."""
    across, down = (np.linspace(0, side, SAMPLES_A_SIDE) for side in (grid.width, grid.height))
    return np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)


def _padded(samples: np.ndarray, jump: float) -> list[float]:
    """The samples' bounds, widened by two steps between neighbours. A step over `jump` in x is a seam."""
    lattice = samples.reshape(SAMPLES_A_SIDE, SAMPLES_A_SIDE, 2)
    steps = np.abs(np.concatenate([np.diff(lattice, axis=axis).reshape(-1, 2) for axis in (0, 1)]))
    margin = 2 * steps[steps[:, 0] <= jump].max(axis=0, initial=1e-9)
    return [*(np.nanmin(samples, axis=0) - margin), *(np.nanmax(samples, axis=0) + margin)]


def _longest_side(shapes: Any) -> float:
    left, bottom, right, top = shapely.total_bounds(shapes)
    return max(right - left, top - bottom)
