"""Finds the target's table for a source's, creating it and its missing columns."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Final

from cdc_engine.events import Row
from cdc_engine.sinks.replication.kinds import NUMBERS, TEXT, Kind, mysql_kind, postgres_kind
from cdc_engine.sinks.replication.layout import Layout, Pair
from cdc_engine.sinks.replication.replica import TargetError, digest
from cdc_engine.sinks.replication.target import Field, SqlTarget, TargetTable
from cdc_engine.tables import Column, Table, TableName

# For columns that a transform added.
_BY_VALUE: Final = {
    bool: Kind("bool"),
    int: Kind("int", 64),
    float: Kind("float64"),
    Decimal: Kind("decimal"),
    bytes: Kind("bytes"),
    date: Kind("date"),
    datetime: Kind("instant", 6),
    dict: Kind("json"),
    list: Kind("json"),
}


class Schema:
    """What one connection knows of the target. It is thrown away with any rollback."""

    def __init__(self, target: SqlTarget) -> None:
        self._target = target
        self._job = target.job
        self._tables: dict[TableName, TargetTable | None] = {}
        self._stale: dict[TableName, TargetTable | None] = {}
        self.claimed: set[TableName] = set()
        self.layouts: dict[Any, Layout] = {}

    def find(self, table: TableName) -> TargetTable | None:
        if table not in self._tables:
            self._tables[table] = self._target.describe(self._target.name_for(table))
        return self._tables[table]

    def field(self, table: TargetTable, name: str) -> Field | None:
        fold = str.lower if self._target.folds_case else str
        return next((field for field in table.fields if fold(field.name) == fold(name)), None)

    def lacking(self, table: TargetTable | None, names: Sequence[str]) -> list[str]:
        return [name for name in names if not (table and self.field(table, name))]

    def ensure(self, shape: Table, row: Row, key: Sequence[str]) -> TargetTable:
        """The target's table, with a column for each of the row's."""
        target, table = self._target, self.find(shape.name)
        if lacking := self.lacking(table, list(row)):
            types = {
                name: target.type_for(*self._type(shape, name, row), len(key) * (name in key))
                for name in lacking
            }
            if table:
                target.add_columns(table, types)
            else:
                target.create(target.name_for(shape.name), types, key)
            del self._tables[shape.name]
            self.layouts.clear()
            table = self.find(shape.name)
        if table is None or self.lacking(table, list(row)):
            raise TargetError(
                f"The target cannot hold the name of {shape.name} or of one of its columns. "
                "Shorten the name, or rename the column with a transform."
            )
        target.prepare(table)
        return table

    def layout(
        self, shape: Table, table: TargetTable, row: Row, key: Sequence[str], transformed: bool
    ) -> Layout:
        """For those of the row's columns that the target has and does not compute itself."""
        pairs = [
            Pair(name, _column(shape, name), self._type(shape, name, row)[0], field)
            for name in row
            if (field := self.field(table, name)) and (not field.generated or name in key)
        ]
        return Layout(self._target, table, pairs, key, transformed)

    def stale(self, table: TableName) -> TargetTable | None:
        """The keys that no event has touched since the table's snapshot began."""
        if table not in self._stale:
            found = self._target.describe(self._stale_name(table))
            self._stale[table] = found if found and self._target.has_rows(found) else None
        return self._stale[table]

    def mark_stale(self, table: TableName, copy: TargetTable, key: Sequence[Field]) -> None:
        target, name = self._target, self._stale_name(table)
        target.create_stale(name, copy, key)
        columns = target.listed(key)
        present = " AND ".join(f"{target.quote(field.name)} IS NOT NULL" for field in key)
        target.run(
            f"INSERT INTO {target.quote(*name)} ({columns})"
            f" SELECT DISTINCT {columns} FROM {target.sql(copy)} WHERE {present}"
        )
        self._stale.pop(table, None)

    def unmark_stale(self, table: TableName) -> None:
        if found := self._target.describe(self._stale_name(table)):
            self._target.drop_stale(found)
        self._stale[table] = None

    def _stale_name(self, table: TableName) -> TableName:
        return self._target.stale_name(digest(self._job.name, *self._target.name_for(table)))

    def _type(self, shape: Table, name: str, row: Row) -> tuple[Kind, str]:
        """The column's kind, and its type in the source's SQL if that still holds."""
        column, value = _column(shape, name), row[name]
        if column is None:
            return _BY_VALUE.get(type(value), TEXT), ""
        kind_of = mysql_kind if self._job.source.kind == "mysql" else postgres_kind
        kind = kind_of(self._job.peer.base_type(column.type))
        if isinstance(value, str) and kind.family in (*NUMBERS, "uuid", "bool", "bytes"):
            return TEXT, ""  # A transform has masked it.
        return kind, column.type


def _column(shape: Table, name: str) -> Column | None:
    return next((column for column in shape.columns if column.name == name), None)
