"""Polling MySQL and MariaDB."""

from __future__ import annotations

from collections.abc import Iterator

from cdc_engine.commits import Commit, Json
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Context
from cdc_engine.sources.mysql import MySQLSource, keys
from cdc_engine.sources.mysql.catalog import Catalog
from cdc_engine.sources.mysql.connection import Connection, quoted
from cdc_engine.sources.mysql.definitions import Definition
from cdc_engine.sources.mysql.rows import QueryLayout
from cdc_engine.sources.mysql.shapes import Shapes
from cdc_engine.sources.mysql.views import select_from
from cdc_engine.sources.polling.database import Database, Relation
from cdc_engine.sources.unlogged import Origin
from cdc_engine.tables import TableName


class MySQLDatabase(Database):
    def __init__(self, source: MySQLSource, context: Context) -> None:
        self._server = server = source.server(context)
        self._catalog = Catalog(server)
        self._shapes = Shapes(context.topic_prefix, self._catalog.texts)
        self._connection = server.connect()
        database = server.address.database or ""
        self.origin = Origin(server.origin.connector, context.topic_prefix, database)

    def list_tables(self) -> Listing:
        return self._catalog.listing()

    def relation(self, table: TableName) -> Relation:
        is_view = table in self._catalog.no_tables
        definition = (self._catalog.view_definition if is_view else self._catalog.definition)(table)
        return _Relation(self._connection, definition, self._shapes.for_query(table, definition))

    def close(self) -> None:
        self._connection.close()
        self._server.control.close()


class _Relation(Relation):
    def __init__(self, connection: Connection, definition: Definition, layout: QueryLayout) -> None:
        self.table = layout.shape
        self._connection = connection
        self._definition = definition
        self._layout = layout

    def rows(self, clauses: str, commit: Commit) -> Iterator[ChangeEvent]:
        query = f"{select_from(self.table.name, self._definition)} {clauses}"
        return (self._layout.read(packet, commit, 0) for packet in self._connection.rows(query))

    def column(self, name: str) -> str:
        return f"{quoted(self.table.name)}.{quoted(name)}"

    def to_json(self, event: ChangeEvent, name: str) -> Json:
        return keys.to_json((event.after or {})[name])

    def literal(self, name: str, value: Json) -> str:
        return keys.literal(next(s for s in self._definition.columns if s.name == name), value)
