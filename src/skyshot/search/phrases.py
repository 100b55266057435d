"""Phrases as vectors, and the fixed vocabulary that they compete with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor

from skyshot.datasets.classes import ClassInfo
from skyshot.encoders.text import TextEncoder
from skyshot.methods.zero_shot import class_features

TEMPLATES = ("a satellite photo of {}.", "a satellite image of {}.", "a remote sensing image of {}.")


@dataclass(frozen=True)
class Phrases:
    """Gives unit vectors that point away from the vocabulary's mean, which says only "seen from above"."""

    text: TextEncoder
    rotate: Callable[[Tensor], Tensor] | None = None
    """From the text tower's space to that of the items' meanings, where they differ."""

    def __call__(self, phrases: Sequence[str]) -> Tensor:
        """One vector for what they all describe."""
        return F.normalize(self._encode(phrases).mean(dim=0) - self._terms.mean(dim=0), dim=0)

    @cached_property
    def background(self) -> Tensor:
        """A row for each term of the vocabulary."""
        return F.normalize(self._terms - self._terms.mean(dim=0), dim=1)

    @cached_property
    def _terms(self) -> Tensor:
        return self._encode(background_terms())

    def _encode(self, phrases: Sequence[str]) -> Tensor:
        vectors = class_features(self.text, [ClassInfo(each, each) for each in phrases], TEMPLATES, False)
        return self.rotate(vectors) if self.rotate else vectors


def background_terms() -> list[str]:
    lines = Path(__file__).with_name("background.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]
