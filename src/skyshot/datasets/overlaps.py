"""Settles the ground that shapes of two classes both claim, so that no pixel teaches two things."""

import numpy as np
import shapely

from skyshot.datasets.parts import LINE, POINT, POLYGON, Parts

# A pond that is drawn by eye may stick out of its forest a little.
NESTED_SHARE = 0.95
# In pixels. Neighbours that share an edge overlap by less, once they are reprojected.
SLIVER = 0.01


def without_overlaps(parts: Parts, classes: np.ndarray) -> tuple[Parts, np.ndarray]:
    """The parts that remain, and the pairs of features that overlapped. `classes` has each feature's.

    What is drawn inside a polygon of another class is cut out of that polygon. Any other ground with two
    classes is given to neither.
    """
    shapes, dimensions = parts.shapes, parts.dimensions
    tree = shapely.STRtree(shapes)
    one, other = tree.query(shapes, "intersects")
    rivals = (one < other) & (classes[parts.owners[one]] != classes[parts.owners[other]])
    one, other = one[rivals], other[rivals]
    sizes = _sizes(shapes, dimensions)
    swap = np.where(
        dimensions[one] == dimensions[other], sizes[one] > sizes[other], dimensions[one] > dimensions[other]
    )
    small, large = np.where(swap, other, one), np.where(swap, one, other)

    shapely.prepare(shapes[large])
    shared = sizes[small]
    partly = ~shapely.covers(shapes[large], shapes[small])
    common = shapely.intersection(shapes[small[partly]], shapes[large[partly]])
    shared[partly] = _sizes(common, dimensions[small[partly]])
    alike = dimensions[small] == dimensions[large]
    real = (shared > SLIVER) & (alike | (dimensions[large] == POLYGON))
    nested = (shared >= NESTED_SHARE * sizes[small]) & (shared < NESTED_SHARE * sizes[large])
    mutual = real & alike & ~nested

    claims: dict[int, list[int]] = {}
    for loser, winner in [
        *zip(large[real], small[real], strict=True),
        *zip(small[mutual], large[mutual], strict=True),
    ]:
        claims.setdefault(loser, []).append(winner)
    losers, remains = np.zeros(len(parts), bool), []
    for loser, winners in sorted(claims.items()):
        losers[loser] = True
        claimed = _ground(shapes[winners]) if dimensions[loser] == POLYGON else shapes[winners]
        remains.append(shapes[loser].difference(shapely.union_all(claimed)))
    left = parts.replaced(losers, remains)
    # Two outlines of one field leave crumbs, which are no example of anything.
    cut = np.isin(left.owners, parts.owners[losers]) & (left.dimensions == POLYGON)
    pairs = np.sort(parts.owners[np.stack([small[real], large[real]], axis=1)], axis=1)
    return left.take(~cut | (shapely.area(left.shapes) >= 0.5)), np.unique(pairs, axis=0)


def _sizes(shapes: np.ndarray, dimensions: np.ndarray) -> np.ndarray:
    """Area, length or number, as suits each dimension."""
    kinds = [dimensions == POLYGON, dimensions == LINE]
    return np.select(
        kinds, [shapely.area(shapes), shapely.length(shapes)], shapely.get_num_coordinates(shapes)
    )


def _ground(shapes: np.ndarray) -> np.ndarray:
    """The ground that each shape labels: for a point its pixel, and for a line the pixels along it."""
    ground, dimensions = shapes.copy(), shapely.get_dimensions(shapes)
    x, y = np.floor(shapely.get_coordinates(shapes[dimensions == POINT])).T
    ground[dimensions == POINT] = shapely.box(x, y, x + 1, y + 1)
    ground[dimensions == LINE] = shapely.buffer(shapes[dimensions == LINE], 0.5**0.5, quad_segs=2)
    return ground
