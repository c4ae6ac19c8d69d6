"""Makes batches of the log's groups: once they are visible, in order, and from the right row on."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

from cdc_engine.commits import Op
from cdc_engine.errors import CDCError, PositionLost, SourceUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import SchemaChange
from cdc_engine.sources.base import BATCH_BYTES, VALUE_BYTES, Batch, Capture
from cdc_engine.sources.mysql import decoder, starts
from cdc_engine.sources.mysql.binlog import FIRST_EVENT
from cdc_engine.sources.mysql.catalog import Catalog
from cdc_engine.sources.mysql.decoder import Group
from cdc_engine.sources.mysql.positions import LogCommit, Place, Point, Position
from cdc_engine.sources.mysql.refetch import refetch
from cdc_engine.sources.mysql.rows import ROW_BITS
from cdc_engine.sources.mysql.server import Server
from cdc_engine.sources.mysql.shapes import Shapes
from cdc_engine.sources.mysql.spool import PAGE_BYTES, Entry, Spool
from cdc_engine.sources.mysql.tracker import Tracker

# An ordinal is the number of its run in the transaction, above this many bits for its own.
_RUN_BITS: Final = 32
_GROUP_BYTES: Final = 500
_MOST_HELD_BYTES: Final = 32 * BATCH_BYTES
_LONGEST_RECEIVE_SECONDS: Final = 0.1
_VISIBILITY_PAUSE_SECONDS: Final = 0.001

Step = tuple[list[Any], int]
"""Items, and the bytes of work that they took."""


class Stream:
    def __init__(
        self, server: Server, catalog: Catalog, shapes: Shapes, capture: Capture, start: Position
    ) -> None:
        self._server = server
        self._catalog = catalog
        self._shapes = shapes
        self._incomplete: list[ChangeEvent] = []
        self._tracker = Tracker(server, catalog, shapes, capture, start.schema)
        self._done = start.done
        request = starts.verified(server, start.point)
        self._by_gtids = not isinstance(request, Place)
        self._point = start.point._replace(exact=not self._by_gtids)
        # Asked by GTIDs, the server leaves out what was read before. All of that lies before here.
        self._first_head = server.head()
        self._purged = (
            server.gtid_set("gtid_purged") if server.has_gtids and not server.mariadb else None
        )
        self._dump = server.follow(request, self._tracker.captures)
        self._received: list[Group] = []
        self._received_bytes = 0
        self._held_since = 0.0
        self._visible: deque[Group] = deque()
        self._steps: Iterator[Step] | None = None
        self._commit: LogCommit | None = None
        self._prepared: dict[bytes, Spool | None] = {}
        self._receive_failure: CDCError | None = None
        self._failure: CDCError | None = None
        self._announced = self._tracked = start.point
        self._mid_transaction = False

    def close(self) -> None:
        self._dump.close()

    def track(self, capture: Capture) -> None:
        changed = capture.selection != self._tracker.capture.selection
        self._tracker.capture = capture
        self._dump.decoder.want(self._tracker.captures)
        if changed:  # They were held with the rows of other tables.
            self._prepared.clear()
        # After a reset, MariaDB goes on sending heartbeats from the file that it has deleted.
        point, still = self._point, self._point == self._tracked
        self._tracked = point
        head = self._server.head() if point.exact else point.place
        if head < point.place or (head > point.place and still and self._dump.idle):
            starts.verified(self._server, point)

    def has_passed(self, mark: Point) -> bool:
        point = self._point
        if point.exact and point.server == mark.server:
            return point.place >= mark.place
        if mark.gtids is None or point.gtids is None:
            return point.exact
        return point.gtids.covers(mark.gtids)

    def read(self, timeout: float) -> Batch | None:
        deadline = time.monotonic() + timeout
        while True:
            if self._failure:
                raise self._failure
            if not self._steps and not self._visible:
                self._receive(deadline)
            if (self._steps or self._visible) and (batch := self._batch()):
                return batch
            if time.monotonic() >= deadline:
                return None

    def _receive(self, deadline: float) -> None:
        """Takes in what has arrived, so that one test of visibility covers many transactions."""
        received, now = self._received, time.monotonic()
        wait = max(deadline - now, 0)
        limit = min(self._received_bytes + BATCH_BYTES, _MOST_HELD_BYTES)
        if received:
            wait = min(wait, max(_VISIBILITY_PAUSE_SECONDS, (now - self._held_since) / 4))
            if self._receive_failure or self._received_bytes >= limit:
                self._server.context.stopping.wait(wait)
        elif self._receive_failure:
            raise self._receive_failure
        else:
            self._held_since = 0.0
        try:
            while not self._receive_failure and self._received_bytes < limit:
                if group := self._dump.poll(wait):
                    received.append(group)
                    self._received_bytes += _weight(group)
                elif self._dump.idle or time.monotonic() > now + _LONGEST_RECEIVE_SECONDS:
                    break
                wait = 0
        except SourceUnavailable:
            raise
        except CDCError as error:  # What came before the fault is still delivered.
            self._receive_failure = error
        count = self._server.count_visible(received)
        self._visible.extend(received[:count])
        del received[:count]
        self._received_bytes = sum(map(_weight, received))
        if count or not self._held_since:
            self._held_since = time.monotonic()

    def _batch(self) -> Batch | None:
        items: list[Any] = []
        size = 0
        try:
            while self._steps or (self._visible and size < BATCH_BYTES):
                self._steps = self._steps or self._steps_of(self._visible.popleft())
                if size >= BATCH_BYTES:
                    break
                if step := next(self._steps, None):
                    items += step[0]
                    size += step[1]
                else:
                    self._steps = self._commit = None
        except CDCError as error:
            self._failure = error
        if self._incomplete:
            size += self._complete()
        if self._steps:
            if not items:
                return None
            last = items[-1]
            self._mid_transaction = last.commit is self._commit or bool(self._done)
            position = last.commit.position_after(last.ordinal)
            return Batch(items, position, size, self._mid_transaction)
        if not items and not self._mid_transaction and self._point == self._announced:
            return None
        self._announced, self._mid_transaction = self._point, bool(self._done)
        return Batch(items, self._position().to_json(), size if items else 0, bool(self._done))

    def _complete(self) -> int:
        """Returns the bytes that were added."""
        events, self._incomplete = self._incomplete, []
        size = sum(event.size for event in events)
        try:
            refetch(events, self._server.control, self._catalog, self._shapes)
        except CDCError as error:
            self._failure = error  # No later batch may pass over this one.
            raise
        return sum(event.size for event in events) - size

    def _position(self) -> Position:
        return Position(self._point, self._tracker.schema, self._done)

    def _steps_of(self, group: Group) -> Iterator[Step]:
        entries = self._committed_entries(group)
        if entries is not None or (self._done and group.outcome != decoder.GAP):
            commit = self._commit = LogCommit(self._server.origin, group, self._position())
            done = self._done.get(commit.id, -1) if self._done else -1
            ordinal = 0
            for entry in entries or ():
                ordinal = max(ordinal, entry.run << _RUN_BITS)
                items: list[Any]
                if entry.table_map:
                    layout = self._tracker.layout(entry, group)
                    items = layout.read(entry.kind, entry.body, commit, ordinal, entry.offset)
                    size = layout.size_read
                    self._incomplete += layout.incomplete
                else:
                    items = list(self._statement_items(entry, group, commit, ordinal))
                    size = len(entry.body) + 10 * VALUE_BYTES * len(items)
                yield items[done + 1 - ordinal :] if done >= ordinal else items, size
                ordinal += len(items)
            if done >= 0:
                self._done = {name: last for name, last in self._done.items() if name != commit.id}
        self._advance(group)

    def _statement_items(
        self, entry: Entry, group: Group, commit: LogCommit, first: int
    ) -> Iterator[ChangeEvent | SchemaChange]:
        for ordinal, told in enumerate(self._tracker.follow(entry, group), first):
            if isinstance(told, SchemaChange):
                yield replace(told, commit=commit, ordinal=ordinal)
            else:
                offset = entry.offset << ROW_BITS
                yield ChangeEvent(
                    Op.TRUNCATE, None, None, told, commit, ordinal, offset, VALUE_BYTES
                )

    def _advance(self, group: Group) -> None:
        point = self._point
        moved = starts.advanced(point._replace(server=self._server.identity), group, self._purged)
        if not point.exact and moved.place < self._first_head:
            moved = point._replace(gtids=moved.gtids)
        elif point.exact and moved.place < point.place:
            if moved.stamp != point.stamp:
                raise PositionLost(f"The binary log was reset while it was read at {point.place}.")
            return
        if self._done and moved.exact and moved.place >= self._first_head:
            raise PositionLost(
                f"The transaction {min(self._done)} was delivered in part, and the server no "
                "longer has it. A failover or a crash lost it."
            )
        self._point = moved

    def _committed_entries(self, group: Group) -> Spool | None:
        """An XA transaction's rows are logged when it is prepared, and count when it commits."""
        if group.outcome == decoder.PREPARED:
            self._prepared[group.xid] = group.entries
        elif group.outcome == decoder.XA_ROLLED_BACK:
            self._prepared.pop(group.xid, None)
        elif group.outcome == decoder.XA_COMMITTED:
            if group.xid not in self._prepared:
                self._find_prepared(group)
            return self._prepared.pop(group.xid)
        else:
            return group.entries
        return None

    def _find_prepared(self, commit: Group) -> None:
        """Searches backwards for one that was prepared before this reader's start."""
        here = Place.of(commit.file, commit.start)
        settled: set[bytes] = set()
        for end in reversed([end for end in self._server.files() if end.number <= here.number]):
            found: dict[bytes, Spool | None] = {}
            start, earlier = end._replace(pos=FIRST_EVENT), set()
            for group in self._server.history(start, min(end, here), self._tracker.captures):
                if group.outcome == decoder.PREPARED:
                    found[group.xid] = group.entries
                elif group.xid in found:
                    del found[group.xid]
                elif group.xid:
                    earlier.add(group.xid)
            self._prepared = {x: e for x, e in found.items() if x not in settled} | self._prepared
            settled |= earlier
            if commit.xid in self._prepared:
                return
        raise PositionLost(
            f"The XA transaction that commits at {here} was prepared in a binary log that has "
            "been purged."
        )


def _weight(group: Group) -> int:
    return _GROUP_BYTES + (min(group.entries.size, PAGE_BYTES) if group.entries else 0)
