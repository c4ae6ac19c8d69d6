"""Reduces a table's changes to their net effect, and applies that in a few bulk statements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cdc_engine.sinks.replication.layout import Layout
from cdc_engine.sinks.replication.target import SqlTarget, TargetTable


class KeyedChanges:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.only_new = True
        self._rows: dict[tuple[Any, ...], Sequence[Any]] = {}
        self._deleted: dict[tuple[Any, ...], None] = {}

    def put(self, row: Sequence[Any]) -> None:
        self._rows[self.layout.key_of(row)] = row

    def remove(self, key: tuple[Any, ...]) -> None:
        self._rows.pop(key, None)
        self._deleted[key] = None

    def apply(self, target: SqlTarget, stale: TargetTable | None) -> None:
        layout, rows = self.layout, list(self._rows.values())
        table, fields, key = layout.table, layout.fields, layout.key
        if self._deleted:
            target.delete(table, key, list(self._deleted))
        if not rows:
            return
        if stale and {field.name for field in stale.fields} == {field.name for field in key}:
            target.delete(stale, key, list(self._rows))
        elif stale:  # The key has changed since the snapshot began, so nothing can be told stale.
            target.clear(stale)

        def insert() -> None:
            target.insert(table.name, fields, rows)

        if layout.has_unique_key and (
            (self.only_new and not stale and target.attempt(insert))
            or target.attempt(lambda: target.upsert(table, fields, key, rows))
        ):
            return
        # Rows may have traded the values of another unique index, which no order of updates can.
        target.delete(table, key, list(self._rows))
        insert()


class KeylessChanges:
    """Not idempotent: the position, which commits with them, makes these exact."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._added: list[Sequence[Any]] = []
        self._removed: list[Sequence[Any]] = []

    def put(self, row: Sequence[Any]) -> None:
        self._added.append(row)

    def remove(self, row: Sequence[Any]) -> None:
        self._removed.append(row)

    def apply(self, target: SqlTarget, stale: TargetTable | None) -> None:
        table, fields, added = self.layout.table, self.layout.fields, self._added
        if self._removed:
            both = Counter(map(repr, added)) & Counter(map(repr, self._removed))
            added = _without(added, both)
            if removed := _without(self._removed, both):
                target.delete_one_each(table, fields, removed)
        if added:
            target.insert(table.name, fields, added)


def _without(rows: list[Sequence[Any]], counts: Counter[str]) -> list[Sequence[Any]]:
    left, kept = counts.copy(), []
    for row in rows:
        text = repr(row)
        left[text] -= 1
        if left[text] < 0:
            kept.append(row)
    return kept
