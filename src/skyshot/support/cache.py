"""Bytes kept on disk by key, within a size limit, for any number of processes at once."""

import hashlib
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.files import cache_folder
from skyshot.support.progress import log

DEFAULT_LIMIT_GB = 5.0
# An entry's last use is rewritten at most this often, so that most reads write nothing.
TOUCH_SECONDS = 600

# Values live apart from their bookkeeping: SQLite rewrites a whole row to change one column.
SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, key BLOB UNIQUE, size INT, used REAL, crc INT);
CREATE TABLE IF NOT EXISTS blobs (id INTEGER PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS total (id INTEGER PRIMARY KEY, size INT);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
INSERT OR IGNORE INTO total VALUES (0, 0);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries
BEGIN UPDATE total SET size = size + new.size; END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries
BEGIN UPDATE total SET size = size - old.size; DELETE FROM blobs WHERE id = old.id; END;
"""


class Cache:
    """Drops the least recently used entries when full. If it breaks, work goes on without it."""

    def __init__(self) -> None:
        self.path = cache_folder() / "features.sqlite"
        limit = os.environ.get("SKYSHOT_CACHE_GB") or DEFAULT_LIMIT_GB
        try:
            self.limit = int(float(limit) * 1e9)
        except ValueError, OverflowError:
            raise UsageError(f"SKYSHOT_CACHE_GB is {limit!r}. Set it to a number of gigabytes.") from None

    def get(self, keys: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        """The position and value of each key that is present and intact."""
        now, stale = time.time(), []
        with self._tolerant(), self._open() as db:
            for position, key in enumerate(keys):
                row = db.execute(
                    "SELECT id, used, crc, value FROM entries JOIN blobs USING (id) WHERE key = ?",
                    [_short(key)],
                ).fetchone()
                if row and zlib.crc32(row[3]) == row[2]:
                    if now - row[1] > TOUCH_SECONDS:
                        stale.append((now, row[0]))
                    yield position, row[3]
            if stale:
                db.execute("BEGIN IMMEDIATE")
                db.executemany("UPDATE entries SET used = ? WHERE id = ?", stale)
                db.execute("COMMIT")

    def put(self, values: Mapping[str, bytes]) -> None:
        with self._tolerant(), self._open() as db:
            db.execute("BEGIN IMMEDIATE")
            for key, value in values.items():
                db.execute("DELETE FROM entries WHERE key = ?", [_short(key)])
                entry = db.execute(
                    "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?)",
                    [_short(key), len(value), time.time(), zlib.crc32(value)],
                )
                db.execute("INSERT INTO blobs VALUES (?, ?)", [entry.lastrowid, value])
            while db.execute("SELECT size FROM total").fetchone()[0] > max(self.limit, 0):
                db.execute("DELETE FROM entries WHERE id = (SELECT id FROM entries ORDER BY used LIMIT 1)")
            db.execute("COMMIT")

    def remember(self, key: str, compute: Callable[[], str]) -> str:
        """A short text, computed only if the cache lacks it."""
        found = dict(self.get([key]))
        if found:
            return found[0].decode()
        text = compute()
        self.put({key: text.encode()})
        return text

    def usage(self) -> tuple[int, int]:
        """The number of entries and their bytes."""
        try:
            with self._open() as db:
                return db.execute("SELECT count(*), (SELECT size FROM total) FROM entries").fetchone()
        except sqlite3.Error as error:
            raise SkyshotError(f"{self.path} is unusable ({error}). Run `skyshot cache --clear`.") from error

    def clear(self) -> None:
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as db:
            # Losing the newest entries in a power cut is harmless, and checksums catch torn ones.
            db.execute("PRAGMA synchronous = OFF")
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'removed'").fetchall():
                db.executescript(
                    f"PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE; {SCHEMA} COMMIT;"
                )
            yield db

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if self.path not in _warned:
                _warned.add(self.path)
                log.warning(
                    f"Working without the cache {self.path} ({error}). Run `skyshot cache --clear`, "
                    "or point SKYSHOT_CACHE at a folder with free space."
                )


_warned: set[Path] = set()


def _short(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
