"""Finds the map's class for each label of a reference."""

from difflib import get_close_matches

import numpy as np

from skyshot.assessment.reference import Reference
from skyshot.assessment.strata import UNSURE, Strata
from skyshot.datasets.names import fold, is_number, whole_number
from skyshot.support.errors import SkyshotError, some

# Codes are not the map's if another numbering is right on this much more of the reference.
MOST_GAIN_BY_RENUMBERING = 0.15


def match_labels(reference: Reference, strata: Strata) -> tuple[list[str], np.ndarray, list[str]]:
    """All classes with the map's first, the class of each observation, and notes on how labels were read."""
    labels = list(strata.labels)
    known = {_key(label): at for at, label in enumerate(labels)}
    coded = {
        str(code): at
        for code, at in strata.codes.items()
        if not is_number(labels[at]) and labels[at] != UNSURE
    }
    classes, by_code = np.zeros(len(reference.labels), int), []
    for at in np.unique(reference.seen.classes):
        label = reference.labels[at]
        if label in strata.labels:
            classes[at] = labels.index(label)
        elif _key(label) not in known and (code := whole_number(label)) in coded:
            classes[at] = coded[code]
            by_code.append(f"{label} as {labels[classes[at]]}")
        else:
            classes[at] = known.setdefault(_key(label), len(labels))
            labels += [label] * (int(classes[at]) == len(labels))
    classes, others, notes = classes[reference.seen.classes], labels[len(strata.labels) :], []
    if (classes >= len(strata.labels)).all():
        raise SkyshotError(
            f"No label of {reference.name} ({some(others)}) is a class of {strata.grid.name} "
            f"({some(strata.labels)}). Use the same labels, or choose their column with `label_field=`. "
            "A raster's codes are named by a legend.csv of code,label beside it."
        )
    if by_code:
        _require_same_numbering(reference, classes, len(labels))
        notes.append(f"Numbers in the reference are read as the map's codes: {some(by_code)}.")
    if others:
        notes.append(
            "These reference labels are no class of the map, which is wrong wherever they lie: "
            f"{some((_with_guess(label, strata.labels) for label in others), 10)}."
        )
    return labels, classes, notes


def _key(label: str) -> str:
    return fold(label if is_number(label) else label.replace("-", " "))


def _with_guess(label: str, known: list[str]) -> str:
    close = get_close_matches(label, known, n=1, cutoff=0.75)
    return f"{label} (misspelt for {close[0]}?)" if close else label


def _require_same_numbering(reference: Reference, classes: np.ndarray, count: int) -> None:
    from scipy.optimize import linear_sum_assignment

    shares = np.zeros((count, count))
    np.add.at(shares, (reference.seen.strata, classes), reference.seen.sizes / reference.seen.sizes.sum())
    if (
        shares[linear_sum_assignment(shares, maximize=True)].sum()
        > np.trace(shares) + MOST_GAIN_BY_RENUMBERING
    ):
        raise SkyshotError(
            f"{reference.name} has numbers for labels, and they do not look like the map's codes. "
            "Give it the classes' labels; for a raster, in a legend.csv of code,label beside it."
        )
