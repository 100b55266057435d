"""Labelled places on some scenes, drawn from points, lines, polygons or a raster of classes."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from skyshot.datasets.class_raster import NO_CLASS, ClassRaster
from skyshot.datasets.classes import label_order
from skyshot.datasets.scene_labels import data_test, picture_key
from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.sources import ShapeSource, raster_path
from skyshot.datasets.training_places import TrainingPlaces
from skyshot.datasets.vectors import Feature, place_labels
from skyshot.imagery.scenes import Scene
from skyshot.support.errors import SkyshotError, UsageError, some
from skyshot.support.progress import log

# More pixels add little, and the cost of a fit grows with the cube of their number.
MOST_PIXELS, MOST_A_SHAPE = 3000, 256
MOST_CLASSES = 250
TRIALS_A_POLYGON = 20_000


class Mark(NamedTuple):
    """One shape, or one pixel of a raster of classes."""

    label: str
    name: str
    """How a user finds it."""
    scene: int
    pixels: np.ndarray
    """The rows and columns of the pixels that stand for it."""


@dataclass(frozen=True)
class PixelLabels:
    marks: list[Mark]
    places: TrainingPlaces

    @property
    def labels(self) -> list[str]:
        return sorted({mark.label for mark in self.marks}, key=label_order)


def read_pixel_labels(
    source: ShapeSource,
    scenes: Sequence[Scene],
    field: str | None = None,
    crs: CrsLike = None,
    shots: int | None = None,
    seed: int = 1,
) -> PixelLabels:
    """With `shots`, that many shapes of each class are drawn, or pixels of a raster."""
    if path := raster_path(source):
        return _from_raster(path, scenes, shots, seed)
    placed = place_labels(source, scenes, field, crs)
    on_data = [_on_data(features, scene) for features, scene in zip(placed.features, scenes, strict=True)]
    placed.account_for(feature for features in on_data for feature in features)
    return labels_of_features(on_data, scenes, shots, seed)


def labels_of_features(
    features: Sequence[Sequence[Feature]], scenes: Sequence[Scene], shots: int | None = None, seed: int = 1
) -> PixelLabels:
    """From the features on each scene. The classes share the pixels evenly, and so do a class's shapes."""
    by_class: dict[str, list[tuple[int, Feature]]] = {}
    for number, own in enumerate(features):
        for feature in own:
            by_class.setdefault(feature.label, []).append((number, feature))
    budget, draw, chosen = _pixels_a_class(len(by_class)), random.Random(seed), []
    for shapes in by_class.values():
        most = min(budget, shots or budget)
        kept = shapes if len(shapes) <= most else draw.sample(shapes, most)
        chosen += [(number, feature, min(MOST_A_SHAPE, budget // len(kept))) for number, feature in kept]
    marks, places = [], []
    for number, scene in enumerate(scenes):
        mine, has_data = [(feature, most) for at, feature, most in chosen if at == number], data_test(scene)
        for feature, most in sorted(mine, key=lambda pair: _scene_order(pair[0])):
            pixels = sorted(_pixels(feature.geometry, most, scene).tolist())
            if usable := [(row, column) for row, column in pixels if has_data((column, row))]:
                marks.append(Mark(feature.label, feature.name, number, np.array(usable)))
        places.append(
            TrainingPlaces.of_shapes([each.geometry for each, _ in mine], scene, picture_key(scene))
        )
    return PixelLabels(marks, TrainingPlaces.joined(places))


def _pixels_a_class(classes: int) -> int:
    if classes > MOST_CLASSES:
        raise UsageError(
            f"{classes:,} classes are past a pixel model's limit of {MOST_CLASSES}. "
            "Check the column of labels, or fit on chips with `tile=`."
        )
    return MOST_PIXELS // max(1, classes)


def _scene_order(feature: Feature) -> tuple[float, ...]:
    """An order in which each block of the scene is read once."""
    left, top, *_ = feature.geometry.bounds
    return top // 256, left // 256, top, left


def _on_data(features: Iterable[Feature], scene: Scene) -> list[Feature]:
    has_data = data_test(scene)
    return [
        feature
        for feature in sorted(features, key=_scene_order)
        if any(has_data((column, row)) for row, column in _pixels(feature.geometry, MOST_A_SHAPE, scene))
    ]


def _pixels(shape: Any, most: int, scene: Scene) -> np.ndarray:
    """The rows and columns of some distinct pixels, spread over a shape."""
    draw = np.random.default_rng(0)
    places = np.concatenate([_places(part, draw) for part in shapely.get_parts(shape)])
    pixels = np.minimum(places[:, ::-1].astype(int), [scene.height - 1, scene.width - 1])
    return pixels if len(pixels) == 1 else draw.permutation(np.unique(pixels, axis=0))[:most]


def _places(part: Any, draw: np.random.Generator) -> np.ndarray:
    if part.geom_type == "Point":
        return shapely.get_coordinates(part)
    if part.geom_type == "LineString":
        along = np.linspace(0, part.length, min(math.ceil(part.length) + 1, MOST_A_SHAPE))
        return shapely.get_coordinates(shapely.line_interpolate_point(part, along))
    low, high = np.floor(part.bounds[:2]), np.ceil(part.bounds[2:])
    trials = min(
        TRIALS_A_POLYGON,
        int(4 * (high - low).prod()),
        int(2 * MOST_A_SHAPE * (high - low).prod() / part.area),
    )
    centres = np.floor(draw.uniform(low, high, (trials, 2))) + 0.5
    inside = centres[shapely.contains_xy(part, *centres.T)]
    return inside if len(inside) else shapely.get_coordinates(part.representative_point())


def _from_raster(path: Path, scenes: Sequence[Scene], shots: int | None, seed: int) -> PixelLabels:
    """Each pixel draws a lot, and those with the lowest of each class are kept, so memory stays flat."""
    draw, lots = np.random.default_rng(seed), np.zeros((0, 5))
    for number, scene in enumerate(scenes):
        with ClassRaster(path, scene) as raster:
            for window in raster.windows():
                codes = raster.read(window)
                if (labelled := codes != NO_CLASS).any():
                    rows, columns = np.nonzero(labelled & scene.valid(window))
                    where = np.full(len(rows), number), rows + window.row_off, columns + window.col_off
                    found = np.stack([codes[rows, columns], draw.random(len(rows)), *where], axis=1)
                    lots = _lowest(np.concatenate([lots, found]), shots)
    if not len(lots):
        raise SkyshotError(
            f"{path} has no class on {some(each.name for each in scenes)}. Check that they overlap."
        )
    if not raster.legend:
        log.info(
            f"{path} names no classes, so its codes are the labels. A legend.csv of code,label names them."
        )
    kept = lots[:, [0, 2, 3, 4]].astype(int)
    marks = [
        Mark(raster.label(code), f"{path}, at {column}, {row}", number, np.array([[row, column]]))
        for code, number, row, column in kept.tolist()
    ]
    places = (
        TrainingPlaces.of_pixels(own[:, 3], own[:, 2], scene, picture_key(scene))
        for number, scene in enumerate(scenes)
        for own in [kept[kept[:, 1] == number]]
    )
    return PixelLabels(marks, TrainingPlaces.joined(places))


def _lowest(lots: np.ndarray, shots: int | None) -> np.ndarray:
    codes = np.unique(lots[:, 0])
    most = min(_pixels_a_class(len(codes)), shots or MOST_PIXELS)
    of_each = (lots[lots[:, 0] == code] for code in codes)
    return np.concatenate([lots[:0], *(own[own[:, 1].argsort()[:most]] for own in of_each)])
