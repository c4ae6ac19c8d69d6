"""Snapshots, ahead of the stream or beside it, for every database.

Ahead: the stream waits while whole tables are read, and seams record what the rows include.

Beside: one chunk at a time is read and held until the stream has passed a mark taken after the
read. Streamed changes are applied to the held rows meanwhile. The source streams only what is
visible, so the read was no older than the stream; and when the chunk is released, it is no newer.
"""

from __future__ import annotations

import copy
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from cdc_engine.commits import Json, Op
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import SnapshotEvent
from cdc_engine.runtime.outlet import Outlet
from cdc_engine.runtime.plan import Plan
from cdc_engine.runtime.status import logger
from cdc_engine.sources.base import Chunk, Reader, Scan
from cdc_engine.tables import TableName
from cdc_engine.values import UNAVAILABLE


class Window:
    """A chunk that waits for the stream to pass its mark."""

    def __init__(self, table: TableName, chunk: Chunk, mark: Json) -> None:
        self.table = table
        self.chunk = chunk
        self.mark = mark
        self.reached = False
        self.outdated = False
        self.rows: list[ChangeEvent | None] = list(chunk.events)
        self._indexes: dict[str, int] = {}

    def apply(self, change: ChangeEvent) -> None:
        events = self.chunk.events
        if change.op is Op.TRUNCATE:
            self.rows = [None] * len(events)
            return
        self._indexes = self._indexes or {repr(row.key): i for i, row in enumerate(events)}
        if (index := self._indexes.get(repr(change.key))) is None:
            return
        after = change.after
        if after is None or any(value is UNAVAILABLE for value in after.values()):
            self.rows[index] = None
        elif [c.name for c in change.shape.columns] != [c.name for c in events[0].shape.columns]:
            self.outdated = True
        else:
            self.rows[index] = events[index].replace(
                after=copy.deepcopy(after), exact_after=change.exact_after, detail=change.detail
            )


