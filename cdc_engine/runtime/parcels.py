"""What crosses from the reading thread to the dispatching one, and the queue that bounds it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

from cdc_engine.runtime.state import Checkpoint

QUEUE_BYTES: Final = 6 << 20
_PARCEL_BYTES: Final = 2048


class Parcel:
    """Items, and the checkpoint behind any prefix of them."""

    def __init__(self, items: list[Any], size: int, start: Checkpoint, end: Checkpoint) -> None:
        self.items = items
        self.size = size + _PARCEL_BYTES
        self.start = start
        self.end = end
        self.within: Callable[[int], Checkpoint] = lambda count: start
        self.number = 0
        self.work = 0  # How many items and changes of table state came before it.
        self.done = 0  # How many of its items have been dispatched.
        self.mid_transaction = False
        self.after_gap = False
        self.inexact: str | None = None
        self.on_stored: Callable[[], None] | None = None

    def checkpoint_at(self, count: int) -> Checkpoint:
        if count == len(self.items):
            return self.end
        return self.within(count) if count else self.start


class Place:
    """The point behind the first `count` items of a parcel."""

    def __init__(self, parcel: Parcel, count: int) -> None:
        self.parcel = parcel
        self.count = count
        self.order = (parcel.number, count)

    def checkpoint(self, clean: bool = False) -> Checkpoint:
        checkpoint = self.parcel.checkpoint_at(self.count)
        if clean and any(table.unfinished for table in checkpoint.tables.values()):
            return replace(checkpoint, clean=True)
        return checkpoint


def earlier(place: Place, other: Place | None) -> Place:
    return other if other is not None and other.order < place.order else place


class ParcelQueue:
    """Bounded in bytes. A parcel of any size fits into an empty queue."""

    def __init__(self) -> None:
        self._parcels: deque[Parcel] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        self._woken = False

    def put(self, parcel: Parcel, timeout: float) -> bool:
        with self._changed:
            if self._bytes >= QUEUE_BYTES:
                self._changed.wait(timeout)
                if self._bytes >= QUEUE_BYTES:
                    return False
            self._parcels.append(parcel)
            self._bytes += parcel.size
            self._changed.notify_all()
            return True

    def get(self, timeout: float) -> Parcel | None:
        with self._changed:
            if not self._parcels and not self._woken:
                self._changed.wait(timeout)
            self._woken = False
            if not self._parcels:
                return None
            parcel = self._parcels.popleft()
            self._bytes -= parcel.size
            self._changed.notify_all()
            return parcel

    def wake(self) -> None:
        """Make the current or next `get` return at once."""
        with self._changed:
            self._woken = True
            self._changed.notify_all()
