"""Rows of the change table as events.

Ids are taken before the commit, so reading by id would miss a transaction that commits late. So
the table is read in rounds: each has the transactions that one snapshot sees and the one before it
did not. Within a round they come in the order of their last ids. That is right for every key, since
a transaction can write a row only after the one before it has committed.

A position is the snapshot that is `done`, and inside a round also its `goal` and the place `after`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from cdc_engine.commits import Json, Op
from cdc_engine.events import ChangeEvent, Row
from cdc_engine.sources.base import BATCH_BYTES, Batch, Item
from cdc_engine.sources.postgres.commit import Origin, PostgresCommit
from cdc_engine.sources.postgres.connection import Connection, literal
from cdc_engine.sources.postgres.rows import Layout, unescape
from cdc_engine.sources.postgres.transport import Copy
from cdc_engine.sources.postgres.values import record_fields

_NULL: Final = b"\\N"
_OPS: Final = {b"I": Op.CREATE, b"U": Op.UPDATE, b"D": Op.DELETE, b"T": Op.TRUNCATE}
_ROUND: Final = """
COPY (SELECT * FROM (
    SELECT max(id) OVER (PARTITION BY xid) AS last, id, xid,
           (extract(epoch FROM at) * 1000000)::bigint, relation, op, columns, old, new
      FROM cdc_engine.changes
     WHERE xid >= pg_snapshot_xmin({done}) AND xid < pg_snapshot_xmax({goal})
       AND pg_visible_in_snapshot(xid, {goal}) AND NOT pg_visible_in_snapshot(xid, {done})
) changes WHERE last >= {last} ORDER BY last, id) TO STDOUT
"""


@dataclass(frozen=True)
class RowShape:
    layout: Layout
    places: list[int]
    """Where each of the layout's columns stands in the row's text."""


class TriggerCommit(PostgresCommit):
    def __init__(self, origin: Origin, round: Json, last: int, xid: int, at_us: int) -> None:
        super().__init__(origin, 0, last, xid, at_us)
        self._round = round

    @property
    def id(self) -> str:
        return f"{self._round['token']}-{self.xid}"

    def position_after(self, ordinal: int) -> Json:
        return {**self._round, "after": [self.final_lsn, ordinal]}


class Round:
    def __init__(
        self,
        connection: Connection,
        origin: Origin,
        position: Json,
        shape_of: Callable[[int, bytes, int], RowShape | None],
    ) -> None:
        """`shape_of` takes a table, its columns and their count. None: it is not captured."""
        self.is_over = False
        self._origin = origin
        self._shape_of = shape_of
        self._after = list(position.get("after", [0, 0]))
        self._is_empty = "goal" not in position
        goal = position.get("goal") or connection.value("SELECT pg_current_snapshot()::text")
        self._round = {**position, "goal": goal}
        self._commit: TriggerCommit | None = None
        snapshots = {
            name: f"{literal(self._round[name])}::pg_snapshot" for name in ("done", "goal")
        }
        self._lines = iter(Copy(connection, _ROUND.format(**snapshots, last=int(self._after[0]))))

    def batch(self) -> Batch | None:
        items: list[Item] = []
        size = 0
        while size < BATCH_BYTES:
            lines = next(self._lines, None)
            if lines is None:
                self.is_over = True
                end = {name: self._round[name] for name in ("system", "token")}
                position = {**end, "done": self._round["goal"]}
                return None if self._is_empty else Batch(items, position, size)
            self._is_empty = False
            for line in lines:
                for event in self._events(line):
                    items.append(event)
                    size += event.size
        last = items[-1]
        assert last.commit
        return Batch(items, last.commit.position_after(last.ordinal), size, mid_transaction=True)

    def _events(self, line: bytes) -> list[ChangeEvent]:
        last, id, xid, at, relation, op, columns, old, new = line[:-1].split(b"\t")
        before, after = (None if t == _NULL else record_fields(unescape(t)) for t in (old, new))
        shape = self._shape_of(int(relation), columns, len(after or before or ()))
        if shape is None:
            return []
        commit, layout = self._commit, shape.layout
        if commit is None or commit.xid != int(xid):
            commit = TriggerCommit(self._origin, self._round, int(last), int(xid), int(at))
            self._commit = commit
        size = layout.row_bytes * (2 if before and after else 1) + len(line) * layout.text_weight
        event = ChangeEvent(_OPS[op], None, None, layout.table, commit, 2 * int(id), 0, size)
        if before:
            event.before, event.exact_before = _row(shape, before)
        if after:
            event.after, event.exact_after = _row(shape, after)
        events = [event]
        if before and after:
            key = [shape.places[layout.names.index(name)] for name in layout.key]
            if any(before[place] != after[place] for place in key):
                event.offset = int(id)  # Tells sinks that the two are one change.
                delete = event.replace(op=Op.DELETE, after=None, exact_after=None)
                delete.ordinal -= 1
                events = [delete, event.replace(op=Op.CREATE, before=None, exact_before=None)]
        return [each for each in events if [commit.final_lsn, each.ordinal] > self._after]


def _row(shape: RowShape, fields: list[bytes | None]) -> tuple[Row, dict[str, bytes] | None]:
    layout = shape.layout
    row: dict[str, Any] = dict.fromkeys(layout.names)
    texts: dict[str, bytes] = {}
    for index, place in enumerate(shape.places):
        if (text := fields[place]) is not None:
            row[layout.names[index]] = layout.load(index, text)
            if layout.kept[index]:
                texts[layout.names[index]] = text
    return row, texts if layout.keeps_text else None
