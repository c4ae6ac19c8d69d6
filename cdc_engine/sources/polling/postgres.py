"""Polling PostgreSQL."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager

from cdc_engine.commits import Commit, Json
from cdc_engine.debezium.fields import json_text
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Context
from cdc_engine.sources.polling.database import Database, Relation
from cdc_engine.sources.postgres import PostgresSource, catalog
from cdc_engine.sources.postgres.catalog import TableInfo
from cdc_engine.sources.postgres.connection import Connection, explained, quote
from cdc_engine.sources.postgres.rows import Layout, snapshot_rows, text_of
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.sources.postgres.transport import Copy
from cdc_engine.sources.postgres.whole_rows import WholeLayouts
from cdc_engine.sources.unlogged import Origin
from cdc_engine.tables import TableName


class PostgresDatabase(Database):
    @explained()
    def __init__(self, source: PostgresSource, context: Context) -> None:
        self._sessions = sessions = Sessions(source.server, context)
        self._layouts = WholeLayouts(sessions)
        self.origin = Origin("postgresql", context.topic_prefix, sessions.main.info.dbname)

    def list_tables(self) -> Listing:
        return catalog.list_tables(self._sessions.main, None, self._sessions.default_schema)

    def relation(self, table: TableName) -> Relation:
        info = catalog.table_by_name(self._sessions.main, table)
        return _Relation(self._sessions.main, info, self._layouts.of_table(info))

    def close(self) -> None:
        self._sessions.close()

    def explained(self) -> AbstractContextManager[None]:
        return explained()


class _Relation(Relation):
    def __init__(self, connection: Connection, info: TableInfo, layout: Layout) -> None:
        self.table = layout.table
        self._connection = connection
        self._info = info
        self._layout = layout

    def rows(self, clauses: str, commit: Commit) -> Iterator[ChangeEvent]:
        select = f"SELECT {', '.join(map(quote, self._layout.names))} FROM {self._info.sql}"
        for lines in Copy(self._connection, f"COPY ({select} {clauses}) TO STDOUT"):
            yield from snapshot_rows(lines, self._layout, commit, 0)

    def column(self, name: str) -> str:
        return quote(name)

    def to_json(self, event: ChangeEvent, name: str) -> Json:
        return text_of(name, (event.after or {})[name], event.exact_after)

    def literal(self, name: str, value: Json) -> str:
        column = next(column for column in self._info.columns if column.name == name)
        return column.typed(value if isinstance(value, str) else json_text(value))
