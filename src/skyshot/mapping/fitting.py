"""Prepares a fit on a scene and the shapes drawn on it."""

from dataclasses import replace
from pathlib import Path

from skyshot.datasets.labelled import Labelled
from skyshot.datasets.scene_labels import cut_chips
from skyshot.imagery.rendering import check_magnitude
from skyshot.imagery.scenes import Scene
from skyshot.mapping.survey import usual_tile
from skyshot.model.recipe import Recipe


def label_scene(
    scene: Scene, labels: Path, field: str | None, tile: int | None, recipe: Recipe
) -> tuple[Labelled, Recipe]:
    """The chips, and the recipe with its scaling fixed on the whole scene, of which they are only part."""
    sample = scene.sample()
    check_magnitude(recipe.rendering, sample, scene.name, whole_scene=True)
    chips = cut_chips(scene, labels, field, usual_tile(scene) if tile is None else tile)
    return chips, replace(recipe, rendering=recipe.rendering.fixed_on([sample]))