class Snapshots:
    def __init__(self, reader: Reader, outlet: Outlet, plan: Plan) -> None:
        self._plan = plan
        self._reader = reader
        self._outlet = outlet
        self._scan: tuple[TableName, Generator[Chunk, None, None]] | None = None
        self.window: Window | None = None

    def read_ahead(self, tables: Sequence[TableName]) -> None:
        for table in tables:
            self._read_whole(table, table == tables[0], table == tables[-1])
        self._reader.end_scans()

    def observe(self, items: Sequence[Any]) -> None:
        if window := self.window:
            for item in items:
                if isinstance(item, ChangeEvent) and item.shape.name == window.table:
                    window.apply(item)

    def step_beside(self, due: TableName) -> None:
        """Between two transactions: release the held chunk if it is time, and read the next."""
        if window := self.window:
            if not window.reached:
                return
            self.window = None
            if window.outdated:
                self.close()
            else:
                self._send(window.table, window.chunk, window.rows)
        table = self._scan[0] if self._scan else due
        try:
            self._read_beside(table)
        except ConfigurationError as error:
            if self._outlet.checkpoint.tables[table].where is None:
                raise
            # Otherwise one mistyped request would stop the stream at every start.
            logger.error("The partial snapshot of %s is cancelled: %s", table, error)
            self.close()
            self._finish(table, [])

    def close(self) -> None:
        if self._scan:
            self._scan[1].close()
        self._scan = self.window = None

    @property
    def table(self) -> TableName | None:
        return self._scan[0] if self._scan else None

    def _read_beside(self, table: TableName) -> None:
        if not self._scan:
            if not self._reader.describe(table).key:  # With no key there is nothing to match by.
                self.read_ahead([table])
                return
            self._scan = table, self._reader.scan(self._begin(table, fresh=True))
        if chunk := next(self._scan[1], None):
            self.window = Window(table, chunk, self._reader.mark())
        else:
            self.close()
            self._end(table)

    def _read_whole(self, table: TableName, first_table: bool, last_table: bool) -> None:
        has_key, as_stored = (
            bool(self._reader.describe(table).key),
            self._plan.reads_as_stored(table),
        )
        state = self._outlet.checkpoint.tables[table]
        if not has_key or (as_stored and state.cursor is None):  # It cannot resume: start over.
            # Replays put right what the earlier attempt delivered, but only a key makes them safe.
            interrupted = has_key and (state.interrupted or state.snapshot == "running")
            changes = {"snapshot": "pending", "cursor": None, "seams": None}
            self._outlet.move(
                self._outlet.checkpoint.with_table(table, interrupted=interrupted, **changes)
            )
        scan = replace(self._begin(table, fresh=False), as_stored=as_stored)
        with closing(self._reader.scan(scan)) as chunks:
            for chunk, first, last in _with_ends(chunks):
                if chunk.events:
                    _mark_ends(chunk, first and scan.after is None, last, first_table, last_table)
                self._note_view(table, chunk.view)
                self._send(table, chunk, chunk.events)
        self._end(table)

    def _note_view(self, table: TableName, view: Json) -> None:
        state = self._outlet.checkpoint.tables[table]
        seams = state.seams or []
        if view != (seams[-1][1] if seams else None):
            seams = [*(seam for seam in seams if seam[0] != state.cursor), [state.cursor, view]]
            self._outlet.move(self._outlet.checkpoint.with_table(table, seams=seams))

    def _begin(self, table: TableName, fresh: bool) -> Scan:
        checkpoint = self._outlet.checkpoint
        state = checkpoint.tables[table]
        if state.snapshot == "pending":
            notice = SnapshotEvent(*table, "begin", state.where is not None)
            running = checkpoint.with_table(table, snapshot="running")
            self._outlet.send(self._outlet.parcel(running, [notice]))
        return Scan(table, state.cursor, state.where, fresh)

    def _end(self, table: TableName) -> None:
        partial = self._outlet.checkpoint.tables[table].where is not None
        self._finish(table, [SnapshotEvent(*table, "end", partial)])

    def _finish(self, table: TableName, notices: list[SnapshotEvent]) -> None:
        changes = {"snapshot": "done", "beside": False, "cursor": None, "where": None}
        done = self._outlet.checkpoint.with_table(table, **changes)
        self._outlet.send(self._outlet.parcel(done, notices))

    def _send(self, table: TableName, chunk: Chunk, rows: Sequence[ChangeEvent | None]) -> None:
        if not rows:
            return
        start, cursor_after = self._outlet.checkpoint, chunk.cursor_after
        indexes = [index for index, row in enumerate(rows) if row is not None]
        end = start.with_table(table, cursor=cursor_after(len(rows) - 1)) if cursor_after else start
        parcel = self._outlet.parcel(end, [rows[index] for index in indexes], chunk.size)
        if cursor_after:
            parcel.within = lambda n: start.with_table(table, cursor=cursor_after(indexes[n - 1]))
        parcel.inexact = None if start.tables[table].beside else chunk.inexact
        self._outlet.send(parcel)


def _with_ends(chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, bool, bool]]:
    """Each chunk, and whether it has the table's first row, and its last."""
    held, first = next(chunks, None), True
    while held:
        following = next(chunks, None)
        yield held, first, following is None or not following.events
        first = first and not held.events
        held = following


def _mark_ends(chunk: Chunk, first: bool, last: bool, first_table: bool, last_table: bool) -> None:
    """Debezium's values for `source.snapshot`. Of two that fit one row, the later wins."""
    head, tail = chunk.events[0], chunk.events[-1]
    candidates = [
        (first, head, "first_in_data_collection"),
        (last, tail, "last_in_data_collection"),
        (first and first_table, head, "first"),
        (last and last_table, tail, "last"),
    ]
    head.commit.snapshot_marks = {row.ordinal: mark for fits, row, mark in candidates if fits}
