"""Classify overhead imagery from a few labelled examples, or from class names alone."""

from typing import TYPE_CHECKING, Any

from skyshot.support.errors import SkyshotError, UsageError

if TYPE_CHECKING:
    from skyshot.classifier import Classifier

__all__ = ["Classifier", "SkyshotError", "UsageError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `skyshot --help` does not wait for torch.
    if name == "Classifier":
        from skyshot.classifier import Classifier

        return Classifier
    raise AttributeError(f"module 'skyshot' has no attribute {name!r}")
