"""The owner's thread for the offset store: saves progress, renews the lease, fetches requests.

Handlers finish, then the position is stored here, and only then does the reader tell the server.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Final

from cdc_engine.errors import OffsetStoreUnavailable
from cdc_engine.offsets.base import STORE_TIMEOUT
from cdc_engine.offsets.sql import SqlStore
from cdc_engine.runtime import state
from cdc_engine.runtime.lease import RENEW_SECONDS, Lease, Swap, twice
from cdc_engine.runtime.parcels import Parcel, Place
from cdc_engine.runtime.planner import Planner
from cdc_engine.runtime.requests import Mailbox, Request
from cdc_engine.runtime.state import Checkpoint
from cdc_engine.runtime.surroundings import Surroundings

_SAVE_SECONDS: Final = 0.25
# A save on the source moves its log, which would call for another save.
_IDLE_SAVE_SECONDS: Final = 10.0
_MAIL_SECONDS: Final = 1.0


class Keeper:
    def __init__(
        self, around: Surroundings, lease: Lease, planner: Planner, stored: Checkpoint | None
    ) -> None:
        self.stored = stored
        self.closed = False
        self.frontier: Callable[[], Place] = planner.frontier
        self._around = around
        self._lease = lease
        self._planner = planner
        self._mailbox = Mailbox(around.store, lease.name)
        self._mail: dict[str, Request] = {}
        self._mail_lock = threading.Lock()
        self._saving = threading.Lock()
        self._wake = threading.Event()
        self._awaited: deque[Parcel] = deque()
        self._saved_order = (0, 0)
        self._saved_work = 0
        self._saved_at = self._renewed_at = self._round_began = monotonic()
        self._mail_at = 0.0
        planner.owned_until = lease.trusted_until

    @property
    def is_stuck(self) -> bool:
        return monotonic() - self._round_began > STORE_TIMEOUT + 1

    def run(self) -> None:
        while not self.closed:
            self._round_began = monotonic()
            try:
                self._round()
                self._around.health.recovered("store")
            except OffsetStoreUnavailable as error:
                self._around.health.trouble("store", error)
            self._wake.wait(_SAVE_SECONDS)
            self._wake.clear()

    def store_soon(self, parcel: Parcel) -> None:
        self._awaited.append(parcel)
        self._wake.set()

    def commit(self, store: SqlStore[object]) -> None:
        """From the dispatcher, with every call finished: store the position with their writes."""
        with self._saving:
            if not self.closed:
                self._save(self.frontier(), swap=store.commit)

    def close(self) -> None:
        self.closed = True
        self._planner.owned_until = 0.0
        self._wake.set()

    def save_last(self, clean: bool) -> None:
        if not self._saving.acquire(timeout=STORE_TIMEOUT):
            raise OffsetStoreUnavailable("The offset store does not answer.")
        try:
            place = self.frontier()
            if place.order != (0, 0) and not self._has_uncommitted_writes():
                twice(lambda: self._save(place, clean))
        finally:
            self._saving.release()

    def fetch_mail(self) -> None:
        with self._mail_lock:
            for request in self._mailbox.pending():
                if self._mail.setdefault(request.id, request) is request:
                    self._around.requests.append(request)

    def forget_mail(self) -> None:
        """What is unmet stays in the store, for the next owner."""
        for request in list(self._mail.values()):
            self._drop(request)

    def _drop(self, request: Request) -> None:
        with suppress(ValueError):  # Whoever waited for it may have been faster.
            self._around.requests.remove(request)

    def _round(self) -> None:
        now = monotonic()
        if now - self._renewed_at >= RENEW_SECONDS:
            self._lease.renew()
            self._planner.owned_until = self._lease.trusted_until
            if self.closed:
                self._planner.owned_until = 0.0
            self._renewed_at = now
        with self._saving:
            place = self.frontier()
            due = (
                self._awaited
                or place.parcel.work + place.count > self._saved_work
                or now - self._saved_at >= _IDLE_SAVE_SECONDS
            )
            if self.closed:
                return
            # The frontier was read first, so any write before it is either open or committed.
            if due and place.order > self._saved_order and not self._has_uncommitted_writes():
                self._save(place)
        self._announce()
        if now - self._mail_at >= _MAIL_SECONDS:
            self._mail_at = now
            self.fetch_mail()

    def _has_uncommitted_writes(self) -> bool:
        store = self._around.store
        return isinstance(store, SqlStore) and store.in_transaction

    def _save(self, place: Place, clean: bool = False, swap: Swap | None = None) -> None:
        checkpoint = place.checkpoint(clean)
        if checkpoint != self.stored or swap:
            self._lease.save(state.encode(checkpoint, self._around.plan.settings.source.kind), swap)
        self.stored = checkpoint
        self._saved_order, self._saved_work = place.order, place.parcel.work + place.count
        self._saved_at = monotonic()

    def _announce(self) -> None:
        while self._awaited and self._saved_order >= (self._awaited[0].number, 0):
            if on_stored := self._awaited.popleft().on_stored:
                on_stored()
        for request in [r for r in list(self._around.requests) if r.met.is_set()]:
            if request.id in self._mail:
                with self._mail_lock:
                    self._mailbox.remove(request.id)
                    del self._mail[request.id]
            self._drop(request)
