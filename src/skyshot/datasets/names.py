"""Turns a label such as `AnnualCrop` or `baseballfield` into words that CLIP can read."""

import re
import unicodedata
from functools import cache, lru_cache
from importlib.resources import files


def readable_name(label: str) -> str:
    """Empty for a label without a letter: a number says nothing about what a class looks like."""
    if is_number(label) or not any(letter.isalpha() for letter in label):
        return ""
    text = re.sub(r"^\d+\s*[._-]\s*(?=[^\W\d_]{3})", "", label)  # The index in 001.Nimitz-class.
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", text).replace("_", " ")
    return " ".join(part for word in text.lower().split() for part in _unfuse(word) or [word])


def is_number(text: str) -> bool:
    return re.fullmatch(r"[+-]?\d+(\.\d+)?", text) is not None


def fold(text: str) -> str:
    """What stays of a label without its letter case, its spacing, and the spelling of accents and numbers."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", whole_number(text) or text).casefold())


def whole_number(text: str) -> str | None:
    """The 1 of 1, 01, 1.0 or 1,0. A code such as 1.10 is not the number 1.1, so fractions are left alone."""
    found = re.fullmatch(r"(?:\+|(-))?0*(\d+)(?:\.0+|,00?)?", text)
    return found and (found[1] or "") + found[2]


@lru_cache(maxsize=4096)
def _unfuse(word: str) -> tuple[str, ...]:
    """The fewest known words that spell this one, or none.

    Only words of overhead imagery are known, so that proper names and other languages stay whole.
    """
    if word in _vocabulary():
        return (word,)
    heads = (word[:cut] for cut in range(3, len(word)) if word[:cut] in _vocabulary())
    splits = [(head, *rest) for head in heads if (rest := _unfuse(word[len(head) :]))]
    return min(splits, key=len, default=())


@cache
def _vocabulary() -> frozenset[str]:
    return frozenset((files("skyshot.datasets") / "words.txt").read_text().split())
