"""The reading thread's end of the queue, which knows the checkpoint behind all that it has sent."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Final

from cdc_engine.errors import SourceUnavailable
from cdc_engine.runtime.parcels import Parcel, ParcelQueue
from cdc_engine.runtime.state import Checkpoint

TICK_SECONDS: Final = 0.1


class Outlet:
    def __init__(
        self, queue: ParcelQueue, checkpoint: Checkpoint, stopping: threading.Event
    ) -> None:
        self.checkpoint = checkpoint
        self.mid_transaction = False
        self.while_waiting: Callable[[], None] = lambda: None
        self._queue = queue
        self._stopping = stopping
        self._number = 0
        self._work = 0

    def parcel(self, end: Checkpoint, items: list[Any] | None = None, size: int = 0) -> Parcel:
        parcel = Parcel(items or [], size, self.checkpoint, end)
        parcel.mid_transaction = self.mid_transaction
        return parcel

    def send(self, parcel: Parcel) -> None:
        """Wait for room in the queue. If that fails, the checkpoint has not moved."""
        self._number += 1
        parcel.number = self._number
        parcel.work = self._work + (parcel.end.tables is not parcel.start.tables)
        while not self._queue.put(parcel, TICK_SECONDS):
            self._tick()
        self._work = parcel.work + len(parcel.items)
        self.checkpoint = parcel.end
        self.mid_transaction = parcel.mid_transaction
        self._tick()

    def move(self, end: Checkpoint, on_stored: Callable[[], None] | None = None) -> None:
        parcel = self.parcel(end)
        parcel.on_stored = on_stored
        self.send(parcel)

    def store(self, end: Checkpoint, after_gap: bool = False) -> None:
        """Return once that checkpoint, and so all before it, is in the offset store."""
        stored = threading.Event()
        self.mid_transaction &= not after_gap
        parcel = self.parcel(end)
        parcel.on_stored, parcel.after_gap = stored.set, after_gap
        self.send(parcel)
        while not stored.wait(TICK_SECONDS):
            self._tick()

    def _tick(self) -> None:
        if self._stopping.is_set():
            raise SourceUnavailable("The engine is stopping.")
        self.while_waiting()
