"""Keeps each window's result on disk as it arrives, so that memory stays flat and a killed run resumes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from skyshot.support.errors import SkyshotError


class Journal:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def add(self, scene: int, row: int, columns: list[int], results: list[bytes]) -> None:
        with self.db:
            self.db.executemany(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)",
                [(scene, row, column, each) for column, each in zip(columns, results, strict=True)],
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
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / "results.sqlite", timeout=1)) as db:
            # The lock lasts as long as the run, so that two runs never share the folder.
            db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS results (scene, y, x, results, PRIMARY KEY (scene, y, x));"
            )
            yield Journal(db)
    except (sqlite3.Error, OSError) as error:
        if "locked" in str(error):
            raise SkyshotError("Another run is making this same map. Wait for it to finish.") from error
        raise SkyshotError(
            f"Cannot keep the map's progress in {folder} ({error}). Free some space and run again to resume, "
            "or point SKYSHOT_CACHE at another disk."
        ) from error
