"""Fitting a pixel model on some scenes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from rasterio import warp

from skyshot.datasets.classes import check_classes, classes_of
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.pixel_labels import Mark, PixelLabels, read_pixel_labels
from skyshot.datasets.shapes import CrsLike
from skyshot.datasets.sources import ShapeSource, files_of
from skyshot.imagery.chips import Chip
from skyshot.imagery.ground import to_map
from skyshot.imagery.matching import TrainingScenes, open_for_fit
from skyshot.imagery.opening import SceneLike
from skyshot.imagery.scenes import Cutout, Scene
from skyshot.model.pixel_fitting import PixelFitter
from skyshot.model.pixel_model import PixelModel
from skyshot.model.recipe import Recipe
from skyshot.support.errors import some
from skyshot.support.progress import log
from skyshot.workflows.fitting import Training

# The side of the chip that shows a label on the contact sheet.
THUMBNAIL = 32
PIXEL_SETTINGS = ("penalty", "template")


@dataclass(frozen=True, kw_only=True)
class PixelTraining(Training):
    """Its `data` has a small chip for each mark, by which the marks are counted, chosen and shown."""

    by_the_pixel = True
    opened: TrainingScenes
    labels: PixelLabels
    marks: Mapping[Chip, Mark]

    def fit(self, unlabelled: Sequence[Chip] = ()) -> PixelModel:
        data, recipe, opened = self.data, self.recipe, self.opened
        check_classes(data.classes)
        defaults = recipe.head_class.settings_class.model_fields
        unused = [
            key
            for key, value in recipe.full_settings()
            if key not in PIXEL_SETTINGS and value != defaults[key].default
        ]
        unused += ["`speed=`"] * (recipe.speed == "fast") + ["`unlabelled=`"] * bool(unlabelled)
        if unused:
            log.warning(f"Only a model of tiles, which `tile=` gives, uses {some(unused)}. Passed over.")
        pairs = zip(data.chips, data.targets, strict=True)
        marks = [self.marks[chip]._replace(label=data.classes[target].label) for chip, target in pairs]
        fitter = PixelFitter(opened.scenes, opened.overviews, opened.display, opened.profile, recipe)
        model = fitter.fit(replace(self.labels, marks=marks), data.classes)
        if model.review:
            doubted = {suspect.image for suspect in model.review.suspects}
            model.review.coordinates = {
                mark.name: _coordinates(mark, opened.scenes[mark.scene])
                for mark in marks
                if mark.name in doubted
            }
            model.review.in_degrees = bool(opened.scenes[0].crs)
        return model


def pixel_training(
    paths: Sequence[SceneLike], source: ShapeSource, field: str | None, recipe: Recipe, crs: CrsLike = None
) -> PixelTraining:
    opened = open_for_fit(paths, recipe.reading, all_bands=True)
    labels = read_pixel_labels(source, opened.scenes, field, crs, recipe.shots, recipe.seed)
    marks = {}
    for mark in labels.marks:
        scene, (row, column) = opened.scenes[mark.scene], (_middle(mark) - THUMBNAIL // 2).tolist()
        marks[Chip(Cutout(scene, scene.window_at(column, row, THUMBNAIL)), mark.name)] = mark
    data = Labelled.of(marks, [mark.label for mark in labels.marks], classes_of(labels.labels))
    files = [*(file for scene in opened.scenes for file in scene.files), *files_of(source)]
    return PixelTraining(data, recipe, files, opened=opened, labels=labels, marks=marks)


def _middle(mark: Mark) -> np.ndarray:
    """The row and column of the mark's own pixel that is nearest to its middle."""
    return mark.pixels[np.square(mark.pixels - mark.pixels.mean(axis=0)).sum(axis=1).argmin()]


def _coordinates(mark: Mark, scene: Scene) -> tuple[float, float]:
    """Longitude and latitude, or the column and row where the scene has no coordinate system."""
    y, x = _middle(mark)[:, None] + 0.5
    if scene.crs:
        x, y = warp.transform(scene.crs, "EPSG:4326", *to_map(scene.transform, x, y))
    return float(x[0]), float(y[0])
