"""Runs calls side by side, in order for each key.

Only the dispatching thread changes the pool. Workers report through a queue, so a call that fails
holds up its own key and no other.
"""

from __future__ import annotations

import heapq
import itertools
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from inspect import isawaitable
from queue import SimpleQueue
from time import monotonic
from typing import Any, Final

from cdc_engine.runtime.failures import Failures, events_in
from cdc_engine.runtime.loop import HandlerLoop
from cdc_engine.runtime.parcels import Place
from cdc_engine.runtime.routes import Target

# Enough to keep workers busy past a few hot keys, and little enough for a quick stop.
_WAITING_PER_WORKER: Final = 4
# Counts the jobs' events, and the parcels that their places keep in memory.
_WAITING_BYTES: Final = 32 << 20


@dataclass(eq=False)
class Job:
    target: Target
    argument: Any
    key: Any
    place: Place
    size: int
    attempt: int = 1


class Pool:
    def __init__(
        self,
        workers: int,
        loop: HandlerLoop,
        failures: Failures,
        wake: Callable[[], None],
        enter_thread: Callable[[], None],
    ) -> None:
        self._workers = workers
        self._loop = loop
        self._failures = failures
        self._wake = wake
        self._enter_thread = enter_thread
        self._jobs: dict[Job, None] = {}
        self._chains: dict[Any, deque[Job]] = {}
        self._ready: deque[Job] = deque()
        self._retries: list[tuple[float, int, Job]] = []
        self._tickets = itertools.count()
        self._assigned: SimpleQueue[Job | None] = SimpleQueue()
        self._finished: deque[tuple[Job, BaseException | None]] = deque()
        self._progress = threading.Event()
        self._threads = self._running = self._bytes = 0
        self._parcels: dict[int, int] = {}
        self.oldest: Place | None = None

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    @property
    def is_full(self) -> bool:
        many = len(self._jobs) >= self._workers * _WAITING_PER_WORKER
        return many or self._bytes > _WAITING_BYTES

    @property
    def is_failing(self) -> bool:
        return any(job.attempt > 1 for job in self._jobs)

    @property
    def is_working(self) -> bool:
        return bool(self._running or self._ready)

    def add(self, target: Target, argument: Any, key: Any, place: Place) -> None:
        job = Job(target, argument, key, place, sum(event.size for event in events_in(argument)))
        self._jobs[job] = None
        self._account(job, +1)
        self.oldest = self.oldest or place
        chain = self._chains.setdefault(key, deque())
        chain.append(job)
        if len(chain) == 1:
            self._ready.append(job)

    def step(self, timeout: float, may_start: bool) -> None:
        """Collect finished calls, waiting that long for one, and start those that can."""
        if may_start:
            self._start_ready()
        if timeout and not self._finished:
            self._progress.wait(timeout)
        self._progress.clear()
        while self._finished:
            self._running -= 1
            self._finish(*self._finished.popleft())

    def close(self, timeout: float) -> None:
        """Let running calls end, so that none outlives the engine's ownership unnoticed."""
        deadline = monotonic() + timeout
        while len(self._finished) < self._running and monotonic() < deadline:
            self._progress.wait(0.01)
            self._progress.clear()
        for _ in range(self._threads):
            self._assigned.put(None)

    def _start_ready(self) -> None:
        while self._retries and self._retries[0][0] <= monotonic():
            self._ready.append(heapq.heappop(self._retries)[2])
        while self._ready and self._running < self._workers:
            job = self._ready.popleft()
            self._running += 1
            if job.target.is_async:
                self._loop.submit(self._await(job, None))
                continue
            if self._threads < self._running:
                self._threads += 1
                threading.Thread(target=self._work, name="cdc-worker", daemon=True).start()
            self._assigned.put(job)

    def _finish(self, job: Job, error: BaseException | None) -> None:
        if error is not None:
            pause = self._failures.pause(job.target.handler, job.argument, job.attempt, error)
            if pause is not None:
                job.attempt += 1
                heapq.heappush(self._retries, (monotonic() + pause, next(self._tickets), job))
                return
        del self._jobs[job]
        self._account(job, -1)
        self.oldest = next(iter(self._jobs)).place if self._jobs else None
        chain = self._chains[job.key]
        chain.popleft()
        if chain:
            self._ready.append(chain[0])
        else:
            del self._chains[job.key]

    def _account(self, job: Job, sign: int) -> None:
        self._bytes += sign * job.size
        parcel = job.place.parcel
        before = self._parcels.pop(parcel.number, 0)
        if before + sign:
            self._parcels[parcel.number] = before + sign
        if not before or not before + sign:
            self._bytes += sign * parcel.size

    def _work(self) -> None:
        self._enter_thread()
        while job := self._assigned.get():
            try:
                result = job.target.function(job.argument)
            except BaseException as error:
                self._report(job, error)
                continue
            if isawaitable(result):
                self._loop.submit(self._await(job, result))
            else:
                self._report(job, None)

    async def _await(self, job: Job, awaitable: Any) -> None:
        try:
            await (awaitable or job.target.function(job.argument))
        except BaseException as error:
            self._report(job, error)
        else:
            self._report(job, None)

    def _report(self, job: Job, error: BaseException | None) -> None:
        self._finished.append((job, error))
        self._progress.set()
        self._wake()
