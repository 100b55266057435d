"""Phrases as vectors, and the fixed vocabulary that they compete with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.text import TextEncoder
from skyshot.methods.zero_shot import class_features

VOCABULARY = Path(__file__).with_name("background.txt")


@dataclass(frozen=True)
class Phrases:
    text: TextEncoder
    rotate: Callable[[Tensor], Tensor] = Tensor.contiguous
    """From the text tower's space to that of the items' meanings."""

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        """A unit vector for each."""
        named = [ClassInfo(each, each) for each in phrases]
        return self.rotate(class_features(self.text, named, glossary=False))

    @cached_property
    def background(self) -> Tensor:
        lines = VOCABULARY.read_text(encoding="utf-8").splitlines()
        return self([line for line in lines if not line.startswith("#")])
