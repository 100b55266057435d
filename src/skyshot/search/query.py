"""What is asked for: phrases and examples, checked before any long work."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from skyshot.datasets.sources import files_of, split_layer
from skyshot.imagery.search import find_images, is_image
from skyshot.support.errors import UsageError


def checked_query(text: Any, like: Any, unlike: Any, top: Any) -> tuple[list[str], list[Any], list[Any]]:
    """The phrases, and the examples for and against, as lists."""
    phrases, liked, unliked = map(_as_list, (text, like, unlike))
    if not all(isinstance(each, str) and each.strip() for each in phrases):
        raise UsageError('A phrase must have words in it, as in `text="harbour"`.')
    if not phrases and not liked:
        raise UsageError("Say what to look for: give a phrase with `text=`, or an example with `like=`.")
    if top is not None and not (isinstance(top, Integral) and int(top) > 0):
        raise UsageError(f"`top=` is a number of hits, from 1 up; not {top!r}.")
    for each in (*liked, *unliked):
        if isinstance(each, str | os.PathLike):
            split_layer(each)  # Refuses a file that does not exist.
    return [each.strip() for each in phrases], liked, unliked


def is_shapes(example: Any) -> bool:
    if not isinstance(example, str | os.PathLike):
        return hasattr(example, "__geo_interface__") or isinstance(example, dict)
    path = Path(example)
    return not (is_image(path.name) or (path.is_dir() and path.suffix.lower() != ".gdb"))


def example_files(examples: Iterable[Any]) -> list[Path]:
    """The files that no output may replace."""
    named = (each for each in examples if isinstance(each, str | os.PathLike))
    return [file for each in named for file in (files_of(each) if is_shapes(each) else find_images([each]))]


def _as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    one = isinstance(given, str | os.PathLike | Image.Image | np.ndarray) or not isinstance(given, Iterable)
    return [given] if one or is_shapes(given) else list(given)
