"""Polling SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager

from cdc_engine.commits import Commit, Json, Op
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Context
from cdc_engine.sources.polling.database import Database, Relation
from cdc_engine.sources.sqlite import SQLiteSource, catalog
from cdc_engine.sources.sqlite.connection import connect, explained, literal, quote, to_json
from cdc_engine.sources.sqlite.scanner import size_of
from cdc_engine.sources.unlogged import Origin
from cdc_engine.tables import Table, TableName


class SQLiteDatabase(Database):
    @explained()
    def __init__(self, source: SQLiteSource, context: Context) -> None:
        self.origin = Origin("sqlite", context.topic_prefix, source.path.name)
        self._connection = connect(source.path)

    def list_tables(self) -> Listing:
        return catalog.list_tables(self._connection)

    def relation(self, table: TableName) -> Relation:
        definition = catalog.definition(self._connection, table.name)
        return _Relation(self._connection, definition.table(table.name, self.origin.topic_prefix))

    def close(self) -> None:
        self._connection.close()

    def explained(self) -> AbstractContextManager[None]:
        return explained()


class _Relation(Relation):
    def __init__(self, connection: sqlite3.Connection, table: Table) -> None:
        self.table = table
        self._connection = connection

    def rows(self, clauses: str, commit: Commit) -> Iterator[ChangeEvent]:
        table, names = self.table, [column.name for column in self.table.columns]
        query = f"SELECT {', '.join(map(self.column, names))} FROM {quote(table.name.name)} t"
        for row in self._connection.execute(f"{query} {clauses}"):
            after = dict(zip(names, row, strict=True))
            yield ChangeEvent(Op.READ, None, after, table, commit, 0, 0, size_of(row))

    def column(self, name: str) -> str:
        return f"t.{quote(name)}"

    def to_json(self, event: ChangeEvent, name: str) -> Json:
        return to_json((event.after or {})[name])

    def literal(self, name: str, value: Json) -> str:
        return literal(value)

    def is_past(self, name: str) -> str:
        # julianday() rounds to the millisecond.
        return f"julianday({self.column(name)}) <= julianday('now', '+0.001 seconds')"

    def has_no_time(self, name: str) -> str:
        # Nulls and numbers sort before all text, so an index answers this.
        return f"({self.column(name)} IS NULL OR {self.column(name)} < '')"
