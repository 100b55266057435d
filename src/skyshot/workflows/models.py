"""Getting a model that needs no fit: from class names, or from a file."""

import os
from collections.abc import Mapping
from typing import Any

from skyshot.datasets.classes import ClassSpec, parse_classes
from skyshot.encoders.weights import DEFAULT_BACKBONE
from skyshot.imagery.options import DEFAULT_OPTIONS, ReadOptions
from skyshot.model.chip_model import ChipModel
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.model.storage import load_model
from skyshot.support.errors import UsageError

NAMES_METHOD = "zero-shot"


def model_from_names(
    classes: ClassSpec,
    backbone: str | None = None,
    settings: Mapping[str, Any] | None = None,
    speed: str | None = None,
    reading: ReadOptions = DEFAULT_OPTIONS,
    *,
    multi_label: bool = False,
) -> Model:
    chosen = parse_classes(classes)
    recipe = Recipe(
        NAMES_METHOD,
        backbone or DEFAULT_BACKBONE,
        settings or {},
        reading=reading,
        speed=speed,
        classes=chosen,
        multi_label=multi_label,
    )
    return ChipModel.from_names(chosen, recipe)


def model_from_file(
    path: str | os.PathLike[str],
    backbone: str | None = None,
    settings: Mapping[str, Any] | None = None,
    speed: str | None = None,
    *,
    multi_label: bool = False,
) -> Model:
    model = load_model(path, backbone, settings)
    if multi_label and not model.recipe.multi_label:
        raise UsageError(
            f"{path} gives each image one label. For several, fit again with `multi_label=True`."
        )
    if speed not in (None, model.recipe.speed):
        raise UsageError(
            f'{path} was fitted with `speed="{model.recipe.speed}"`, and must be used so. '
            "To change that, fit it again."
        )
    return model
