"""The precision that a run asks of the frozen networks. It is no part of a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from skyshot.support.errors import unknown

PRECISIONS = ("auto", "float32")

_asked = ContextVar("precision", default="auto")


@contextmanager
def precision(name: str) -> Iterator[None]:
    """Run a block in `float32`, or in `auto`: the quickest arithmetic here that keeps the answers."""
    if name not in PRECISIONS:
        raise unknown("precision", str(name), PRECISIONS)
    token = _asked.set(name)
    try:
        yield
    finally:
        _asked.reset(token)


def asked_precision() -> str:
    return _asked.get()
