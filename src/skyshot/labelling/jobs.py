"""Long work on a thread of its own, with progress for the page and a way to cancel."""

import threading
import uuid
from collections.abc import Callable
from contextvars import Context
from typing import Any

from skyshot.support.errors import SkyshotError, first_line
from skyshot.support.progress import log, watching


class _Cancelled(BaseException):
    """Like an interrupt, it passes through any handler of errors."""


class Job:
    def __init__(
        self, title: str, work: Callable[[], str], changed: Callable[[], None], context: Context
    ) -> None:
        """`work` returns what to tell the user. `changed` is called whenever there is news."""
        self.title, self.done, self.total = title, 0, 0
        self.id, self.status, self.message = uuid.uuid4().hex, "running", ""
        self._changed, self._cancelled = changed, threading.Event()
        self._thread = threading.Thread(target=context.copy().run, args=[self._run, work], daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._cancelled.set()

    def wait(self) -> None:
        self._thread.join()

    def state(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("id", "title", "done", "total", "status", "message")}

    def _run(self, work: Callable[[], str]) -> None:
        try:
            with watching(self._advance):
                self.message, self.status = work(), "done"
        except _Cancelled:
            self.message, self.status = "Cancelled.", "cancelled"
        except Exception as error:
            self.message, self.status = explained(error), "failed"
        self._changed()

    def _advance(self, title: str, done: int, total: int) -> None:
        if self._cancelled.is_set():
            raise _Cancelled
        self.title, self.done, self.total = title, done, total
        self._changed()


def explained(error: Exception) -> str:
    """What the page says of an error. One that no user could cause is also printed, with its traceback."""
    if isinstance(error, SkyshotError | OSError):
        return str(error)
    import traceback

    log.error(first_line(error))
    traceback.print_exception(error)
    return f"{type(error).__name__}: {first_line(error)}. The terminal has the details."
