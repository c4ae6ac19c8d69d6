"""One term as the owner of a name: its three threads, and the order in which they end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from cdc_engine.errors import AlreadyRunning, OffsetStoreError
from cdc_engine.offsets.sql import SqlStore
from cdc_engine.runtime import state
from cdc_engine.runtime.dispatch import Dispatcher
from cdc_engine.runtime.feed import Feed
from cdc_engine.runtime.keeper import Keeper
from cdc_engine.runtime.lease import Lease, LeaseLost, PrivateStore
from cdc_engine.runtime.outlet import Outlet
from cdc_engine.runtime.parcels import Parcel, ParcelQueue
from cdc_engine.runtime.planner import Planner
from cdc_engine.runtime.state import Checkpoint
from cdc_engine.runtime.surroundings import Surroundings

_READER_PATIENCE: Final = 5.0


class Term:
    def __init__(self, around: Surroundings, lease: Lease, stored: Checkpoint | None) -> None:
        # Rewriting the state is the fence. A private store has none, and another writer maybe.
        rewrite = stored and (stored.clean or not isinstance(around.store, PrivateStore))
        stored = stored and _reopened(stored)
        if rewrite:
            lease.save(state.encode(stored, around.plan.settings.source.kind))
        start = stored or Checkpoint()
        self._around = around
        self._lease = lease
        self._queue = ParcelQueue()
        self._stop_reading = threading.Event()
        self._closing = threading.Lock()
        self._closed = False
        self._error: BaseException | None = None
        self.planner = Planner(around.plan, Parcel([], 0, start, start))
        self.keeper = Keeper(around, lease, self.planner, stored)
        self.dispatcher = Dispatcher(around, self.planner, self._queue, self.keeper)
        self.keeper.frontier = self.dispatcher.frontier
        self.feed = Feed(
            around.plan,
            around.context(self._stop_reading),
            Outlet(self._queue, start, self._stop_reading),
            around.health,
            around.requests,
            lambda: self.keeper.stored,
        )
        self._reading = _thread("cdc-reader", self.feed.run, self._feed_failed)

    def run(self) -> None:
        """Dispatch on the calling thread until halted, or until something fails."""
        clean = False
        try:
            self.keeper.fetch_mail()
            _thread("cdc-keeper", self.keeper.run, self._keeper_failed).start()
            self._reading.start()
            clean = self.dispatcher.run()
        except BaseException as error:
            self._error = self._error or error
        self.close(clean)
        if isinstance(self._around.store, SqlStore):
            self._around.store.abandon()
        if self._error:
            raise self._error

    def close(self, clean: bool = False) -> None:
        """Store, confirm, disconnect, release. Another thread may call it for a stuck handler."""
        with self._closing:
            if self._closed:
                return
            self._closed = True
            self.keeper.close()
            try:
                if not isinstance(self._error, LeaseLost):
                    self.keeper.save_last(clean)
            except (LeaseLost, OffsetStoreError) as error:
                self._error = self._error or error
            finally:
                self._stop_reading.set()
                self._queue.wake()
                if self._reading.is_alive():
                    self._reading.join(_READER_PATIENCE)
                self.keeper.forget_mail()
                self._lease.release()

    def lag_seconds(self) -> float | None:
        place = self.dispatcher.frontier()
        items = place.parcel.items
        commit = getattr(items[min(place.count, len(items) - 1)], "commit", None) if items else None
        if commit and (place.count < len(items) or place.parcel.mid_transaction):
            return max(0.0, time.time() - float(commit.committed_us) / 1e6)
        return 0.0 if self._around.health.state == "streaming" else None

    def _feed_failed(self, error: BaseException) -> None:
        if not isinstance(error, AlreadyRunning):
            self._around.health.trouble("source", error)
        self.dispatcher.feed_error = error  # Raised once what was read before it is handled.
        self._queue.wake()

    def _keeper_failed(self, error: BaseException) -> None:
        if not self.keeper.closed:
            self._error = self._error or error
            self.keeper.close()
            self.dispatcher.halt()


def _reopened(stored: Checkpoint) -> Checkpoint:
    tables = {
        name: replace(table, interrupted=True)
        if table.unfinished and not table.beside and not stored.clean
        else table
        for name, table in stored.tables.items()
    }
    return replace(stored, tables=tables, clean=False)


def _thread(
    name: str, work: Callable[[], None], failed: Callable[[BaseException], None]
) -> threading.Thread:
    def run() -> None:
        try:
            work()
        except BaseException as error:
            failed(error)

    return threading.Thread(target=run, name=name, daemon=True)
