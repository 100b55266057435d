"""Fitting a model, on chips or on a scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from skyshot.datasets.classes import ClassSpec, parse_classes
from skyshot.datasets.labelled import Labelled
from skyshot.imagery.chips import Chip
from skyshot.imagery.display import Display, fit_display
from skyshot.imagery.profile import ImageryProfile
from skyshot.imagery.scenes import open_scenes
from skyshot.model.fitting import fit_model
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.support.files import companions


@dataclass(frozen=True)
class Training:
    """Labelled chips and a recipe, ready to be shown to the user and then fitted."""

    data: Labelled
    recipe: Recipe
    files: Sequence[Path] = ()
    """The inputs, which no output may replace."""
    display: Display | None = None
    """Given where the chips are only part of a scene, on the whole of which it was fitted."""

    def among(self, classes: ClassSpec | None) -> "Training":
        """With these classes, if any are given. Those without images go by name."""
        if classes is None:
            return self
        chosen = parse_classes(classes, self.data.classes)
        return replace(self, data=self.data.narrowed(chosen), recipe=replace(self.recipe, classes=chosen))

    def fit(self, unlabelled: Sequence[Chip] = ()) -> Model:
        return fit_model(self.data, self.recipe, unlabelled, display=self.display)


def training_on_scene(
    paths: Sequence[Path], labels: Path, field: str | None, tile: int | None, recipe: Recipe
) -> Training:
    """Chips cut from a scene, at the shapes that were drawn on it."""
    # The readers of shapes are slow to import, and a fit on chips does without them.
    from skyshot.datasets.scene_labels import cut_chips
    from skyshot.mapping.tiles.grid import usual_tile

    [(scene, overview)] = open_scenes(paths, recipe.reading)
    ImageryProfile().check_scene(overview, scene.name, Display().overridden(recipe.reading))
    chips = cut_chips(scene, labels, field, usual_tile(scene) if tile is None else tile)
    display = fit_display([(scene.name, overview)], recipe.reading)
    return Training(chips, recipe, [*scene.files, *companions(labels)], display)
