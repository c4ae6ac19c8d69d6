"""Turns the source's batches into parcels, noting schema changes and what a snapshot already held.

A snapshot that resumed, or a source with no exact starting point, reads rows that are newer than
the stream's position. Its seams tell which streamed changes those rows include.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from cdc_engine.commits import Op
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import SchemaChange
from cdc_engine.runtime.outlet import Outlet
from cdc_engine.runtime.plan import Plan
from cdc_engine.runtime.state import Checkpoint
from cdc_engine.sources.base import Batch, Reader
from cdc_engine.tables import Table, TableName


def split(batch: Batch, position_before: Any) -> tuple[Batch, Batch | None]:
    """Cut a batch before its unfinished transaction.

    In a backlog nearly every batch ends inside a transaction, and what may only happen between
    two would never get its turn. `position_before` is given if the batch starts a new one.
    """
    items: list[Any] = batch.items
    if not batch.mid_transaction or not items:
        return batch, None
    last, cut = items[-1].commit, len(items)
    if items[0].commit is last:
        return (batch, None) if position_before is None else (Batch([], position_before, 0), batch)
    while items[cut - 1].commit is last:
        cut -= 1
    position = items[cut - 1].commit.position_after(items[cut - 1].ordinal)
    size = batch.size * cut // len(items)
    tail = Batch(items[cut:], batch.position, batch.size - size, mid_transaction=True)
    return Batch(items[:cut], position, size), tail


def columns_of(table: Table) -> list[list[str]]:
    return [[column.name, column.type] for column in table.columns]


class Stream:
    def __init__(self, reader: Reader, outlet: Outlet, plan: Plan) -> None:
        self._reader = reader
        self._outlet = outlet
        self._plan = plan
        self._watch_schema = plan.has("schema")
        self._shapes: dict[TableName, Table] = {}
        self.has_seams = False

    def forward(self, batch: Batch) -> None:
        start = self._outlet.checkpoint
        items: list[Any] = batch.items
        # Table states, each in force once that many items are done.
        states = [(0, start)]
        if items and (
            self._watch_schema or self.has_seams or SchemaChange in set(map(type, items))
        ):
            items = self._inspect(items, states)

        def within(count: int) -> Checkpoint:
            state = next(state for since, state in reversed(states) if since <= count)
            for index in reversed(range(count)):
                if commit := items[index].commit:
                    return replace(state, position=commit.position_after(items[index].ordinal))
            return state

        last = states[-1][1]
        end = Checkpoint(batch.position, last.tables, last.selection, last.retired)
        parcel = self._outlet.parcel(end, items, batch.size)
        parcel.within = within
        parcel.mid_transaction = batch.mid_transaction
        self._outlet.send(parcel)

    def _inspect(self, given: list[Any], states: list[tuple[int, Checkpoint]]) -> list[Any]:
        items: list[Any] = []
        undecided: dict[tuple[TableName, int], list[ChangeEvent]] = defaultdict(list)
        state = states[0][1]
        for item in given:
            if isinstance(item, ChangeEvent) and (name := item.shape.name) in state.tables:
                if self._watch_schema and self._shapes.get(name) is not item.shape:
                    self._shapes[name] = item.shape
                    old, new = state.tables[name].columns, columns_of(item.shape)
                    if old != new:
                        items += [SchemaChange(*name, dict(old), dict(new))] if old else []
                        state = state.with_table(name, columns=new)
                        states.append((len(items), state))
                seams = state.tables[name].seams or ()
                # Later views include all that earlier ones do, so the first that holds decides.
                seam = next((i for i, s in enumerate(seams) if _holds(s[1], item)), None)
                if seam is not None:
                    item.must_replay = state.tables[name].interrupted
                    if seams[seam][0] is None:
                        item.in_snapshot = True
                    elif item.op is Op.TRUNCATE:
                        # Only some rows were read after it. The stream rebuilds them all.
                        state = state.with_table(name, seams=None)
                        states.append((len(items) + 1, state))
                    else:
                        undecided[name, seam].append(item)
            elif isinstance(item, SchemaChange) and item.reload:
                name = TableName(item.namespace, item.table)
                if name in state.tables and self._plan.snapshots(name):
                    state = state.with_table(
                        name, snapshot="pending", beside=True, cursor=None, where=None, seams=None
                    )
                    states.append((len(items) + 1, state))
            items.append(item)
        for (name, seam), events in undecided.items():
            cursor = states[0][1].tables[name].seams[seam][0]
            for event, held in zip(events, self._reader.beyond(events, cursor), strict=True):
                event.in_snapshot = held
        return items


def _holds(view: Any, event: ChangeEvent) -> bool:
    return view is not None and event.commit.visible_in(view)
