"""Classify overhead imagery from a few labelled examples, or from class names alone."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from skyshot.support.errors import SkyshotError, UsageError

if TYPE_CHECKING:
    from skyshot.assessment.assessing import assess
    from skyshot.assessment.sampling import sample
    from skyshot.classifier import Classifier
    from skyshot.search.index import Index, find

__all__ = ["Classifier", "Index", "SkyshotError", "UsageError", "assess", "find", "sample"]
_MODULES = {
    "Classifier": "classifier",
    "assess": "assessment.assessing",
    "sample": "assessment.sampling",
    "Index": "search.index",
    "find": "search.index",
}
# A thread that spins while it waits keeps its core from the very thread that it waits for, so one other busy
# program slows training sevenfold. GNU's OpenMP can spin briefly first, which bridges the gap between two
# operations. Both are read when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `skyshot --help` does not wait for torch.
    if name in _MODULES:
        return getattr(import_module(f"skyshot.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'skyshot' has no attribute {name!r}")
