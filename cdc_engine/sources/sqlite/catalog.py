"""The tables as they are now. Values are the ones that `sqlite3` returns."""

from __future__ import annotations

import re
import sqlite3
from typing import Any, Final, NamedTuple

from cdc_engine.debezium import fields
from cdc_engine.errors import SourceUnavailable
from cdc_engine.selection import Listing
from cdc_engine.sources.sqlite import indexes
from cdc_engine.sources.sqlite.connection import quote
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
    """Each plain unique index's columns, with their collations."""
    computed: list[Any]
    """For each partial or expression one: its terms as SQL with collations, and its condition."""

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]

    def adds_to(self, old: Definition) -> bool:
        """Whether it has a column or a unique index that the old one lacks."""
        known = [*old.names, *old.unique, *old.computed]
        return any(each not in known for each in [*self.names, *self.unique, *self.computed])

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
    typed = [[name, type] for name, type, _ in columns]
    return Definition(typed, key, not no_rowid, *_unique_indexes(connection, table))


def _unique_indexes(connection: sqlite3.Connection, table: str) -> tuple[list[Any], list[Any]]:
    plain, computed = [], []
    query = 'SELECT name, partial FROM pragma_index_list(?) WHERE "unique" ORDER BY name'
    for index, is_partial in connection.execute(query, [table]).fetchall():
        query = "SELECT name, coll FROM pragma_index_xinfo(?) WHERE key ORDER BY seqno"
        columns = [list(row) for row in connection.execute(query, [index])]
        if not is_partial and all(name is not None for name, _ in columns):
            plain.append(columns)
            continue
        query = "SELECT sql FROM sqlite_master WHERE type = 'index' AND name = ?"
        texts, condition = indexes.parse(connection.execute(query, [index]).fetchall()[0][0])
        terms = [
            [text if name is None else quote(name), collation]
            for text, (name, collation) in zip(texts, columns, strict=True)
        ]
        computed.append([terms, condition])
    return plain, computed


def _wire(type: str) -> fields.WireType:
    return next((wire for words, wire in _WIRES.items() if re.search(words, type)), fields.STRING)
