"""A cache of model replies, keyed by a hash of the request. Losing it only causes extra calls."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

# Entries expire, because a provider can change the model that a name refers to.
_TTL_SECONDS = 30 * 86400
_SETUP_SQL = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT, at REAL) WITHOUT ROWID;
"""


class ReplyCache:
    """A SQLite cache. A locked, full or read-only database causes misses, and a corrupt one is recreated."""

    def __init__(self, file: Path) -> None:
        self._database: sqlite3.Connection | None = None
        with suppress(OSError, sqlite3.Error):
            file.parent.mkdir(exist_ok=True)
            try:
                self._database = _open_database(file)
            except sqlite3.DatabaseError as error:
                if not isinstance(error, sqlite3.OperationalError):
                    for path in file.parent.glob(f"{file.name}*"):
                        path.unlink()
                # Retry: two runs that both create the file can find it briefly locked.
                self._database = _open_database(file)

    def get(self, key: str) -> str | None:
        rows = self._execute("SELECT reply FROM replies WHERE key = ?", key)
        return str(rows[0][0]) if rows else None

    def add(self, key: str, reply: str) -> None:
        """Store `reply` unless `key` exists, so that re-running cannot cache a more favourable verdict."""
        self._execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?)", key, reply, time.time())

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _execute(self, statement: str, *values: object) -> list[tuple[object, ...]]:
        try:
            return self._database.execute(statement, values).fetchall() if self._database else []
        except sqlite3.Error:
            return []


def _open_database(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=2, isolation_level=None)
    try:
        database.executescript(_SETUP_SQL)
        database.execute("DELETE FROM replies WHERE at < ?", [time.time() - _TTL_SECONDS])
    except sqlite3.Error:
        database.close()
        raise
    return database
