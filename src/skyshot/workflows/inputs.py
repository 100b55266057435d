"""The images and labels that Python programs pass, as chips."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from skyshot.datasets.classes import classes_of, clean_label, label_order
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.layouts import open_dataset
from skyshot.imagery.arrays import is_xarray
from skyshot.imagery.chips import Chip, ImageLike
from skyshot.imagery.contents import is_remote
from skyshot.imagery.opening import SceneLike
from skyshot.imagery.search import find_images
from skyshot.support.errors import UsageError

Images = ImageLike | Iterable[ImageLike]


def as_chips(images: Images, band_count: int | None = None) -> list[Chip]:
    """An array of three dimensions is one image if either end can be its bands, and otherwise many grey ones.

    `band_count` is how many bands the images are expected to have, where that is known.
    """
    one_array = (
        isinstance(images, np.ndarray)
        and images.ndim == 3
        and (images.shape[-1] <= 13 or len(images) in (3, 4, 12, 13) or band_count in images.shape[::2])
    )
    many: Any = [images] if one_array or isinstance(images, str | os.PathLike | Image.Image) else images
    return [
        Chip(source)
        for image in many
        for source in (find_images([image]) if isinstance(image, str | os.PathLike) else [image])
    ]


def as_scenes(scenes: Any) -> list[SceneLike]:
    """One scene or many, as a list. An address stays text, since a path would lose one of its slashes."""
    one = (
        isinstance(scenes, str | os.PathLike | np.ndarray)
        or is_xarray(scenes)
        or not isinstance(scenes, Iterable)
    )
    many = [scenes] if one else scenes
    return [
        Path(each) if isinstance(each, str | os.PathLike) and not is_remote(each) else each for each in many
    ]


def files_of(chips: Iterable[Chip]) -> list[Path]:
    return [chip.source for chip in chips if isinstance(chip.source, Path)]


def as_labelled(images: Images, labels: Iterable[Any] | None, part: str) -> Labelled:
    if labels is None:
        if not isinstance(images, str | os.PathLike):
            raise UsageError("Give the images' labels too, or the path of a labelled data set.")
        dataset = open_dataset(images)
        return getattr(dataset, part) or dataset.train
    given = list(labels)
    if any(label is None or label != label or np.ndim(label) for label in given):
        raise UsageError("Every image needs one label, and some are missing or are lists.")
    # With a label for each of its planes, an array is as many grey images.
    if isinstance(images, np.ndarray) and images.ndim == 3 and len(images) == len(given) > 1:
        images = list(images)
    chips, texts = as_chips(images), [clean_label(label) for label in given]
    if len(chips) != len(texts):
        raise UsageError(f"There are {len(chips)} images and {len(texts)} labels. Give one label an image.")
    return Labelled.of(chips, texts, classes_of(sorted(set(texts), key=label_order)))


def label_values(labels: Iterable[Any]) -> dict[str, Any]:
    values = (label.item() if isinstance(label, np.generic) else label for label in set(labels))
    return {clean_label(value): value for value in values if isinstance(value, int | float)}
