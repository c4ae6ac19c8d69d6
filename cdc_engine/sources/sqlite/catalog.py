"""The tables as they are now. Values are the ones that `sqlite3` returns."""

from __future__ import annotations

import re
import sqlite3
from typing import Final, NamedTuple

from cdc_engine.debezium import fields
from cdc_engine.errors import SourceUnavailable
from cdc_engine.selection import Listing
from cdc_engine.sources.unlogged import topic_of
from cdc_engine.tables import Column, Table, TableName

NAMESPACE: Final = "main"

# By SQLite's rules of affinity. A value of another kind goes on the wire as it is.
_WIRES: Final = {
    "int|bool": fields.INT64,
    "char|clob|text|date|time|json|uuid": fields.STRING,
    "blob": fields.binary,
    "real|floa|doub|dec|num": fields.FLOAT64,
}


class Definition(NamedTuple):
    """Stored as JSON with each set of triggers."""

    columns: list[list[str]]
    """Names and declared types."""
    key: list[str]
    has_rowid: bool
    unique: list[list[list[str]]]
    """Each unique index's columns, with their collations."""

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]

    def table(self, name: str, topic_prefix: str) -> Table:
        columns = tuple(Column(column, type, _wire(type)) for column, type in self.columns)
        full = TableName(NAMESPACE, name)
        return Table(full, columns, tuple(self.key), topic_of(topic_prefix, full))


def list_tables(connection: sqlite3.Connection) -> Listing:
    rows = connection.execute("SELECT name, type FROM pragma_table_list WHERE schema = 'main'")
    kinds = {
        TableName(NAMESPACE, name): kind
        for name, kind in rows
        if not name.startswith(("sqlite_", "cdc_engine_"))
    }
    tables = [name for name, kind in kinds.items() if kind == "table"]
    return Listing(tables, [name for name, kind in kinds.items() if kind != "table"], NAMESPACE)


def definition(connection: sqlite3.Connection, table: str) -> Definition:
    query = "SELECT name, lower(type), pk FROM pragma_table_xinfo(?) WHERE hidden != 1"
    columns = connection.execute(query, [table]).fetchall()
    if not columns:
        raise SourceUnavailable(f"{table} has just been dropped or renamed.")
    key = [name for name, _, place in sorted(columns, key=lambda column: column[2]) if place]
    (no_rowid,) = connection.execute("SELECT wr FROM pragma_table_list(?)", [table]).fetchall()[0]
    unique: dict[str, list[list[str]]] = {}
    for index, column, collation in connection.execute(
        "SELECT i.name, c.name, c.coll FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) c"
        ' WHERE i."unique" AND c.key AND c.name IS NOT NULL ORDER BY i.name, c.seqno',
        [table],
    ):
        unique.setdefault(index, []).append([column, collation])
    return Definition([[n, type] for n, type, _ in columns], key, not no_rowid, [*unique.values()])


def _wire(type: str) -> fields.WireType:
    return next((wire for words, wire in _WIRES.items() if re.search(words, type)), fields.STRING)
