"""Keeps the windows' votes on disk as they arrive, so that memory stays flat and a killed run resumes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from skyshot.support.errors import SkyshotError


class Journal:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def add(self, scene: int, row: int, columns: list[int], votes: np.ndarray) -> None:
        with self.db:
            self.db.executemany(
                "INSERT OR REPLACE INTO votes VALUES (?, ?, ?, ?)",
                [(scene, row, column, each.tobytes()) for column, each in zip(columns, votes, strict=True)],
            )

    def count(self) -> int:
        return self.db.execute("SELECT count(*) FROM votes").fetchone()[0]

    def columns_done(self, scene: int, row: int) -> set[int]:
        return {
            each for (each,) in self.db.execute("SELECT x FROM votes WHERE scene = ? AND y = ?", (scene, row))
        }

    def read(self, scene: int, rows: range, columns: range, classes: int) -> np.ndarray:
        """Rows × columns × classes, with zeros where there is no window."""
        votes = np.zeros((len(rows), len(columns), classes), np.float32)
        query = "SELECT x, votes FROM votes WHERE scene = ? AND y = ? AND x >= ? AND x < ?"
        for row in rows:
            for column, value in self.db.execute(query, (scene, row, columns.start, columns.stop)):
                votes[row - rows.start, column - columns.start] = np.frombuffer(value, np.float32)
        return votes


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / "votes.sqlite", timeout=1)) as db:
            # The lock lasts as long as the run, so that two runs never share the folder.
            db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS votes (scene, y, x, votes, PRIMARY KEY (scene, y, x));"
            )
            yield Journal(db)
    except (sqlite3.Error, OSError) as error:
        if "locked" in str(error):
            raise SkyshotError("Another run is making this same map. Wait for it to finish.") from error
        raise SkyshotError(
            f"Cannot keep the map's progress in {folder} ({error}). Free some space and run again to resume, "
            "or point SKYSHOT_CACHE at another disk."
        ) from error
