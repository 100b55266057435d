"""Labelled points, lines and polygons, placed on the pixels of one or more scenes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skyshot.datasets.classes import clean_label, label_order, one_spelling
from skyshot.datasets.names import fold
from skyshot.datasets.overlaps import without_overlaps
from skyshot.datasets.parts import Parts
from skyshot.datasets.placing import Grid, to_pixels
from skyshot.datasets.shapes import CrsLike, Shapes, read_shapes
from skyshot.datasets.sources import ShapeSource
from skyshot.datasets.tables import as_heading, require_one_line
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.progress import log

LABEL_FIELDS = ("label", "class", "class_name", "classname", "category")
# What a GIS or a receiver adds by itself, and so is never the label.
BOOKKEEPING = {
    *("id", "fid", "oid", "oid_", "objectid", "ogc_fid", "orig_fid", "index", "system:index"),
    *("shape_area", "shape_leng", "shape_length", "z", "point_z", "point_m", "altitude", "elevation"),
}


@dataclass(frozen=True)
class Feature:
    geometry: Any
    """A Shapely geometry in the grid's columns and rows, clipped to it and clear of other classes."""
    label: str
    name: str
    """How a user finds it: by the feature id that a GIS shows, or by the table's line."""
    number: int
    """Its position in the source, which is the same on every grid."""


@dataclass(frozen=True)
class PlacedLabels:
    name: str
    scene_names: list[str]
    features: list[list[Feature]]
    """Those on each grid."""
    labels: list[str]
    """Of every feature of the source. Empty where it has none."""
    left_out: dict[int, str]
    """Why a feature is on no grid."""

    def account_for(self, used: Iterable[Feature]) -> None:
        """Say what was left out, or refuse if all was. What was placed and not used lay on nodata."""
        numbers = {feature.number for feature in used}
        unused = (at for at in range(len(self.labels)) if at not in numbers)
        reasons = Counter(self.left_out.get(at, "on nodata") for at in unused)
        counts = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        if not numbers:
            hint = "its coordinate system, and that longitude and latitude are not swapped"
            raise SkyshotError(
                f"No label of {self.name} can be used on {some(self.scene_names)}: {counts}. "
                f"Check {hint if 'outside the scene' in reasons else 'it in a GIS'}."
            )
        if reasons:
            log.warning(f"Left out {reasons.total()} of {len(self.labels)} labels: {counts}.")
        if lost := set(self.labels) - {self.labels[at] for at in numbers} - {""}:
            names = some(sorted(lost, key=label_order))
            log.warning(f"These classes have no usable label, and are left out: {names}.")


def place_labels(
    source: ShapeSource, grids: Sequence[Grid], field: str | None = None, crs: CrsLike = None
) -> PlacedLabels:
    """Read labelled shapes once, and place them on each grid. `crs` serves a source that states none."""
    shapes = read_shapes(source, crs)
    labels = one_spelling(labels_in(shapes, field))
    classes = np.unique(np.array(labels, object), return_inverse=True)[1]
    labelled = np.array([bool(label) for label in labels])
    features, on_a_grid = [], set()
    overlaps: set[tuple[int, int]] = set()
    for grid in grids:
        parts = to_pixels(shapes, grid)
        on_a_grid.update(parts.owners.tolist())
        parts, pairs = without_overlaps(parts.take(labelled[parts.owners]), classes)
        overlaps.update(map(tuple, pairs.tolist()))
        features.append(
            [Feature(shape, labels[at], shapes.place(at), at) for at, shape in parts.by_owner().items()]
        )
    if overlaps:
        one, other = (f"{shapes.place(at)} ({labels[at]})" for at in min(overlaps))
        log.warning(
            f"Shapes of two classes overlap in {len(overlaps):,} place{'s' * (len(overlaps) > 1)}, "
            f"such as {one} and {other}. "
            "A shape inside another is cut out of it, and other shared ground goes to neither."
        )
    drawn = set(Parts.of(shapes.geometries).owners.tolist())

    def reason(at: int) -> str:
        if not labels[at]:
            return "without a label"
        if at not in drawn:
            return "without a geometry"
        return "overlapped by another class" if at in on_a_grid else "outside the scene"

    placed = {feature.number for each in features for feature in each}
    left_out = {at: reason(at) for at in range(len(labels)) if at not in placed}
    return PlacedLabels(shapes.name, [grid.name for grid in grids], features, labels, left_out)


def labels_in(shapes: Shapes, field: str | None) -> list[str]:
    """Each feature's label. Layers that were merged leave theirs in both `class` and `Class`."""
    heading = label_heading(shapes, field)
    columns = [(key, _texts(values)) for key, values in shapes.fields if as_heading(key) == heading]
    named = [texts for key, texts in columns if key == field]
    labels = []
    for at, row in enumerate(zip(*(texts for _, texts in columns), strict=True)):
        given = [text for text in row if text]
        if len(given) > 1 and len(set(map(fold, given))) > 1:
            if len(named) != 1:
                keys = " and ".join(key for key, _ in columns)
                raise UsageError(
                    f"{shapes.place(at)} is both {given[0]!r} and {given[-1]!r}, in the columns {keys}. "
                    "Choose one with `label_field=`."
                )
            labels = named[0]
            break
        labels.append(given[0] if given else "")
    else:
        if len(columns) > 1:
            log.info(
                f"The columns {' and '.join(key for key, _ in columns)} of {shapes.name} are read as one."
            )
    if shapes.may_be_degrees:
        for at, label in enumerate(labels):
            require_one_line(shapes.place(at), "label", label)
    return labels


def label_heading(shapes: Shapes, field: str | None) -> str:
    keys = {as_heading(key): key for key, _ in shapes.fields}
    if not keys:
        raise SkyshotError(f"There is no column of labels in {shapes.name}. Add one, called label.")
    if field:
        found = [as_heading(field)] if as_heading(field) in keys else []
    else:
        usual = [heading for heading in LABEL_FIELDS if heading in keys]
        filled = {
            as_heading(k) for k, values in shapes.fields if as_heading(k) in usual and any(_texts(values))
        }
        others = [heading for heading in keys if heading not in BOOKKEEPING]
        found = [heading for heading in usual if heading in filled] or usual or others * (len(others) == 1)
        if found and (len(usual) != 1):
            log.info(f"The labels are the column {keys[found[0]]} of {shapes.name}.")
    if not found:
        raise UsageError(
            f"Name the column of {shapes.name} that holds the labels with `label_field=`: "
            f"{some(keys.values(), 20)}."
        )
    return found[0]


def _texts(values: Iterable[Any]) -> list[str]:
    return [
        "" if value is None or (isinstance(value, float) and value != value) else clean_label(value)
        for value in values
    ]
