"""Applies changes to a SQL database, in the transaction that also stores the position."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Final

from cdc_engine.commits import Op
from cdc_engine.events import ChangeEvent, Row
from cdc_engine.sinks.replication.changes import KeyedChanges, KeylessChanges
from cdc_engine.sinks.replication.comparison import Comparison, Fingerprint, compare
from cdc_engine.sinks.replication.layout import Layout
from cdc_engine.sinks.replication.replica import Job, Replica, TargetError
from cdc_engine.sinks.replication.reshaping import shape_after
from cdc_engine.sinks.replication.schema import Schema
from cdc_engine.sinks.replication.target import Field, SqlTarget, TargetTable
from cdc_engine.tables import Table, TableName
from cdc_engine.transforms.base import column_names
from cdc_engine.values import UNAVAILABLE

_UPDATE: Final = Op.UPDATE
_TRUNCATE: Final = Op.TRUNCATE
_MOST_LAYOUTS: Final = 10_000


def _target_for(scheme: str, url: str, job: Job) -> SqlTarget:
    if scheme == "sqlite":
        from cdc_engine.sinks.replication.sqlite import SQLiteTarget

        return SQLiteTarget(url, job)
    if scheme.startswith("postgres"):
        from cdc_engine.sinks.replication.postgres import PostgresTarget

        return PostgresTarget(url, job)
    from cdc_engine.sinks.replication.mysql import MySQLTarget

    return MySQLTarget(url, job)


def _claimed_name(target: SqlTarget, table: TableName) -> TableName:
    name = target.name_for(table)
    return TableName(*map(str.lower, name)) if target.ignores_case_of_tables() else name


def _old_row(event: ChangeEvent) -> Row:
    """With no key, only the whole of it finds the row."""
    if event.before is None or event.shape.old_rows_fix:
        raise TargetError(
            f"A change to {event.shape.name} has neither a key nor the old row. Keep its key "
            f"through the transforms. {event.shape.old_rows_fix or ''}".strip()
        )
    return event.before


class SqlReplica(Replica):
    def __init__(self, scheme: str, url: str, job: Job) -> None:
        self._target = _target_for(scheme, url, job)
        self._schema = Schema(self._target)
        super().__init__(job, self._target.store, self._target.peer)

    def enter(self) -> None:
        connection = self._target.store.connection()
        if connection is not self._target.db:
            self._target.db = connection
            self.forget()

    def check(self, tables: list[TableName]) -> None:
        target = copy.copy(self._target)
        with closing(target.connect()) as target.db:
            for table in tables:
                with target.explained(table):
                    found = target.describe(target.name_for(table))
                    if found and target.has_rows(found):
                        self.check_claim(self.store, table, _claimed_name(target, table), True)

    def forget(self) -> None:
        self._schema = Schema(self._target)

    def drop(self) -> None:
        self._target.drop()

    def write(self, events: list[ChangeEvent]) -> None:
        # Order matters only within a table, since the target checks no foreign keys.
        by_table: dict[TableName, list[ChangeEvent]] = defaultdict(list)
        for event in self._target.without_echoes(events):
            by_table[event.shape.name].append(event)
        for table, changes in by_table.items():
            with self._target.explained(table):
                self._write_table(table, changes)

    def begin_snapshot(self, table: TableName) -> None:
        target, schema = self._target, self._schema
        with self.job.reader() as reader:
            shape = reader.describe(table)
        with target.explained(table):
            found = schema.find(table)
            has_rows = found is not None and target.has_rows(found)
            self._claim(table, has_rows)
            if known := shape_after(self.job.transforms, shape):
                shape = known
                found = schema.ensure(shape, dict.fromkeys(column_names(shape)), shape.key)
            if found and has_rows:
                if key := self._key_in(found, shape):
                    schema.mark_stale(table, found, key)
                else:
                    target.clear(found)

    def end_snapshot(self, table: TableName) -> None:
        with self._target.explained(table):
            found, stale = self._schema.find(table), self._schema.stale(table)
            if found and stale:
                self._target.sweep(found, stale)
            self._schema.unmark_stale(table)

    def compare(self, table: TableName, chunks: Iterable[list[ChangeEvent]]) -> Comparison:
        target = copy.copy(self._target)
        with closing(target.connect()) as target.db, target.explained(table):
            schema = Schema(target)
            if not (found := schema.find(table)):
                rows = sum(map(len, chunks))
                absent = ("the table",) if rows or not self.job.transforms else ()
                return Comparison(str(table), rows, missing=rows, absent=absent)
            sides = _Sides(target, schema, found)
            result = compare(table, sides.source(chunks), sides.target())
            return replace(result, absent=tuple(f"the column {name}" for name in sides.lacking))

    def _claim(self, table: TableName, replaces_rows: bool) -> None:
        name = _claimed_name(self._target, table)
        self.claim(self._target.store_for_claims(), table, name, replaces_rows)
        self._schema.claimed.add(table)

    def _write_table(self, table: TableName, events: list[ChangeEvent]) -> None:
        target, schema = self._target, self._schema
        if table not in schema.claimed:
            self._claim(table, False)
        changes: KeyedChanges | KeylessChanges | None = None
        shape = usual = None
        for event in events:
            after = event.after
            if event.op is _TRUNCATE:
                changes = None
                if found := schema.find(table):
                    target.clear(found)
                continue
            if after is None or event.refetched or event.transformed:
                layout = self._unusual_layout(event)
            elif event.shape is shape:
                layout = usual
            else:
                shape = event.shape
                layout = usual = self._layout(event, after)
            if layout is None:
                continue
            only_key = after is None and layout.key
            if changes and not (
                changes.layout.key == layout.key if only_key else changes.layout is layout
            ):
                changes.apply(target, schema.stale(table))
                changes = None
            changes = changes or (KeyedChanges if layout.key else KeylessChanges)(layout)
            if isinstance(changes, KeylessChanges):
                if after is None or event.op is _UPDATE:
                    changes.remove(layout.row(_old_row(event), event.exact_before))
            elif after is None:
                changes.remove(layout.key_of(layout.row(event.before or {}, event.exact_before)))
            elif event.op is _UPDATE:
                changes.only_new = False
            if after is not None:
                changes.put(layout.row(after, event.exact_after))
        if changes:
            changes.apply(target, schema.stale(table))

    def _unusual_layout(self, event: ChangeEvent) -> Layout | None:
        """For a row that may have other columns than its shape. None if it is not written."""
        if event.after is None:
            if not event.shape.key:
                return self._layout(event, _old_row(event))
            return self._layout(event, event.key) if self._schema.find(event.shape.name) else None
        row = {name: value for name, value in event.after.items() if value is not UNAVAILABLE}
        if len(row) < len(event.after):
            # Either the column has been dropped since, or the row is gone and its delete follows.
            found = self._schema.find(event.shape.name)
            unknown = event.after.keys() - row.keys()
            if not found or any(f.required and f.name in unknown for f in found.fields):
                return None
        return self._layout(event, row)

    def _layout(self, event: ChangeEvent, row: Row) -> Layout:
        shape, schema = event.shape, self._schema
        if layout := schema.layouts.get((shape, *row)):
            return layout
        if lost := [name for name in shape.key if name not in row]:
            raise TargetError(
                f"A transform removed {lost[0]} from {shape.name}, which is its key, so its "
                "changes cannot be applied. Keep that column, or hash it."
            )
        found = schema.find(shape.name)
        if found and schema.lacking(found, list(row)) and self._target.has_rows(found):
            self.job.read_again(shape.name, None)
        table = schema.ensure(shape, row, shape.key)
        if len(schema.layouts) > _MOST_LAYOUTS:
            schema.layouts.clear()
        layout = schema.layout(shape, table, row, shape.key, event.transformed)
        schema.layouts[shape, *row] = layout
        return layout

    def _key_in(self, table: TargetTable, shape: Table) -> list[Field]:
        key = [field for name in shape.key if (field := self._schema.field(table, name))]
        if len(key) == len(shape.key):
            return key
        # A transform renames it.
        return [field for field in table.fields if table.keys and field.name in table.keys[0]]


class _Sides:
    """Source rows pass through a temporary table, so that both sides are read in the same types."""

    def __init__(self, target: SqlTarget, schema: Schema, table: TargetTable) -> None:
        self._target = target
        self._schema = schema
        self._table = table
        self._layout: Layout | None = None
        self.lacking: list[str] = []

    def source(self, chunks: Iterable[list[ChangeEvent]]) -> Iterator[Fingerprint]:
        target = self._target
        for events in filter(None, chunks):
            if not self._layout:
                first = events[0]
                row = {
                    name: value for event in events for name, value in (event.after or {}).items()
                }
                self.lacking = self._schema.lacking(self._table, list(row))
                key = () if set(first.shape.key) & set(self.lacking) else first.shape.key
                self._layout = self._schema.layout(
                    first.shape, self._table, row, key, first.transformed
                )
            layout = self._layout
            rows = [
                layout.row(defaultdict(lambda: None, event.after or {}), event.exact_after)
                for event in events
            ]
            target.run("BEGIN")
            yield from self._read(target.quote(*target.stage(self._table, layout.fields, rows)))
            target.run("COMMIT")

    def target(self) -> Iterator[Fingerprint]:
        yield from self._read(self._target.sql(self._table))

    def _read(self, table: str) -> Iterator[Fingerprint]:
        key: Sequence[Field] = self._layout.key if self._layout else ()
        fields = self._layout.fields if self._layout else ()
        columns = [f"t.{self._target.quote(field.name)}" for field in key]
        columns += [self._target.exact(field, "t") for field in fields]
        for row in self._target.stream(f"SELECT {', '.join(columns) or 1} FROM {table} t"):
            yield ", ".join(map(str, row[: len(key)])), repr(row[len(key) :]).encode()
