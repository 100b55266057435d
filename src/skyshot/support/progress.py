"""Progress bars and notes, on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from skyshot.support.text import visible


class _SafeConsole(Console):
    """Messages quote labels and file names, which must not steer the terminal."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(visible(text), **options)


def _spell_out_controls(record: logging.LogRecord) -> bool:
    """For programs that print the notes with a handler of their own."""
    record.msg, record.args = visible(record.getMessage()), None
    return True


log = logging.getLogger("skyshot")
log.addFilter(_spell_out_controls)
console = _SafeConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_EVERY_SECONDS = 30.0

_showing: ContextVar[bool] = ContextVar("showing", default=False)

Watcher = Callable[[str, int, int], None]
"""Is told a piece of work's title, how much is done, and of how much. It stops the work by raising."""
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within the block, progress goes to a function in place of the terminal."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work.

    A terminal gets a bar, and a log file a line now and then. Work inside other work shows nothing,
    since the outer bar already covers it.
    """
    if _showing.get():
        yield lambda count: None
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=120,
    )
    task = bar.add_task(visible(title), total=total)
    watcher = _watcher.get()
    live = (console.is_terminal or console.is_jupyter) and not watcher
    log_at = time.monotonic() + LOG_EVERY_SECONDS / 3

    def advance(count: int) -> None:
        nonlocal log_at
        bar.advance(task, count)
        state = bar.tasks[0]
        if watcher:
            watcher(title, int(state.completed), total)
        elif not live and time.monotonic() > log_at and state.time_remaining:
            left = timedelta(seconds=state.time_remaining)
            console.print(f"{title}: {state.completed}/{total}, {left} left")
            log_at = time.monotonic() + LOG_EVERY_SECONDS

    token = _showing.set(True)
    try:
        if watcher:
            watcher(title, 0, total)
        with bar if live else nullcontext():
            yield advance
    finally:
        _showing.reset(token)


@contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Keep other libraries' loggers to their errors for a block."""
    levels = {each: each.level for each in map(logging.getLogger, loggers)}
    for each in levels:
        each.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for each, level in levels.items():
            each.setLevel(level)
