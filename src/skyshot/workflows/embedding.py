"""Images as vectors, for other estimators to read."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from skyshot.features.extractor import LazyFeatures
from skyshot.imagery.chips import Chip, require_usable
from skyshot.imagery.display import Display
from skyshot.imagery.profile import ImageryProfile
from skyshot.imagery.views import View
from skyshot.model.model import Model
from skyshot.model.recipe import Recipe
from skyshot.support.progress import progress

CHIPS_AT_ONCE = 256


def embed(chips: Sequence[Chip], recipe: Recipe, model: Model | None) -> np.ndarray:
    """Each encoder's unit embedding, joined. A model lends its way of showing and checking the chips."""
    display = model.display if model else Display().overridden(recipe.reading)
    imagery = model.imagery if model else ImageryProfile()
    extractor = replace(recipe.for_tile(None).extractor(display), outputs=("embedding",))
    require_usable(chips, partial(imagery.check_chip, display=display))
    table = LazyFeatures(extractor, chips, [View()])
    vectors = torch.empty(len(chips), sum(each.layout.width for each in extractor.encoders))
    with progress("Encoding images", len(chips)) as advance:
        for start in range(0, len(chips), CHIPS_AT_ONCE):
            features = table[start : start + CHIPS_AT_ONCE]
            units = [F.normalize(each["embedding"], dim=1) for each in features.outputs]
            vectors[start : start + CHIPS_AT_ONCE] = torch.cat(units, dim=1)
            advance(len(features))
    return vectors.numpy()
