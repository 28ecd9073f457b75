"""A key-value store in SQLite. It is safe for concurrent processes and survives a kill."""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mien.errors import MienError
from mien.utils.cache import CacheName, create_cache_directory
from mien.utils.filesystem import PRIVATE_MODE


class KeyValueStore:
    """Unless `persistent`, it uses an anonymous temporary file, which no kill can leave behind."""

    def __init__(self, name: CacheName, persistent: bool) -> None:
        self._path = create_cache_directory(name) / f"{name}.sqlite" if persistent else None
        if self._path:
            # SQLite gives its journal files the same mode, and reports a path it cannot open.
            with suppress(OSError):
                self._path.touch(PRIVATE_MODE)
                self._path.chmod(PRIVATE_MODE)
        with self._translate_errors():
            self._connection = sqlite3.connect(
                self._path or "",
                timeout=60,
                isolation_level=None,
                check_same_thread=False,
            )
            weakref.finalize(self, self._connection.close)
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, content BLOB)"
            )

    def __contains__(self, key: str) -> bool:
        with self._translate_errors():
            return bool(
                self._connection.execute("SELECT 1 FROM entries WHERE key = ?", [key]).fetchone()
            )

    def get(self, key: str) -> bytes | None:
        with self._translate_errors():
            row = self._connection.execute(
                "SELECT content FROM entries WHERE key = ?", [key]
            ).fetchone()
        return None if row is None else bytes(row[0])

    def put(self, key: str, content: bytes) -> None:
        with self._translate_errors():
            self._connection.execute("INSERT OR REPLACE INTO entries VALUES (?, ?)", (key, content))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise MienError(
                f"The cache in {self._path or 'the temporary directory'} failed: {error}. Run "
                "`mien cache clear`, or point MIEN_CACHE at another directory."
            ) from error
