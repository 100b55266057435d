"""A model-written list of things that are seen from above, which stands for "anything else"."""

from pathlib import Path

from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.text import TextEncoder
from skyshot.methods.zero_shot import class_features


def background_features(text: TextEncoder) -> Tensor:
    """A unit vector for each thing."""
    words = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()
    return class_features(text, [ClassInfo(word, word) for word in words], glossary=False)
