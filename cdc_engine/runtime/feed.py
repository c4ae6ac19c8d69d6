"""The reading thread: connects, sets up, orders snapshots and stream, and reconnects.

It is the only user of the source's reader, and no handler can block it. After a lost connection it
goes on behind the last parcel that it sent, so nothing repeats.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, Final

from cdc_engine.commits import Json
from cdc_engine.errors import CDCError, PositionLost, SourceUnavailable
from cdc_engine.runtime import tracking
from cdc_engine.runtime.outlet import TICK_SECONDS, Outlet
from cdc_engine.runtime.plan import Plan
from cdc_engine.runtime.requests import Request
from cdc_engine.runtime.snapshot import Snapshots
from cdc_engine.runtime.state import Checkpoint
from cdc_engine.runtime.status import Health, backoff, logger
from cdc_engine.runtime.stream import Stream, split
from cdc_engine.sources.base import Batch, Capture, Context, Reader
from cdc_engine.tables import TableName

_REFRESH_SECONDS: Final = 5.0
_LAG_SECONDS: Final = 2.0
_BUSY_SECONDS: Final = 0.005
_LONGEST_BACKOFF: Final = 5.0


@dataclass
class Feed:
    plan: Plan
    context: Context
    outlet: Outlet
    health: Health
    requests: list[Request]
    """Unmet ones. Other threads add to it."""
    stored: Callable[[], Checkpoint | None]
    resolved: bool = False
    after_gap: bool = False
    lag_bytes: int | None = None

    def run(self) -> None:
        attempt = 0
        while not self.context.stopping.is_set():
            try:
                with closing(self.plan.settings.source.connect(self.context)) as reader:
                    Connection(self, reader).run()
            except SourceUnavailable as error:
                if self.context.stopping.is_set():
                    return
                attempt = attempt + 1 if "source" in self.health.troubles else 1
                self.health.trouble("source", error)
                self.health.enter("reconnecting")
                self.context.stopping.wait(backoff(attempt, _LONGEST_BACKOFF))
            except PositionLost as error:
                if self.plan.settings.snapshot != "when_needed" or self.after_gap:
                    raise
                logger.warning("%s: %s Starting over.", self.context.name, error.cause)
                self.after_gap = True
                self.outlet.checkpoint = replace(self.outlet.checkpoint, position=None, tables={})


@dataclass
class Wait:
    """Something to do between two transactions, once the stream has passed a mark."""

    mark: Json
    request: Request | None
    reached: bool = False


class Connection:
    """One connected attempt."""

    def __init__(self, feed: Feed, reader: Reader) -> None:
        self._feed = feed
        self._plan = feed.plan
        self._outlet = feed.outlet
        self._reader = reader
        self._stream = Stream(reader, feed.outlet, feed.plan)
        self._snapshots = Snapshots(reader, feed.outlet, feed.plan)
        self._capture = Capture(feed.plan.selection, (), frozenset())
        self._waits: list[Wait] = []
        self._taken: set[Request] = set()
        self._unfinished: tuple[object, list[TableName]] = (None, [])
        self._is_open = False
        self._confirmed: Json = None
        self._last_commit: Any = None
        self._refresh_at = monotonic() + _REFRESH_SECONDS
        self._lag_at = 0.0

    def run(self) -> None:
        try:
            self._open()
            self._outlet.while_waiting = self._tend
            self._feed.health.ready.set()
            tables = self._outlet.checkpoint.tables
            if ahead := [name for name in self._unfinished_tables() if not tables[name].beside]:
                self._feed.health.recovered("source")
                self._feed.health.enter("snapshotting")
                self._snapshots.read_ahead(ahead)
            self._await_seams()
            while not self._feed.context.stopping.is_set():
                self._step()
        finally:
            self._outlet.while_waiting = lambda: None
            with suppress(CDCError):
                self._snapshots.close()
            if self._is_open:
                with suppress(CDCError):
                    self._confirm()

    def _open(self) -> None:
        feed, plan, reader, outlet = self._feed, self._plan, self._reader, self._outlet
        listing = reader.list_tables()
        if not feed.resolved:
            plan.resolve(listing)
            feed.resolved = True
        checkpoint = outlet.checkpoint
        reselected = checkpoint.selection != plan.digest
        if reselected:
            checkpoint = tracking.with_selection(checkpoint, plan)
        self._capture = capture = plan.capture(listing, checkpoint.tables)
        plan.check(reader, capture)
        if checkpoint.position is None:
            if feed.stored() is None and not feed.after_gap and plan.settings.start_at is None:
                reader.check_unclaimed()
            outlet.store(checkpoint, feed.after_gap)
            start_at = None if feed.after_gap else plan.settings.start_at
            ahead = start_at is None and not feed.after_gap
            first = capture if ahead else replace(capture, snapshots=frozenset())
            position = reader.create(first, start_at)
            reader.open(capture, position)
            tables = tracking.first_tables(plan, capture, reader, feed.after_gap).tables
            outlet.store(replace(checkpoint, position=position, tables=tables))
            feed.health.gaps += feed.after_gap
            feed.after_gap = False
        else:
            reader.open(capture, checkpoint.position)
            if reselected:  # Stored first, so that no one takes a removed table for a gap.
                outlet.store(checkpoint)
            tracking.track(plan, capture, reader, outlet)
        self._is_open = True

    def _step(self) -> None:
        window, reader = self._snapshots.window, self._reader
        for wait in self._waits:
            wait.reached = wait.reached or reader.reached(wait.mark)
        if window:
            window.reached = window.reached or reader.reached(window.mark)
        busy = self._waits or self._unfinished_tables()
        batch = reader.read(
            0 if window and window.reached else _BUSY_SECONDS if busy else TICK_SECONDS
        )
        self._feed.health.recovered("source")
        self._feed.health.enter("streaming")
        tail = None
        if batch:
            batch, tail = split(batch, self._position_before(batch))
            self._forward(batch)
        else:
            self._tend()
        if not self._outlet.mid_transaction:
            self._between_transactions()
        if tail:
            self._forward(tail)

    def _position_before(self, batch: Batch) -> Json:
        """Known if the open transaction turns out to have ended with the last batch."""
        commit = batch.items[0].commit if batch.items else None
        last = self._last_commit
        ended = self._outlet.mid_transaction and commit and last and commit is not last
        return self._outlet.checkpoint.position if ended else None

    def _forward(self, batch: Batch) -> None:
        if batch.items:
            self._last_commit = batch.items[-1].commit
        self._snapshots.observe(batch.items)
        self._stream.forward(batch)
        scanned = self._snapshots.table
        if scanned and self._outlet.checkpoint.tables[scanned].snapshot != "running":
            self._snapshots.close()

    def _between_transactions(self) -> None:
        if monotonic() > self._refresh_at:
            with suppress(SourceUnavailable):  # A lost connection shows in the stream too.
                self._refresh()
        self._finish_waits()
        self._taken.intersection_update(requests := list(self._feed.requests))
        for request in requests:
            if request not in self._taken:
                self._take(request)
        if unfinished := self._unfinished_tables():
            seams = self._outlet.checkpoint.tables[unfinished[0]].seams
            self._snapshots.step_beside(unfinished[0])
            if self._outlet.checkpoint.tables[unfinished[0]].seams is not seams:
                self._await_seams()

    def _refresh(self) -> None:
        self._refresh_at = monotonic() + _REFRESH_SECONDS
        capture = self._plan.capture(self._reader.list_tables(), self._outlet.checkpoint.tables)
        if added := [name for name in capture.tables if name not in self._capture.tables]:
            snapshots = capture.snapshots.intersection(added)
            self._plan.check(self._reader, Capture(capture.selection, added, snapshots))
        scanned = self._snapshots.table
        tracking.track(self._plan, capture, self._reader, self._outlet)
        self._capture, self._unfinished = capture, (None, [])
        tables = self._outlet.checkpoint.tables
        if scanned and (scanned not in capture.tables or tables[scanned].snapshot != "running"):
            self._snapshots.close()

    def _take(self, request: Request) -> None:
        if not set(request.tables).isdisjoint(self._unfinished_tables()):
            return
        self._refresh()
        if not request.tables:
            self._waits.append(Wait(self._reader.mark(), request))
        else:
            checkpoint = self._outlet.checkpoint
            for name in set(request.tables).intersection(self._capture.tables):
                checkpoint = checkpoint.with_table(
                    name, snapshot="pending", beside=True, where=request.where
                )
            self._outlet.move(checkpoint, request.met.set)
        self._taken.add(request)

    def _finish_waits(self) -> None:
        for wait in [wait for wait in self._waits if wait.reached]:
            checkpoint = self._outlet.checkpoint
            if wait.request is None:
                tables = {
                    name: replace(table, seams=None, interrupted=False)
                    for name, table in checkpoint.tables.items()
                }
                self._outlet.move(replace(checkpoint, tables=tables))
                self._stream.has_seams = False
            elif self._unfinished_tables() or self._snapshots_are_requested():
                continue
            else:
                self._outlet.move(checkpoint, wait.request.met.set)
            self._waits.remove(wait)

    def _snapshots_are_requested(self) -> bool:
        return any(r.tables and r not in self._taken for r in list(self._feed.requests))

    def _await_seams(self) -> None:
        """Seams are kept until the stream has passed every view in them."""
        if any(table.seams for table in self._outlet.checkpoint.tables.values()):
            self._stream.has_seams = True
            self._waits = [wait for wait in self._waits if wait.request]
            self._waits.append(Wait(self._reader.mark(), None))

    def _unfinished_tables(self) -> list[TableName]:
        tables = self._outlet.checkpoint.tables
        if self._unfinished[0] is not tables:
            self._unfinished = tables, [n for n in self._capture.tables if tables[n].unfinished]
        return self._unfinished[1]

    def _tend(self) -> None:
        self._confirm()
        self._reader.keep_alive()
        if monotonic() > self._lag_at and self._confirmed:
            self._lag_at = monotonic() + _LAG_SECONDS
            self._feed.lag_bytes = self._reader.lag_bytes(self._confirmed)

    def _confirm(self) -> None:
        stored = self._feed.stored()
        if stored and stored.position is not None and stored.position is not self._confirmed:
            self._reader.confirm(stored.position)
            self._confirmed = stored.position
