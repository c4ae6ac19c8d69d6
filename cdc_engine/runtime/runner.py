"""One run of an engine, from start to stop: check, stand by, own, and own again if need be."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Final

from cdc_engine.errors import (
    AlreadyRunning,
    CDCError,
    ConfigurationError,
    HandlerError,
    OffsetStoreUnavailable,
    SourceUnavailable,
)
from cdc_engine.runtime import state
from cdc_engine.runtime.failures import LONGEST_BACKOFF
from cdc_engine.runtime.lease import POLL_SECONDS, RENEW_SECONDS, Lease, LeaseLost
from cdc_engine.runtime.requests import Mailbox, Request
from cdc_engine.runtime.state import Checkpoint
from cdc_engine.runtime.status import Part, SnapshotProgress, Status, backoff, logger
from cdc_engine.runtime.surroundings import Surroundings
from cdc_engine.runtime.term import Term
from cdc_engine.runtime.tracking import is_outdated

# A run that only wants to catch up gives up on a source or store that is down for this long.
_GIVE_UP_SECONDS: Final = 15.0
_VACANCY_SECONDS: Final = 60.0
_STANDBY_STATE_SECONDS: Final = 1.0
_WAIT_SECONDS: Final = 0.05


class Runner:
    def __init__(self, around: Surroundings, until_caught_up: bool) -> None:
        self.around = around
        self.health = around.health
        self.checked = threading.Event()
        self.ended = threading.Event()
        self.error: BaseException | None = None
        self._settings = around.plan.settings
        self._until_caught_up = until_caught_up
        self._stopping = threading.Event()
        self._started_at = time.time()
        self._term: Term | None = None
        self._owned_when_stopped = False
        self._stored: Checkpoint | None = None
        self._earlier_counts: Counter[tuple[str, str]] = Counter()

    def run(self) -> None:
        self.around.enter_thread()
        try:
            attempt = 0
            while not self._stopping.is_set():
                pause = self._attempt(attempt + 1)
                attempt = attempt + 1 if pause else 0
                self._stopping.wait(pause)
        except BaseException as error:
            self.error = self.error or error
            if not self.around.foreground:
                logger.error("%s stopped: %s", self.health.name, error, exc_info=error.__cause__)
        finally:
            self.around.leave_thread()
            self._end()

    def halt(self, error: BaseException | None = None) -> None:
        """Ask for a stop behind the current event. Never waits."""
        if not self._stopping.is_set():
            self.error = self.error or error
        self._stopping.set()
        if term := self._term:
            term.dispatcher.halt()

    def stop(self, timeout: float | None) -> None:
        self.halt()
        if self.around.would_wait_for_itself():
            threading.Thread(target=self.stop, args=[timeout], name="cdc-stop", daemon=True).start()
        elif not self.ended.wait(timeout):
            if term := self._term:
                logger.warning(
                    "%s: a handler is still busy; its event will repeat", self.health.name
                )
                term.close()
            self._end()

    def supervise(self, timeout: float | None) -> None:
        """For a thread of its own: end the run once it has caught up, or its time is up."""
        try:
            if self._until_caught_up:
                self.wait_caught_up(timeout, self._give_up_if_down)
            else:
                self.ended.wait(timeout)
        except Exception as error:
            self.halt(error)
        self.stop(self.around.stop_timeout)

    def wait_ready(self, timeout: float | None) -> None:
        self._wait(self.health.ready, timeout, "ready", lambda: None)

    def wait_caught_up(
        self, timeout: float | None, check: Callable[[], None] = lambda: None
    ) -> None:
        request, remote, posted = Request(), Request(), False
        mailbox = Mailbox(self.around.store, self._settings.name)

        def ask_the_owner() -> None:
            nonlocal posted
            check()
            if self.health.state == "standby" and not self._until_caught_up:
                with suppress(OffsetStoreUnavailable):
                    if not posted:
                        mailbox.post(remote)
                        posted = True
                    elif all(other.id != remote.id for other in mailbox.pending()):
                        request.met.set()

        self.fetch_mail()
        self.around.requests.append(request)
        try:
            self._wait(request.met, timeout, "caught up", ask_the_owner)
        finally:
            request.met.set()
            with suppress(ValueError):
                self.around.requests.remove(request)

    def fetch_mail(self) -> None:
        """Spare requests that were just posted the wait for the next poll."""
        if term := self._term:
            with suppress(OffsetStoreUnavailable):
                term.keeper.fetch_mail()

    def status(self) -> Status:
        term, health = self._term, self.health
        stored = term.keeper.stored if term else self._stored
        tables = term.planner.parcel.start.tables if term else stored.tables if stored else {}
        counts: dict[str, dict[str, int]] = {}
        for (table, op), count in self._counts().items():
            counts.setdefault(table, {})[op] = count
        error = self.error or health.last_error
        stuck = term is not None and term.keeper.is_stuck
        position = stored and stored.position
        return Status(
            name=health.name,
            state=health.state,
            healthy=not (self.ended.is_set() or health.troubles or stuck),
            position=self._settings.source.describe_position(position) if position else None,
            lag_seconds=term.lag_seconds() if term else None,
            lag_bytes=term.feed.lag_bytes if term else None,
            events=sum(sum(ops.values()) for ops in counts.values()),
            counts=counts,
            gaps=health.gaps,
            handler_errors=health.handler_errors,
            handler_seconds=health.handler_seconds,
            snapshots={
                str(name): SnapshotProgress(table.snapshot, counts.get(str(name), {}).get("r", 0))
                for name, table in tables.items()
                if table.snapshot != "none"
            },
            waiting_for="the offset store" if stuck else health.waiting_for,
            last_error=f"{type(error).__name__}: {error}" if error else None,
        )

    def _attempt(self, attempt: int) -> float:
        """Run one term. Returns the pause before the next."""
        try:
            if not self.checked.is_set():
                self._check()
            if term := self._stand_by():
                self._own(term)
            return 0.0
        except LeaseLost:
            logger.warning("%s: another process has taken over", self.health.name)
            return POLL_SECONDS
        except AlreadyRunning:  # The source can tell this too, where the store cannot.
            if self._until_caught_up:
                raise
            self.health.enter("standby")
            return RENEW_SECONDS
        except (SourceUnavailable, OffsetStoreUnavailable) as error:
            if self._stopping.is_set() and self._owned_when_stopped:
                raise
            self.health.trouble(
                "source" if isinstance(error, SourceUnavailable) else "store", error
            )
            self.health.enter("reconnecting")
            return backoff(attempt, 2.0)
        except HandlerError as error:
            if self.around.foreground or self._settings.on_error or self._stopping.is_set():
                raise
            self.health.trouble("handler", error)
            return backoff(attempt, LONGEST_BACKOFF)

    def _check(self) -> None:
        plan = self.around.plan
        with closing(self._settings.source.connect(self.around.context(self._stopping))) as reader:
            listing = reader.list_tables()
            plan.resolve(listing)
            plan.check(reader, capture := plan.capture(listing))
            plan.check_transforms(reader, capture)
        self.health.recovered("source")
        self.around.store.read(self._settings.name)
        self.checked.set()

    def _stand_by(self) -> Term | None:
        lease, looked_at = Lease(self.around.store, self._settings.name), 0.0
        while not self._stopping.is_set():
            free = lease.is_free()
            if free or time.monotonic() - looked_at > _STANDBY_STATE_SECONDS:
                self._load(lease)
                looked_at = time.monotonic()
            self.health.recovered("store")
            outdated = is_outdated(self.around.plan, self._stored, self._started_at)
            if free and not outdated and lease.take():
                try:
                    self._load(lease)
                    if not is_outdated(self.around.plan, self._stored, self._started_at):
                        return Term(self.around, lease, self._stored)
                except BaseException:
                    lease.release()
                    raise
                lease.release()
            self._wait_as_standby(lease, outdated)
        return None

    def _wait_as_standby(self, lease: Lease, outdated: bool) -> None:
        if self._until_caught_up and (
            outdated or (lease.owner_is_alive and not lease.vacant_since)
        ):
            raise AlreadyRunning(
                f"Another process is running {self._settings.name!r}. Stop it, or use another name."
            )
        self.health.enter("standby")
        self.health.recovered("source")
        self.health.recovered("handler")
        if self._stored and self._stored.position is not None:
            self.health.ready.set()
        if lease.vacant_since and time.monotonic() - lease.vacant_since > _VACANCY_SECONDS:
            reason = "A newer process changed the tables, and none is running. Restart this one."
            self.health.trouble("owner", ConfigurationError(reason))
        else:
            self.health.recovered("owner")
        self._stopping.wait(POLL_SECONDS)

    def _load(self, lease: Lease) -> None:
        self._stored = state.decode(lease.load(), self._settings.source.kind, self._settings.name)

    def _own(self, term: Term) -> None:
        self._term = term
        if self._stopping.is_set():
            term.dispatcher.halt()
        try:
            term.run()
        finally:
            self._owned_when_stopped = self._stopping.is_set()
            counts = self._counts()
            self._term, self._earlier_counts, self._stored = None, counts, term.keeper.stored

    def _counts(self) -> Counter[tuple[str, str]]:
        term = self._term
        return self._earlier_counts + Counter(term.planner.routes.counts() if term else {})

    def _end(self) -> None:
        if not self.ended.is_set():
            self.around.loop.close()
            self.around.store.close()
            self.health.enter("failed" if self.error else "stopped")
            self.ended.set()

    def _give_up_if_down(self) -> None:
        parts: tuple[Part, ...] = ("source", "store")
        troubles = [trouble for part in parts if (trouble := self.health.troubles.get(part))]
        if any(time.monotonic() - since > _GIVE_UP_SECONDS for _, since in troubles):
            raise troubles[0][0]

    def _wait(
        self, event: threading.Event, timeout: float | None, what: str, poll: Callable[[], None]
    ) -> None:
        if not event.is_set() and self.around.would_wait_for_itself():
            raise ConfigurationError(
                "Waiting here would block the handlers. Wait from another thread; in async code, "
                "with asyncio.to_thread."
            )
        deadline = None if timeout is None else time.monotonic() + timeout
        while not event.wait(min(_WAIT_SECONDS, _WAIT_SECONDS if timeout is None else timeout)):
            if self.ended.is_set():
                raise self.error or CDCError(f"The engine stopped before it was {what}.")
            if deadline is not None and time.monotonic() > deadline:
                status = self.status()
                cause = status.waiting_for or (None if status.healthy else status.last_error)
                raise TimeoutError(
                    f"{status.name} is not {what} after {timeout} s. It is {status.state}"
                    + (f": {cause}" if cause else ".")
                )
            poll()
