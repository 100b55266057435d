"""Classify overhead imagery from a few labelled examples, or from class names alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from skyshot.support.errors import SkyshotError, UsageError

if TYPE_CHECKING:
    from skyshot.assessment.assessing import assess
    from skyshot.assessment.sampling import sample
    from skyshot.classifier import Classifier

__all__ = ["Classifier", "SkyshotError", "UsageError", "assess", "sample"]
_MODULES = {"Classifier": "classifier", "assess": "assessment.assessing", "sample": "assessment.sampling"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `skyshot --help` does not wait for torch.
    if name in _MODULES:
        return getattr(import_module(f"skyshot.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'skyshot' has no attribute {name!r}")
