"""Rows of the change table as events.

SQLite has one writer at a time, so ids are in commit order and have no holes. A position is the
id of the last change, and `half` if it stands between the delete and the create of a key change.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Final

from cdc_engine.commits import Json, Op
from cdc_engine.errors import PositionLost
from cdc_engine.events import ChangeEvent, Row
from cdc_engine.notices import SchemaChange
from cdc_engine.sources.base import BATCH_BYTES, Batch, Item
from cdc_engine.sources.sqlite.registry import PRUNED, RELOAD
from cdc_engine.sources.sqlite.scanner import size_of
from cdc_engine.sources.sqlite.triggers import GONE
from cdc_engine.sources.unlogged import Origin, PlainCommit
from cdc_engine.tables import Table

_UNIX_EPOCH_DAY: Final = 2440587.5


class Change(PlainCommit):
    """Triggers cannot see where a transaction ends, so each change stands alone."""

    def __init__(self, origin: Origin, token: str, number: int, day: float) -> None:
        super().__init__(origin, round((day - _UNIX_EPOCH_DAY) * 86_400_000) * 1000)
        self._token = token
        self._number = number

    @property
    def id(self) -> str:
        return f"{self._token}-{self._number}"

    def position_after(self, ordinal: int) -> Json:
        if ordinal:
            return {"token": self._token, "id": self._number}
        return {"token": self._token, "id": self._number - 2, "half": True}

    def visible_in(self, view: Json) -> bool:
        return bool(self._number <= view)


class Decoder:
    def __init__(
        self, origin: Origin, position: Json, table_of: Callable[[int], Table | None]
    ) -> None:
        """`table_of` gives a shape's table, or None if it is not captured."""
        self.last: int = position["id"]
        self._origin = origin
        self._token: str = position["token"]
        self._half_done = self.last + 2 if position.get("half") else 0
        self._table_of = table_of
        self._layouts: dict[int, tuple[Table | None, list[str]]] = {}
        self._narrowed: dict[tuple[Table, tuple[str, ...]], Table] = {}

    def batch(self, rows: Iterable[Any]) -> Batch | None:
        items: list[Item] = []
        last, total, size, before = self.last, 0, 0, None
        for row in rows:
            number, shape, op, day = row[:4]
            if number != last + 1 or op == PRUNED:
                raise PositionLost(f"Change {last + 1} is gone from the change table.")
            last = number
            if shape not in self._layouts:
                found = self._table_of(shape)
                self._layouts[shape] = found, [c.name for c in found.columns] if found else []
            table, names = self._layouts[shape]
            values = row[4 : 4 + len(names)]
            image, size = dict(zip(names, values, strict=True)), size + size_of(values)
            if table and GONE in values:
                table, image = self._without_dropped(table, image)
            if op == "b":
                before = image
                continue
            if table:
                commit = Change(self._origin, self._token, number, day)
                if op == "c":
                    items.append(ChangeEvent(Op.CREATE, None, image, table, commit, 1, 0, size))
                elif op == "d":
                    items.append(ChangeEvent(Op.DELETE, image, None, table, commit, 1, 0, size))
                elif op == RELOAD:
                    items.append(SchemaChange(*table.name, {}, {}, "reload", {}, True, commit, 1))
                else:
                    update = ChangeEvent(Op.UPDATE, before, image, table, commit, 1, number, size)
                    items += self._split_key_change(update)
            total, size = total + size, 0
            if total >= BATCH_BYTES:
                break
        if last == self.last:
            return None
        self.last = last
        return Batch(items, {"token": self._token, "id": last}, total)

    def _split_key_change(self, update: ChangeEvent) -> list[ChangeEvent]:
        before, after = update.before or {}, update.after or {}
        if all(before[name] == after[name] for name in update.shape.key):
            return [update]
        delete = update.replace(op=Op.DELETE, after=None, ordinal=0)
        create = update.replace(op=Op.CREATE, before=None)
        return [create] if update.offset == self._half_done else [delete, create]

    def _without_dropped(self, table: Table, image: Row) -> tuple[Table, Row]:
        image = {name: value for name, value in image.items() if value != GONE}
        if (key := (table, tuple(image))) not in self._narrowed:
            columns = tuple(column for column in table.columns if column.name in image)
            self._narrowed[key] = replace(table, columns=columns, formats={})
        return self._narrowed[key], image
