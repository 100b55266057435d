"""The errors that users are meant to read. Each names its cause and a remedy.

A message names an argument as Python spells it, between backticks: `bands=`, `scale=(0, 3000)`,
`overwrite=True`. The command line shows that as the flag.
"""

from collections.abc import Iterable
from difflib import get_close_matches


class SkyshotError(ValueError):
    """Bad data, or work that could not be done. The command line exits with 1."""


class UsageError(SkyshotError):
    """A wrong call. The command line exits with 2."""


class ImageError(SkyshotError):
    """One image cannot be used. Work on other images may go on."""


def unknown(kind: str, given: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among the known ones."""
    names = list(known)
    close = get_close_matches(given, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UsageError(f"Unknown {kind} {given!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
