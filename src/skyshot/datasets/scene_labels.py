"""Cuts labelled chips from a scene, at the points and inside the polygons that an analyst drew."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.windows import Window
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skyshot.datasets.classes import classes_of, clean_label, label_order
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.vectors import read_labelled_shapes
from skyshot.imagery.chips import Chip
from skyshot.imagery.raster import check_chip_size
from skyshot.imagery.scenes import Cutout, Scene
from skyshot.support.errors import SkyshotError, some
from skyshot.support.progress import log, progress

# More chips of one polygon add little, and cost as much as any.
CHIPS_A_SHAPE = 16
LEAST_COVER = 0.75
MAX_CANDIDATES_A_SIDE = 200


def cut_chips(scene: Scene, file: Path, field: str | None, tile: int) -> Labelled:
    check_chip_size(tile, tile, "The tile")
    shapes, labels = read_labelled_shapes(file, field, scene)
    frame = shapely.box(0, 0, scene.width, scene.height)
    skipped: Counter[str] = Counter()
    cuts: list[tuple[int, str, Window]] = []
    with progress("Cutting chips", len(shapes)) as advance:
        for number, (shape, label) in enumerate(zip(shapes, labels, strict=True)):
            if label is None or not clean_label(label):
                skipped["without a label"] += 1
            elif shape is None or not shape.intersects(frame):
                skipped["outside the scene"] += 1
            elif windows := _windows(scene, shape.intersection(frame), tile):
                cuts += [(number, clean_label(label), window) for window in windows]
            else:
                skipped["on nodata"] += 1
            advance(1)
    counts = ", ".join(f"{count} {reason}" for reason, count in skipped.items())
    if not cuts:
        raise SkyshotError(
            f"No label of {file} can be used on {scene.name}: {counts}. "
            "Check its coordinate system, and that longitude and latitude are not swapped."
        )
    if skipped:
        log.warning(f"Left out {skipped.total()} of {len(shapes)} labels: {counts}.")
    used = {label for _, label, _ in cuts}
    if lost := {clean_label(label) for label in labels if label is not None} - used - {""}:
        log.warning(f"These classes have no usable label, and are not in the model: {some(sorted(lost))}.")
    chips = [
        Chip(Cutout(scene, window), name=f"{file}, feature {number + 1}", group=group)
        for (number, _, window), group in zip(cuts, _groups(cuts), strict=True)
    ]
    return Labelled.of(chips, [label for _, label, _ in cuts], classes_of(sorted(used, key=label_order)))


def _windows(scene: Scene, shape: Any, tile: int) -> list[Window]:
    """Windows centred on some places in a shape, where those places hold data."""
    windows = []
    for part in shapely.get_parts(shapely.get_parts(shape)):
        places, found = _places(part, tile), 0
        # A fixed shuffle spreads the chips over the shape, and the search can stop early.
        for x, y in places[np.random.default_rng(0).permutation(len(places))]:
            if found < CHIPS_A_SHAPE and scene.valid(scene.window_at(int(x), int(y), 1)).all():
                windows.append(scene.window_at(round(x - tile / 2), round(y - tile / 2), tile))
                found += 1
    return windows


def _places(part: Any, tile: int) -> np.ndarray:
    if part.geom_type == "Polygon":
        left, top, right, bottom = part.bounds
        x, y = (
            each.ravel() for each in np.meshgrid(_centres(left, right, tile), _centres(top, bottom, tile))
        )
        boxes = shapely.box(x - tile / 2, y - tile / 2, x + tile / 2, y + tile / 2)
        covered = shapely.area(shapely.intersection(boxes, part)) >= LEAST_COVER * tile**2
        if covered.any():
            return np.stack([x, y], axis=1)[covered]
    if part.geom_type == "LineString":
        return shapely.get_coordinates(shapely.line_interpolate_point(part, _centres(0, part.length, tile)))
    return shapely.get_coordinates(part.representative_point())


def _centres(start: float, end: float, tile: int) -> np.ndarray:
    """The middles of the tiles that fit side by side, centred on the span."""
    count = max(1, int((end - start) / tile + 0.1))
    centres = (start + end) / 2 + (np.arange(count) - (count - 1) / 2) * tile
    return centres[:: 1 + count // MAX_CANDIDATES_A_SIDE]


def _groups(cuts: list[tuple[int, str, Window]]) -> list[int]:
    """Chips of one shape belong together, and so do chips that share a pixel."""
    boxes = [
        shapely.box(w.col_off, w.row_off, w.col_off + w.width - 0.5, w.row_off + w.height - 0.5)
        for *_, w in cuts
    ]
    shape_of = np.array([number for number, _, _ in cuts])
    one, other = shape_of[shapely.STRtree(boxes).query(boxes)]
    links = coo_array((np.ones(len(one)), (one, other)), shape=(shape_of.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][shape_of].tolist()
