"""SQLite as a target. What its own types would round, such as a decimal, is kept as text."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, Final
from urllib.parse import unquote

from cdc_engine.offsets.base import SharedStore
from cdc_engine.offsets.sqlite import SQLiteStore
from cdc_engine.sinks.replication.kinds import Kind, as_text, sqlite_kind
from cdc_engine.sinks.replication.replica import Job
from cdc_engine.sinks.replication.target import Field, Rows, SqlTarget, TargetTable
from cdc_engine.tables import TableName

_TYPES: Final = {"bool": "INTEGER", "float32": "REAL", "float64": "REAL", "bytes": "BLOB"}
_KEYS: Final = """
SELECT l.name, i.name FROM pragma_index_list(?, 'main') l, pragma_index_info(l.name, 'main') i
 WHERE l."unique" AND NOT l.partial
"""


class _Store(SQLiteStore):
    def _connect(self, for_handlers: bool) -> sqlite3.Connection:
        is_new = not self.path.exists()
        connection = super()._connect(for_handlers)
        if is_new:  # So that its readers and our writes never wait for each other.
            connection.execute("PRAGMA journal_mode = WAL")
        return connection


class SQLiteTarget(SqlTarget):
    driver_errors = (sqlite3.Error,)

    def __init__(self, url: str, job: Job) -> None:
        super().__init__(job)
        self.store = _Store(unquote(url.partition("://")[2]).removeprefix("/"))

    def connect(self) -> Any:
        connection = super().connect()
        connection.set_authorizer(None)  # Unlike a handler's, it may commit.
        return connection

    def store_for_claims(self) -> SharedStore:
        return self.store.joined()  # A file has one writer.

    def name_for(self, table: TableName) -> TableName:
        return TableName("main", self._flat_name(table))

    def stale_name(self, digest: str) -> TableName:
        return TableName("main", f"cdc_engine_stale_{digest}")

    def describe(self, table: TableName) -> TargetTable | None:
        query = "SELECT name, type, \"notnull\", hidden, pk FROM pragma_table_xinfo(?, 'main')"
        if not (rows := self.run(query, [table.name])):
            return None
        fields = [
            Field(name, type, sqlite_kind(type), bool(required), bool(hidden))
            for name, type, required, hidden, _ in rows
        ]
        keys = {"": {name for name, *_, in_key in rows if in_key}}
        for index, column in self.run(_KEYS, [table.name]):
            keys.setdefault(index, set()).add(column)
        return TargetTable(table, fields, [frozenset(key) for key in keys.values() if key])

    def type_for(self, kind: Kind, spelled: str, key_columns: int) -> str:
        fits = kind.family == "int" and (kind.size or 0) <= 64
        return "INTEGER" if fits else _TYPES.get(kind.family, "TEXT")

    def adapter(self, field: Field) -> Callable[[Any], Any]:
        return _adapt

    def insert(self, table: TableName, fields: Sequence[Field], rows: Rows) -> None:
        self.db.executemany(self._insert_sql(table, fields), rows)

    def upsert(
        self, table: TargetTable, fields: Sequence[Field], key: Sequence[Field], rows: Rows
    ) -> None:
        query = f"{self._insert_sql(table.name, fields)} {self._on_conflict(fields, key)}"
        self.db.executemany(query, rows)

    def delete(self, table: TargetTable, key: Sequence[Field], rows: Rows) -> None:
        self.db.executemany(f"DELETE FROM {self.sql(table)} WHERE {self._same(key)}", rows)

    def delete_one_each(self, table: TargetTable, fields: Sequence[Field], rows: Rows) -> None:
        stage = self.quote(*self.stage(table, fields, rows))
        same = " AND ".join(f"{self.exact(f, 't')} IS {self.exact(f, 's')}" for f in fields)
        columns = self.listed(fields)
        self.run(
            f"DELETE FROM {self.sql(table)} WHERE _rowid_ IN (SELECT id FROM ("
            " SELECT t._rowid_ AS id, cdc_copies, row_number() OVER (PARTITION BY cdc_group) AS n"
            f" FROM {self.sql(table)} t JOIN (SELECT min(_rowid_) AS cdc_group, count(*) AS"
            f" cdc_copies, {columns} FROM {stage} GROUP BY {columns}) s ON {same}"
            ") WHERE n <= cdc_copies)"
        )

    def stage(self, table: TargetTable, fields: Sequence[Field], rows: Rows) -> TableName:
        name = TableName("temp", self._stage_name(table, fields))
        empty = f"SELECT {self.listed(fields)} FROM {self.sql(table)} LIMIT 0"
        self.run(f"CREATE TABLE IF NOT EXISTS {self.quote(*name)} AS {empty}")
        self.run(f"DELETE FROM {self.quote(*name)}")
        self.insert(name, fields, rows)
        return name

    def ignores_case_of_tables(self) -> bool:
        return True

    def is_collision(self, error: Exception) -> bool:
        return "UNIQUE constraint failed" in str(error)

    def may_pass(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))

    def _insert_sql(self, table: TableName, fields: Sequence[Field]) -> str:
        # OR ABORT overrides a table's own ON CONFLICT REPLACE or IGNORE, which would drop rows.
        marks = ", ".join("?" * len(fields))
        return f"INSERT OR ABORT INTO {self.quote(*table)} ({self.listed(fields)}) VALUES ({marks})"

    def _same(self, fields: Sequence[Field]) -> str:
        return " AND ".join(f"{self.quote(field.name)} = ?" for field in fields)


def _adapt(value: Any) -> Any:
    if isinstance(value, float):
        return value if value == value else "NaN"  # SQLite would store NULL.
    if isinstance(value, str | bytes) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return value
    return as_text(value)
