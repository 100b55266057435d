"""Keeps each window's result on disk as it arrives, so that memory stays flat and a killed run resumes."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from skyshot.support.errors import SkyshotError
from skyshot.support.progress import log

NAME = "results.sqlite"
# The lock lasts as long as the run, so that two runs never share the folder.
SETUP = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS results (scene, y, x, checksum, results, PRIMARY KEY (scene, y, x));
"""
LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class Journal:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def add(self, scene: int, row: int, columns: list[int], results: list[bytes]) -> None:
        with self.db:
            self.db.executemany(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)",
                [
                    (scene, row, column, _checksum(scene, row, column, each), each)
                    for column, each in zip(columns, results, strict=True)
                ],
            )

    def count(self) -> int:
        return self.db.execute("SELECT count(*) FROM results").fetchone()[0]

    def columns_done(self, scene: int, row: int) -> set[int]:
        return {
            each
            for (each,) in self.db.execute("SELECT x FROM results WHERE scene = ? AND y = ?", (scene, row))
        }

    def read(self, scene: int, rows: range, columns: range) -> Iterator[tuple[int, int, bytes]]:
        """The row, column and result of each window in a span."""
        query = "SELECT y, x, results FROM results WHERE scene = ? AND y = ? AND x >= ? AND x < ?"
        for row in rows:
            yield from self.db.execute(query, (scene, row, columns.start, columns.stop))


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    """What an earlier run left is checked first, and whatever is damaged is done again."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            db = _connect(folder / NAME)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if _code(error) in (*LOCKED, *DISK_FAULTS):
                raise
            log.warning("The progress of an interrupted map is damaged, so it starts again.")
            for file in folder.glob(f"{NAME}*"):
                file.unlink()
            db = _connect(folder / NAME)
        with closing(db):
            yield Journal(db)
    except (sqlite3.Error, OSError) as error:
        if _code(error) in LOCKED:
            raise SkyshotError("Another run is making this same map. Wait for it to finish.") from error
        if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise SkyshotError(f"The map's progress in {folder} was damaged. Run again.") from error
        raise SkyshotError(
            f"Cannot keep the map's progress in {folder} ({error}). Free some space and run again to resume, "
            "or point SKYSHOT_CACHE at another disk."
        ) from error


def _connect(path: Path) -> sqlite3.Connection:
    with ExitStack() as on_failure:
        db = on_failure.enter_context(closing(sqlite3.connect(path, timeout=1)))
        db.executescript(SETUP)
        if db.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError("damaged")
        # SQLite checks its own structure, but not the values in it.
        db.create_function("expected", 4, _checksum)
        with db:
            torn = db.execute("DELETE FROM results WHERE checksum IS NOT expected(scene, y, x, results)")
        if torn.rowcount:
            log.warning(f"{torn.rowcount:,} windows of an interrupted map are damaged, and are done again.")
        on_failure.pop_all()
    return db


def _checksum(scene: int, row: int, column: int, result: bytes) -> int:
    return zlib.crc32(result, zlib.crc32(f"{scene} {row} {column}".encode()))


def _code(error: Exception) -> int:
    """SQLite's primary result code, or 0 for an error from elsewhere."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
