"""What every editable file is: records, and changes that apply only to records that are still as seen."""

import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from skyshot.support.errors import SkyshotError
from skyshot.support.files import atomic, check_output

Record = dict[str, Any]
"""A row or a feature, with every column that it has."""


class Change(NamedTuple):
    before: Record | None
    """None adds a record."""
    after: Record | None
    """None removes one."""

    def reversed(self) -> Change:
        return Change(self.after, self.before)


class ConflictError(SkyshotError):
    def __init__(self) -> None:
        super().__init__(
            "That was changed meanwhile, in another tab or program, and is left as it is. "
            "Look at it again, and repeat the edit if it is still wanted."
        )


class Table(ABC):
    path: Path

    @abstractmethod
    def columns(self) -> list[str]: ...

    @abstractmethod
    def records(self) -> list[Record]:
        """In the order in which `fit` reads them."""

    @abstractmethod
    def apply(self, changes: Sequence[Change]) -> list[Change]:
        """Put all the changes on disk, or none. Returns them with what the file filled in."""

    def value(self, column: str, label: str) -> Any:
        """A label as this column holds it."""
        return label

    def stamp(self) -> object:
        """Changes when the content may have. A GIS that has a GeoPackage open writes to its log."""
        found = (file.stat() for file in (self.path, Path(f"{self.path}-wal")) if file.exists())
        return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in found if each.st_size]


def key_of(record: Record) -> str:
    """Names a record by its content, so an edit that was meant for an older state finds nothing."""
    return hashlib.sha256(ascii(sorted(record.items())).encode()).hexdigest()[:16]


def changed(records: Sequence[Record], changes: Sequence[Change]) -> list[Record | None]:
    """Each record as it becomes, with None for one that is removed, and then the new ones."""
    positions: dict[str, list[int]] = {}
    for at, record in enumerate(records):
        positions.setdefault(key_of(record), []).append(at)
    result: list[Record | None] = list(records)
    for before, after in changes:
        if before is None:
            result.append(after)
        elif found := positions.get(key_of(before)):
            result[found.pop()] = after
        else:
            raise ConflictError
    return result


@contextmanager
def rewriting(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It does not replace a file that another program wrote during the block."""
    require_writable(path)
    check_output(path, overwrite=True)
    with atomic(path) as draft:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)


def require_writable(path: Path) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise SkyshotError(f"{path} is read-only. Allow writing to it, or label a copy.")
