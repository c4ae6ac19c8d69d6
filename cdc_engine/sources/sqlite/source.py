"""A SQLite file as a source."""

from __future__ import annotations

from pathlib import Path

from cdc_engine.commits import Json
from cdc_engine.offsets.base import OffsetStore
from cdc_engine.offsets.file import FileStore
from cdc_engine.offsets.sqlite import SQLiteStore
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.sources.sqlite.connection import path_in, require_file
from cdc_engine.sources.sqlite.reader import SQLiteReader


class SQLiteSource(Source):
    """Captures a database file by triggers. It takes a path, or a URL as in `sqlite:///app.db`."""

    kind = "sqlite"
    has_transactions = False

    def __init__(self, database: str | Path) -> None:
        self.path = path_in(database)

    def __repr__(self) -> str:
        return f"SQLiteSource({str(self.path)!r})"

    def connect(self, context: Context) -> Reader:
        return SQLiteReader(self.path, context)

    def default_store(self) -> OffsetStore:
        return _SourceStore(self.path)

    def describe_position(self, position: Json) -> str:
        return str(position["id"])


class _SourceStore(SQLiteStore):
    def _store_for(self, key: str) -> FileStore | None:
        require_file(self.path)  # A mistyped path must not become an empty database.
        return super()._store_for(key)
