"""Fitting a model, on chips or on a scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from skyshot.datasets.classes import ClassSpec, parse_classes
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.multi_labelled import MultiLabelled
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display
from skyshot.imagery.matching import open_for_fit
from skyshot.imagery.opening import SceneLike
from skyshot.imagery.profile import ImageryProfile
from skyshot.model.fitting import fit_model, fit_multi_label
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.support.errors import UsageError

if TYPE_CHECKING:
    from skyshot.datasets.shapes import CrsLike
    from skyshot.datasets.sources import ShapeSource


@dataclass(frozen=True)
class Training:
    """Labelled chips and a recipe, ready to be shown to the user and then fitted."""

    data: Labelled
    recipe: Recipe
    files: Sequence[Path] = ()
    """The inputs, which no output may replace."""
    display: Display | None = None
    imagery: ImageryProfile | None = None
    """Both are given where the chips are only part of some scenes, on the whole of which they were fitted."""

    places: str = ""
    by_the_pixel: ClassVar[bool] = False

    def among(self, classes: ClassSpec | None) -> Training:
        """With these classes, if any are given. Those without images go by name."""
        if classes is None:
            return self
        chosen = parse_classes(classes, self.data.classes)
        return replace(self, data=self.data.narrowed(chosen), recipe=replace(self.recipe, classes=chosen))

    def fit(self, unlabelled: Sequence[Chip] = ()) -> Model:
        model = fit_model(self.data, self.recipe, unlabelled, display=self.display, imagery=self.imagery)
        return replace(model, places=self.places if self.recipe.head_class.learns else "")


@dataclass(frozen=True)
class MultiLabelTraining:
    """As `Training`, for chips that have any number of labels."""

    data: MultiLabelled
    recipe: Recipe
    files: Sequence[Path] = ()
    by_the_pixel: ClassVar[bool] = False

    def among(self, classes: ClassSpec | None) -> MultiLabelTraining:
        if classes is None:
            return self
        chosen = parse_classes(classes, self.data.classes)
        return replace(self, data=self.data.narrowed(chosen), recipe=replace(self.recipe, classes=chosen))

    def fit(self, unlabelled: Sequence[Chip] = ()) -> Model:
        return fit_multi_label(self.data, self.recipe, unlabelled)


def training_on_chips(
    data: Labelled | MultiLabelled, recipe: Recipe, files: Sequence[Path] = ()
) -> Training | MultiLabelTraining:
    return (
        Training(data, recipe, files)
        if isinstance(data, Labelled)
        else MultiLabelTraining(data, recipe, files)
    )


def training_on_scene(
    paths: Sequence[SceneLike],
    labels: ShapeSource,
    field: str | None,
    tile: int | None,
    recipe: Recipe,
    crs: CrsLike = None,
) -> Training:
    """The labels on some scenes: as pixels, or with a `tile` or a method that needs them, as chips."""
    # The readers of shapes are slow to import, and a fit on chips does without them.
    from skyshot.datasets.scene_labels import cut_chips, places_of
    from skyshot.datasets.sources import files_of
    from skyshot.mapping.tiles.grid import usual_tile
    from skyshot.model.pixel_fitting import works_by_the_pixel
    from skyshot.workflows.pixel_fitting import pixel_training

    if recipe.multi_label:
        raise UsageError(
            "Each place in a scene has one label. `multi_label=True` is for chips, listed in a table."
        )
    if tile is None and works_by_the_pixel(recipe):
        return pixel_training(paths, labels, field, recipe, crs)
    opened = open_for_fit(paths, recipe.reading)
    scenes = opened.scenes
    tile = usual_tile(scenes[0]) if tile is None else tile
    chips = cut_chips(scenes, labels, field, tile, crs)
    files = [*(file for scene in scenes for file in scene.files), *files_of(labels)]
    return Training(
        chips, recipe, files, opened.display, opened.profile, places_of(chips.chips, scenes).to_tag()
    )
