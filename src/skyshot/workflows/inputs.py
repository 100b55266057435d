"""The images and labels that Python programs pass, as chips."""

import os
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from skyshot.datasets.classes import classes_of, clean_label, label_order
from skyshot.datasets.labelled import Labelled
from skyshot.datasets.layouts import open_dataset, open_multi_label_dataset
from skyshot.datasets.multi_labelled import MultiLabelled, require_single, split_labels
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
        dataset = open_dataset(_dataset_path(images))
        return getattr(dataset, part) or dataset.train
    given = list(labels)
    if any(map(_is_list, given)):
        raise UsageError(
            "Every image needs one label, and some have lists. For those, give `multi_label=True`."
        )
    texts = _texts(given)
    require_single(texts)
    return Labelled.of(_one_each(images, len(texts)), texts, classes_of(sorted(set(texts), key=label_order)))


def as_multi_labelled(images: Images, labels: LabelLists | None, part: str) -> MultiLabelled:
    if labels is None:
        dataset = open_multi_label_dataset(_dataset_path(images))
        return getattr(dataset, part) or dataset.train
    texts = [[part for text in _texts(own) for part in split_labels(text)] for own in labels.lists]
    return MultiLabelled.of(_one_each(images, len(texts)), texts, _texts(labels.classes))


class LabelLists(NamedTuple):
    lists: list[list[Any]]
    """Each image's labels."""
    classes: list[Any]

    @staticmethod
    def of(labels: Any) -> LabelLists:
        """From a list or one label an image, or a matrix of 0 and 1 whose columns are the classes."""
        columns = list(getattr(labels, "columns", ()))
        rows = [list(own) if _is_list(own) else [own] for own in (labels.to_numpy() if columns else labels)]
        widths, values = {len(row) for row in rows}, {value for row in rows for value in row}
        if len(widths) > 1 or max(widths, default=0) < 2 or not values <= {0, 1}:
            return LabelLists(rows, [value for value in values if not isinstance(value, str)])
        columns = columns or list(range(widths.pop()))
        return LabelLists([list(compress(columns, row)) for row in rows], columns)


def _dataset_path(images: Images) -> str | os.PathLike[str]:
    if not isinstance(images, str | os.PathLike):
        raise UsageError("Give the images' labels too, or the path of a labelled data set.")
    return images


def _is_list(label: Any) -> bool:
    return isinstance(label, set | frozenset) or bool(np.ndim(label))


def _texts(labels: list[Any]) -> list[str]:
    if any(label is None or label != label for label in labels):
        raise UsageError("Every image needs its label, and some are missing.")
    return [clean_label(label) for label in labels]


def _one_each(images: Images, labels: int) -> list[Chip]:
    # With a label for each of its planes, an array is as many grey images.
    if isinstance(images, np.ndarray) and images.ndim == 3 and len(images) == labels > 1:
        images = list(images)
    chips = as_chips(images)
    if len(chips) != labels:
        raise UsageError(f"There are {len(chips)} images and {labels} labels. Give one label an image.")
    return chips


def label_values(labels: Iterable[Any]) -> dict[str, Any]:
    values = (label.item() if isinstance(label, np.generic) else label for label in set(labels))
    return {clean_label(value): value for value in values if isinstance(value, int | float)}
