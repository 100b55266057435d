"""The most confidence that an image may get, by how typical it is of the class that it is taken for."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo, match_classes
from skyshot.features.features import Features
from skyshot.methods.background import background_features
from skyshot.methods.head import Head
from skyshot.methods.open_set.prototypes import Prototypes, name_odds, names_of

# Typicality is in log odds, from a logistic regression that tells known classes from withheld ones. It falls
# with the log distance, rises with the name's odds against the background, and falls with the head's doubt.
BY_DISTANCE, BY_NAME, BY_DOUBT = 3.4, 0.37, 3.6
# Where a class's usual image stands, and one whose name alone ties with all of the background.
USUAL, NAME_TIE = 2.15, 2.8
# The more classes there are, the nearer a stranger comes to one. So more is asked, up to this many.
BY_LOG_CLASSES, FEW_CLASSES, MANY_CLASSES = 0.5, 4, 15
# From typicality to the ceiling. Below 0, where about one known image in ten lies, no answer passes 0.8.
# The fall is slow at first because most of those are still right.
TYPICALITIES, CEILINGS = (-8, -5, -2, 0, 0.3), (0.02, 0.2, 0.65, 0.78, 1)

Ceiling = Callable[[Features, Tensor], np.ndarray]
"""From images' features, and the position of each one's likeliest class."""


def ceiling_for(head: Head, prototypes: Prototypes, classes: Sequence[ClassInfo]) -> Ceiling:
    matches = match_classes(classes, head.seen if head.learns else [])
    positions = torch.tensor([-1 if match is None else match for match in matches])
    names = torch.zeros(len(classes), head.space.width)
    names[positions < 0] = names_of(head, [classes[at] for at, match in enumerate(matches) if match is None])
    if head.learns:
        names[positions >= 0] = prototypes.names[positions[positions >= 0]]
    background = prototypes.background if head.learns else background_features(head.space.text)
    asked = BY_LOG_CLASSES * math.log(min(len(classes), MANY_CLASSES) / FEW_CLASSES)

    def ceiling(features: Features, likeliest: Tensor) -> np.ndarray:
        odds = name_odds(F.normalize(features.embedding, dim=1), names[likeliest], background)
        typicality, is_seen = NAME_TIE + odds, positions[likeliest] >= 0
        if is_seen.any():
            own, seen = positions[likeliest][is_seen], features[is_seen]
            typicality[is_seen] = (
                USUAL
                - BY_DISTANCE * prototypes.excess(head.signature(seen), own)
                + BY_NAME * (odds[is_seen] - prototypes.name_odds[own]) * prototypes.names[own].any(dim=1)
                - BY_DOUBT * head.doubt(seen, own)
            )
        return np.interp((typicality - asked).numpy(), TYPICALITIES, CEILINGS)

    return ceiling
