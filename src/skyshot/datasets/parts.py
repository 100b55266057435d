"""Many shapes as single points, lines and polygons, which Shapely can work on all at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

POINT, LINE, POLYGON = range(3)


@dataclass(frozen=True)
class Parts:
    shapes: np.ndarray
    owners: np.ndarray
    """The position of the feature that each part belongs to."""

    @staticmethod
    def of(geometries: np.ndarray, owners: np.ndarray | None = None) -> Parts:
        owners = np.arange(len(geometries)) if owners is None else owners
        several = shapely.get_type_id(geometries) >= shapely.GeometryType.MULTIPOINT
        single = Parts(geometries, owners).take(
            ~several & shapely.is_geometry(geometries) & ~shapely.is_empty(geometries)
        )
        if not several.any():
            return single
        inner, at = shapely.get_parts(geometries[several], return_index=True)
        return Parts.joined([single, Parts.of(inner, owners[several][at])])

    @staticmethod
    def joined(several: Iterable[Parts]) -> Parts:
        every = [Parts(np.empty(0, object), np.empty(0, int)), *several]
        return Parts(np.concatenate([p.shapes for p in every]), np.concatenate([p.owners for p in every]))

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def dimensions(self) -> np.ndarray:
        return shapely.get_dimensions(self.shapes)

    def take(self, which: np.ndarray) -> Parts:
        return Parts(self.shapes[which], self.owners[which])

    def moved(self, move: Callable[[np.ndarray], np.ndarray], step: float | None = None) -> Parts:
        """With `move` applied to the corners. A straight edge bends, so it is first cut into steps."""
        shapes = self.shapes.copy()
        if step:
            long = shapely.length(shapes) > step
            shapes[long] = shapely.segmentize(shapes[long], step)
        return Parts.of(shapely.transform(shapes, move), self.owners)

    def replaced(self, which: np.ndarray, shapes: Any) -> Parts:
        """With other shapes for some parts. What is left of a polygon counts only if it has an area."""
        new = Parts.of(np.asarray(shapes, object), np.flatnonzero(which))
        new = new.take(new.dimensions == self.dimensions[new.owners])
        return Parts.joined([self.take(~which), Parts(new.shapes, self.owners[new.owners])])

    def clipped(self, region: Any) -> Parts:
        """What lies in a region, as valid shapes. A polygon that crosses itself keeps both lobes."""
        bounds, (left, bottom, right, top) = shapely.bounds(self.shapes), region.bounds
        near = self.take(
            (bounds[:, :2] <= [right, top]).all(axis=1) & (bounds[:, 2:] >= [left, bottom]).all(axis=1)
        )
        broken = ~shapely.is_valid(near.shapes)
        near = near.replaced(broken, shapely.make_valid(near.shapes[broken], method="structure"))
        shapely.prepare(region)
        crossing = ~shapely.covers(region, near.shapes)
        return near.replaced(crossing, shapely.intersection(near.shapes[crossing], region))

    def by_owner(self) -> dict[int, Any]:
        """Each feature's parts as one geometry again, in the features' order."""
        gathered: dict[int, list[Any]] = {}
        for at in np.argsort(self.owners, kind="stable"):
            gathered.setdefault(int(self.owners[at]), []).append(self.shapes[at])
        return {owner: own[0] if len(own) == 1 else shapely.union_all(own) for owner, own in gathered.items()}
