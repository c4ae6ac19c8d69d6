"""The dispatching thread: takes parcels, and sees each of their calls through."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any, Final

from cdc_engine.commits import Op
from cdc_engine.errors import ConfigurationError, OffsetStoreUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.offsets.sql import SqlStore
from cdc_engine.runtime.calls import AlreadyApplied, Calls
from cdc_engine.runtime.failures import Failures, events_in
from cdc_engine.runtime.keeper import Keeper
from cdc_engine.runtime.parcels import Parcel, ParcelQueue, Place, earlier
from cdc_engine.runtime.planner import Call, Planner
from cdc_engine.runtime.pool import Pool
from cdc_engine.runtime.routes import Target
from cdc_engine.runtime.surroundings import Surroundings

_IDLE_SECONDS: Final = 1.0
_POLL_SECONDS: Final = 0.05
# How long a stop waits for the rest of a transaction that other handlers have seen in part.
_REST_OF_TRANSACTION_SECONDS: Final = 2.0


class Interrupted(Exception):
    """The engine is stopping, and the current call will not be finished."""


class Dispatcher:
    def __init__(
        self, around: Surroundings, planner: Planner, queue: ParcelQueue, keeper: Keeper
    ) -> None:
        settings = around.plan.settings
        self._around = around
        self._planner = planner
        self._queue = queue
        self._keeper = keeper
        self._failures = Failures(around)
        self._store = around.store if isinstance(around.store, SqlStore) else None
        self._calls = Calls(iter(()), None)
        self._refusal: ConfigurationError | None = None
        self._halting = threading.Event()
        self._pool: Pool | None = None
        if settings.concurrency > 1:
            self._pool = Pool(
                settings.concurrency, around.loop, self._failures, queue.wake, around.enter_thread
            )
        self.feed_error: BaseException | None = None

    def run(self) -> bool:
        """Dispatch until halted. True if nothing past the frontier was delivered."""
        if self._store:
            self._store.admit = self._admit
        try:
            while not self._halting.is_set() and self._step():
                pass
            self._finish_transaction()
            self._settle()
        except Interrupted:
            return False
        finally:
            if self._pool:
                self._pool.close(self._around.stop_timeout)
        if self.feed_error and not self._halting.is_set():
            raise self.feed_error
        return True

    def halt(self) -> None:
        self._halting.set()
        self._planner.halted = True
        self._queue.wake()

    def frontier(self) -> Place:
        return earlier(self._planner.frontier(), self._pool.oldest if self._pool else None)

    def _step(self) -> bool:
        feed_has_ended = self.feed_error is not None
        now = monotonic()
        patience = _POLL_SECONDS if self._pool and not self._pool.is_idle else _IDLE_SECONDS
        wait = 0.0 if feed_has_ended else self._planner.next_due(now + patience) - now
        parcel = self._queue.get(max(wait, 0.0))
        began = monotonic()
        if parcel:
            self._dispatch(parcel)
        if self._planner.routes.buffers:
            self._make(self._planner.batches(False))
        self._around.health.handler_seconds += monotonic() - began
        if self._pool:
            self._step_pool(0)
            self._step_pool(0)  # What has just finished may have freed others.
        if self._store and self._store.in_transaction:
            self._settle()
        return parcel is not None or not feed_has_ended

    def _dispatch(self, parcel: Parcel) -> None:
        planner = self._planner
        if parcel.after_gap:
            if self._store and self._store.in_transaction:
                raise OffsetStoreUnavailable("The log ended inside a transaction.")
            planner.forget_transaction()
        planner.parcel = parcel
        self._make(planner.calls())
        while parcel.done < len(parcel.items) and not planner.halted:
            self._make(planner.calls())
        if parcel.on_stored:
            self._settle()
            self._keeper.store_soon(parcel)
        if parcel.items and not self._pool:
            self._around.health.recovered("handler")

    def _finish_transaction(self) -> None:
        """Otherwise the handlers that have seen its first part would see that again."""
        planner = self._planner
        while planner.holds_part_of_a_transaction() and len(self._around.plan.handlers) > 1:
            parcel: Parcel | None = planner.parcel
            if planner.parcel.done == len(planner.parcel.items):
                parcel = self._queue.get(0) or self._queue.get(_REST_OF_TRANSACTION_SECONDS)
            if parcel is None or self._keeper.closed:
                raise Interrupted
            planner.halted = False
            self._dispatch(parcel)

    def _settle(self) -> None:
        """Finish all that was begun, and commit the handlers' writes with that position."""
        self._make(self._planner.batches(True))
        if pool := self._pool:
            self._wait_for_pool(lambda: pool.is_idle)
        whole = not self._planner.holds_part_of_a_transaction()
        if self._store and self._store.in_transaction and whole:
            self._keeper.commit(self._store)

    def _make(self, sequence: Iterator[Call]) -> None:
        self._await_lease()
        if self._pool:
            for call in sequence:
                self._submit(self._pool, *call)
            return
        calls = self._calls = Calls(sequence, self._store)
        calls.advance()
        while target := calls.target:
            if calls.failure is not None:
                self._recover(calls, target, calls.failure)
            elif target.is_pull:
                self._around.handoff.lend(calls, self._halting.is_set)
                if self._halting.is_set() and calls.target is target:
                    raise Interrupted
            elif target.is_async or calls.awaitable:
                self._around.loop.submit(calls.run_async()).result()
            else:
                calls.run_plain()
        if calls.broken:
            raise calls.broken

    def _recover(self, calls: Calls, target: Target, failure: BaseException) -> None:
        calls.failure = None
        if self._refusal:
            raise self._refusal
        if isinstance(failure, AlreadyApplied):
            rest = [event for event in events_in(calls.argument) if not event.in_snapshot]
            if rest:
                calls.argument = type(calls.argument)(rest)
            else:
                calls.advance()
            return
        if self._store and isinstance(failure, OffsetStoreUnavailable):
            raise failure
        if self._store and self._store.in_savepoint:
            self._store.end_call(False)
        pause = self._failures.pause(target.handler, calls.argument, calls.attempt, failure)
        if pause is None:
            calls.advance()
        elif self._halting.wait(pause):
            raise Interrupted
        else:
            calls.attempt += 1
            self._await_lease()
            self._retry_once(calls, target)

    def _retry_once(self, calls: Calls, target: Target) -> None:
        """Apart from the calls behind it, so that health returns as soon as this one succeeds."""
        retry = self._calls = Calls(iter([(target, calls.argument)]), self._store)
        retry.advance()
        retry.run_plain()
        if retry.target and not retry.failure:
            self._around.loop.submit(retry.run_async()).result()
        self._calls, calls.failure = calls, retry.failure
        if retry.failure is None:
            self._around.health.recovered("handler")
            calls.advance()

    def _admit(self) -> None:
        """Called by `store.connection()`, from inside a handler."""
        target, inexact = self._calls.target, self._planner.parcel.inexact
        if self._pool:
            reason = "it needs concurrency=1, since one transaction cannot keep several orders."
        elif target is None:
            raise ConfigurationError("store.connection() works only inside a handler.")
        elif inexact and target.handler.takes_rows:
            reason = f"the snapshot may overlap the stream. {inexact}"
        else:
            held = any(event.in_snapshot for event in events_in(self._calls.argument))
            if held and target.takes_reads and not target.is_pull:
                raise AlreadyApplied
            return
        self._refusal = ConfigurationError(f"store.connection() cannot be exactly-once: {reason}")
        raise self._refusal

    def _submit(self, pool: Pool, target: Target, argument: Any) -> None:
        first = argument[0] if target.handler.kind == "batch" else argument
        alone = not isinstance(first, ChangeEvent) or first.op is Op.TRUNCATE
        key: Any = None
        if not alone:
            lane = first is not argument
            key = (target, self._planner.lane(first)) if lane else (self._planner.order_key(first),)
        self._wait_for_pool(lambda: pool.is_idle if alone else not pool.is_full)
        pool.add(target, argument, key, self._planner.frontier())
        self._step_pool(0)
        if alone:
            self._wait_for_pool(lambda: pool.is_idle)

    def _wait_for_pool(self, condition: Callable[[], bool]) -> None:
        while not condition():
            assert self._pool
            if self._keeper.closed or (self._halting.is_set() and not self._pool.is_working):
                raise Interrupted
            self._step_pool(_POLL_SECONDS)

    def _step_pool(self, timeout: float) -> None:
        assert self._pool
        try:
            self._pool.step(timeout, may_start=monotonic() < self._planner.owned_until)
        finally:
            if self._refusal:
                raise self._refusal
        if "handler" in self._around.health.troubles and not self._pool.is_failing:
            self._around.health.recovered("handler")

    def _await_lease(self) -> None:
        while monotonic() > self._planner.owned_until:
            if self._halting.wait(_POLL_SECONDS):
                raise Interrupted
