"""Positions in a SQLite database."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from cdc_engine.errors import CDCError, ConfigurationError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import STORE_TIMEOUT, Record
from cdc_engine.offsets.file import FileStore
from cdc_engine.offsets.sql import Connection, SqlStore

COLUMNS: Final = "name TEXT PRIMARY KEY, version TEXT NOT NULL, state BLOB NOT NULL"
_HEADER_BYTES: Final = 100
_USED: Final = "/used"  # Kept with the leases, under no engine's name.
ENDED_BY_HANDLER: Final = (
    "A handler tried to commit, roll back or close store.connection(), as `with` on it does too. "
    "Leave that to the engine, which commits the writes together with the position."
)


class LeaseBesideFile(SqlStore[Connection]):
    """A SQLite file has one write lock, and the handlers' transaction holds it.

    So the records that must not wait for it, `NAME/lease` and `NAME/requests`, get another file.
    """

    path: Path | None = None
    _beside: FileStore | None = None

    def read(self, key: str) -> Record | None:
        beside = self._store_for(key)
        return beside.read(key) if beside else super().read(key)

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        beside = self._store_for(key)
        return beside.swap(key, expected, record) if beside else super().swap(key, expected, record)

    def delete(self, key: str) -> None:
        beside = self._store_for(key)
        return beside.delete(key) if beside else super().delete(key)

    def _use_file(self, path: Path) -> None:
        self.path = path.resolve()
        self._beside = FileStore(f"{self.path}-lease")

    def _store_for(self, key: str) -> FileStore | None:
        return self._beside if key.count("/") == 1 else None


class SQLiteStore(LeaseBesideFile[sqlite3.Connection]):
    """Keeps the table `cdc_engine_offsets`, beside whatever else the file holds."""

    table = "cdc_engine_offsets"
    placeholder = "?"
    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        if str(path) in ("", ":memory:"):
            raise ConfigurationError("SQLiteStore needs a file. For tests, use MemoryStore().")
        self._use_file(Path(path).expanduser())
        self._engine_speaks = self._handler_meddled = False

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    def end_call(self, keep: bool) -> None:
        if self._handler_meddled:
            raise ConfigurationError(ENDED_BY_HANDLER)
        super().end_call(keep)

    def _connect(self, for_handlers: bool) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        was_used = self._refuse_emptied_file()
        connection = sqlite3.connect(
            self.path, timeout=STORE_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute(f"CREATE TABLE IF NOT EXISTS {self.table} ({COLUMNS})")
            if not was_used:
                self.save(_USED, b"")
        except BaseException:
            connection.close()
            raise
        if for_handlers:
            self._handler_meddled = False
            connection.set_authorizer(self._authorize)
        return connection

    def _refuse_emptied_file(self) -> bool:
        """SQLite takes an empty file for a new one. Returns whether the file was used before."""
        if not self.path.exists():
            self.delete(_USED)
        mark = self.read(_USED)
        if mark and self.path.stat().st_size < _HEADER_BYTES and self.read(_USED) == mark:
            raise OffsetStoreError(
                f"{self.path} has been emptied. Restore it from a backup, or delete it and call "
                "engine.drop() to start over."
            )
        return mark is not None

    def _begin(self, connection: sqlite3.Connection) -> None:
        # A transaction that begins by reading cannot wait for the write lock later.
        self._execute(connection, "BEGIN IMMEDIATE")

    def _execute(self, connection: Any, query: str, values: Sequence[Any] = ()) -> Any:
        if query not in ("BEGIN IMMEDIATE", "COMMIT"):
            return super()._execute(connection, query, values)
        self._engine_speaks = True
        try:  # The comment keeps a handler's COMMIT from reusing this approved statement.
            return super()._execute(connection, f"{query} /* cdc_engine */")
        finally:
            self._engine_speaks = False

    def _authorize(self, action: int, *details: object) -> int:
        """`with connection:` and `executescript` would commit writes ahead of their position."""
        if action == sqlite3.SQLITE_TRANSACTION and not self._engine_speaks:
            self._handler_meddled = True
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK

    def _explain(self, error: Exception) -> CDCError:
        return explain(error, self, self.path)


def explain(error: Exception, store: object, path: object) -> CDCError:
    code = getattr(error, "sqlite_errorname", "")
    if isinstance(error, OSError) or code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
        return ConfigurationError(f"Cannot write {path}: {error}. Use a file in a writable folder.")
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")):
        return OffsetStoreUnavailable(f"{store!r}: {error}")
    return OffsetStoreError(f"{store!r} cannot be used: {error}. Restore it from a backup.")
