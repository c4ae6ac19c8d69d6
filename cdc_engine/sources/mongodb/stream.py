"""Reads one change stream in batches, while the next reply is already on its way."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, wait
from time import monotonic
from typing import Any, Final, NamedTuple

from cdc_engine.errors import CDCError
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Selection
from cdc_engine.sources.base import BATCH_BYTES, Batch, Item
from cdc_engine.sources.mongodb import rows
from cdc_engine.sources.mongodb.decoder import Decoder
from cdc_engine.sources.mongodb.deployment import Deployment
from cdc_engine.sources.mongodb.lookups import Lookups
from cdc_engine.sources.mongodb.transport import (
    TOO_LARGE,
    Link,
    code_of,
    documents_of,
    fitting,
    in_background,
)
from cdc_engine.sources.mongodb.watch import Cursor, Watch, time_behind

_CURSOR_NOT_FOUND: Final = 43
_FIRST_COUNT: Final = 100
_REPLY_BYTES: Final = 8 * BATCH_BYTES
# A change ends the wait at once. Its length is how late the position learns of other writes.
_IDLE_WAIT_MS: Final = 200
_HURRIED_WAIT_MS: Final = 5


class _Page(NamedTuple):
    changes: list[bytes]
    time: int


class Stream:
    def __init__(
        self,
        link: Link,
        deployment: Deployment,
        decoder: Decoder,
        lookups: Lookups,
        images: dict[str, str],
    ) -> None:
        self._link = link
        self._deployment = deployment
        self._decoder = decoder
        self._lookups = lookups
        self._images = images
        self._cursor: Cursor | None = None
        self._changes: deque[bytes] = deque()
        self._items: list[Item] = []
        self._count = _FIRST_COUNT
        self._ended = False
        self._splitting = False
        self._hurry_until = 0.0
        self._returned = decoder.position
        self._followed: tuple[Watch, Selection] | None = None

    @property
    def time(self) -> int:
        """`read` has returned every change before this time."""
        return int(self._returned["time"])

    @property
    def last_change(self) -> int:
        return self._decoder.seen

    def hurry(self) -> None:
        """Someone waits for the position, as a snapshot beside the stream does for every chunk."""
        self._hurry_until = monotonic() + 1

    def follow(self, watch: Watch, selection: Selection) -> None:
        if self._followed != (watch, selection):
            self._followed = (watch, selection)
            self._open()

    def _open(self) -> None:
        """Open a cursor at the decoder's position, in place of the one before."""
        assert self._followed is not None
        watch, selection = self._followed
        if self._cursor is not None:
            in_background(self._cursor.close)
        self._changes.clear()
        self._decoder.restart(selection, watch.scope)
        self._start = self._passed = self._decoder.time
        self._committed = self._deployment.committed_time()
        self._answered = self._ended = False
        stages = watch.stages()
        if self._splitting:
            stages.append({"$changeStreamSplitLargeEvent": {}})
        self._cursor = self._link.call(
            lambda: Cursor(self._link, watch.scope, self._start, stages, **self._images)
        )
        self._ask(wait_ms=1)

    def read(self, timeout: float) -> Batch | None:
        deadline = monotonic() + timeout
        while True:
            if not self._items:
                self._decode()
            if self._items or self._decoder.position != self._returned:
                return self._batch()
            if self._changes:
                continue
            if self._ended:
                self._open()
            if not wait([self._next], max(0, deadline - monotonic())).done:
                return None
            self._receive()

    def close(self) -> None:
        if self._cursor is not None:
            self._cursor.close()

    def _ask(self, wait_ms: int) -> None:
        cursor, count = self._cursor, self._count
        assert cursor is not None

        def next_page() -> _Page:
            reply = cursor.more(count, wait_ms)
            return _Page(documents_of(reply), time_behind(reply))

        self._next: Future[Any] = in_background(next_page)

    def _receive(self) -> None:
        assert self._cursor is not None
        try:
            page: _Page = self._link.result(self._next)
        except CDCError as error:
            code = code_of(error)
            # Splitting slows the server by a tenth, so it starts with the first change to need it.
            if code == TOO_LARGE and self._deployment.splits_events and not self._splitting:
                self._splitting = True
            # The server drops a cursor that waits ten minutes for a slow handler or a snapshot.
            elif code != _CURSOR_NOT_FOUND or not self._answered:
                raise
            self._ended = True
            return
        self._answered = True
        self._changes.extend(page.changes)
        self._passed = page.time
        if not self._cursor.alive:  # It was invalidated.
            self._ended = True
            return
        if page.changes:
            self._count = fitting(_REPLY_BYTES, page.changes, most=10_000)
        elif self._has_finished(page.time):
            self._passed += 1
        # An empty reply is what tells that a transaction has ended, so ask for one soon.
        idle_ms = _HURRIED_WAIT_MS if monotonic() < self._hurry_until else _IDLE_WAIT_MS
        self._ask(wait_ms=1 if page.changes else idle_ms)

    def _has_finished(self, time: int) -> bool:
        """Whether an empty reply whose token has that time rules out more changes at that time.

        A shard may still owe some. And until the server has read an entry, it repeats the start
        time, whose entry may be yet to come.
        """
        was_read = time > self._start or time <= self._committed or time == self._decoder.seen
        return was_read and not self._deployment.sharded

    def _decode(self) -> None:
        changes, decode, size = self._changes, self._decoder.decode, 0
        while changes and size < BATCH_BYTES:
            change = changes.popleft()
            size += rows.size_of(change)
            decode(change, self._items)
        if not changes:
            self._decoder.pass_time(self._passed)

    def _batch(self) -> Batch:
        waiting = self._items
        count, items = self._lookups.complete(waiting, self._decoder.seen)
        self._items = waiting[count:]
        if self._items:
            last = waiting[count - 1]
            assert last.commit is not None
            self._returned = last.commit.position_after(last.ordinal)
            unfinished = self._items[0].commit is last.commit
        else:
            self._returned = self._decoder.position
            unfinished = self._decoder.mid_transaction
        size = sum([item.size for item in items if isinstance(item, ChangeEvent)])
        return Batch(items, self._returned, size, unfinished)
