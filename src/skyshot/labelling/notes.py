"""Collects the library's notes, which would otherwise be printed again after every edit."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from skyshot.support.progress import log

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


def _divert(record: logging.LogRecord) -> bool:
    if (kept := _warnings.get()) is not None and record.levelno >= logging.WARNING:
        kept.append(record.getMessage())
    return kept is None


log.addFilter(_divert)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yield a list that receives the block's warnings. Nothing is printed."""
    kept: list[str] = []
    token = _warnings.set(kept)
    try:
        yield kept
    finally:
        _warnings.reset(token)
