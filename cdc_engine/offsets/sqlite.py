"""Positions in a SQLite database."""

from __future__ import annotations

import os
import sqlite3
from pathlib import Path

from cdc_engine.errors import CDCError, ConfigurationError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import STORE_TIMEOUT
from cdc_engine.offsets.sql import SqlStore


class SQLiteStore(SqlStore[sqlite3.Connection]):
    """Keeps the table `cdc_engine_offsets`, beside whatever else the file holds."""

    table = "cdc_engine_offsets"
    placeholder = "?"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        if str(path) in ("", ":memory:"):
            raise ConfigurationError("SQLiteStore needs a file. For tests, use MemoryStore().")
        self.path = Path(path).expanduser().absolute()

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    def _connect(self, for_handlers: bool) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            self.path, STORE_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        connection.execute("PRAGMA synchronous = EXTRA")
        columns = "name TEXT PRIMARY KEY, version TEXT NOT NULL, state BLOB NOT NULL"
        connection.execute(f"CREATE TABLE IF NOT EXISTS {self.table} ({columns})")
        return connection

    def _begin(self, connection: sqlite3.Connection) -> None:
        # A transaction that begins by reading cannot wait for the write lock later.
        connection.execute("BEGIN IMMEDIATE")

    def _explain(self, error: Exception) -> CDCError:
        code = getattr(error, "sqlite_errorname", "")
        if isinstance(error, OSError) or code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
            return ConfigurationError(
                f"Cannot write {self.path}: {error}. Pass offsets= a file in a writable folder."
            )
        if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")):
            return OffsetStoreUnavailable(f"{self!r}: {error}")
        return OffsetStoreError(f"{self!r} cannot be used: {error}. Restore it from a backup.")
