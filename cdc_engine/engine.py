"""The public face of the runtime."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final, Self, get_args

from cdc_engine.dead_letters import DeadLetters
from cdc_engine.errors import CDCError, ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.offsets import MemoryStore, OffsetStore, SharedStore, store_from_url
from cdc_engine.registry import Names, Registry
from cdc_engine.runtime import admin, state
from cdc_engine.runtime.handlers import Handler, by_id, names
from cdc_engine.runtime.lease import PrivateStore
from cdc_engine.runtime.loop import HandlerLoop
from cdc_engine.runtime.plan import ErrorPolicy, Plan, Settings, SnapshotMode, Transform
from cdc_engine.runtime.pull import EventStream
from cdc_engine.runtime.runner import Runner
from cdc_engine.runtime.signals import stopping_on_signals
from cdc_engine.runtime.status import Health, Status
from cdc_engine.runtime.surroundings import STOP_TIMEOUT, Surroundings
from cdc_engine.sources import source_from_url
from cdc_engine.sources.base import Source

if TYPE_CHECKING:
    from sqlalchemy import Engine as SQLAlchemyEngine

_LONGEST_NAME: Final = 200
_MOST_WORKERS: Final = 10_000
# After its checks, `start` waits this long for the engine to be ready, which it usually is by then.
_SETTLE_SECONDS: Final = 1.0


class Engine(Registry):
    """Streams a database's changes to handlers. Building one opens no connection.

    Args:
        source: A database URL, or a source object with that database's own options.
        name: Identifies the stored position. Required unless `ephemeral`.
        tables: Names or globs. By default what the handlers name, or else every user table.
        offsets: Where the position is kept. By default a table on the source server.
        snapshot: When existing rows are read: once, never, or also after a lost position.
        transforms: Functions from an event to an event or `None`, applied before any handler.
        on_error: From a `HandlerError` to `"retry"`, `"skip"` or `"stop"`.
        concurrency: How many calls run side by side, in order for each key.
        order_by: What keeps concurrent calls in order, in place of the key.
        ephemeral: From now on, with nothing stored. Every process gets every event.
        start_at: A position, used in place of the snapshot when none is stored.
        topic_prefix: As in Debezium. By default `name`.
    """

    def __init__(
        self,
        source: str | Source,
        *,
        name: str | None = None,
        tables: Names | None = None,
        offsets: str | OffsetStore | SQLAlchemyEngine | None = None,
        snapshot: SnapshotMode = "initial",
        transforms: Transform | Iterable[Transform] = (),
        on_error: ErrorPolicy | None = None,
        concurrency: int = 1,
        order_by: Callable[[ChangeEvent], Hashable] | None = None,
        ephemeral: bool = False,
        start_at: Any = None,
        topic_prefix: str | None = None,
    ) -> None:
        super().__init__()
        if isinstance(source, str):
            source = source_from_url(source)
        if not isinstance(source, Source):
            raise ConfigurationError(f"source must be a URL, not a {type(source).__name__}.")
        name = "ephemeral" if ephemeral and name is None else name
        if not isinstance(name, str) or not _is_valid_name(name):
            raise ConfigurationError(
                'Pass a name, as in name="search-index", or ephemeral=True. It identifies the '
                f'stored position, and has up to {_LONGEST_NAME} printable characters and no "/".'
            )
        self._settings = Settings(
            source=source,
            name=name,
            tables=None if tables is None else names(tables, "Tables"),
            snapshot=snapshot,
            transforms=(transforms,) if callable(transforms) else tuple(transforms),
            on_error=on_error,
            concurrency=concurrency,
            order_by=order_by,
            ephemeral=ephemeral,
            start_at=start_at,
            topic_prefix=topic_prefix or name,
        )
        _validate(self._settings, offsets)
        self._offsets = _store_for(offsets, self._settings)
        self._store = _shared(self._offsets, self._settings)
        self._runner: Runner | None = None
        self._starting = threading.Lock()
        self._was_stopped = False
        # Handlers that deal with a gap themselves. An engine with no others goes on after one.
        self._gap_tolerant: list[Callable[..., object]] = []

    @staticmethod
    def from_debezium(
        config: Mapping[str, Any] | str | os.PathLike[str], **overrides: Any
    ) -> Engine:
        """From a connector's settings: a dict, a Kafka Connect JSON file or a properties file."""
        from cdc_engine.debezium.config import engine_from

        return engine_from(config, **overrides)

    def __repr__(self) -> str:
        return f"Engine({self._settings.source!r}, name={self.name!r})"

    @property
    def name(self) -> str:
        return self._settings.name

    @property
    def offsets(self) -> OffsetStore:
        """The offset store in use."""
        return self._offsets

    @property
    def handlers(self) -> dict[str, Handler]:
        """The registered handlers, by the id that `HandlerError.handler_id` gives."""
        return by_id(self._handlers)

    @property
    def on_error(self) -> ErrorPolicy | None:
        return self._settings.on_error

    def run(self, until_caught_up: bool = False, timeout: float | None = None) -> None:
        """Run handlers on this thread until `stop()`, SIGINT, SIGTERM or `timeout`.

        With `until_caught_up`, return once everything committed before the call is handled and
        stored. The end of `timeout` is then a `TimeoutError`.
        """
        if not self._handlers:
            raise ConfigurationError("There is no handler. Register one with @engine.on_change.")
        runner = self._prepare(None, foreground=True, until_caught_up=until_caught_up)
        with stopping_on_signals(self.stop):
            _supervise(runner, until_caught_up, timeout)
            runner.run()
        if runner.error:
            raise runner.error

    def start(self) -> None:
        """Run in the background. Raises a `ConfigurationError` at once, and waits for no data."""
        _await_checks(_launch(self._prepare(None)))

    def stop(self, timeout: float | None = STOP_TIMEOUT) -> None:
        """Finish the current event and store the position. Safe from any thread or handler.

        A handler that is still busy after `timeout` is left behind, and its event will repeat.
        """
        self._was_stopped = True
        if self._runner:
            self._runner.stop(timeout)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the engine to end, and raise what ended it."""
        runner = self._started()
        if not runner.ended.wait(timeout):
            raise TimeoutError(f"{self.name} is still running after {timeout} s.")
        if runner.error:
            raise runner.error

    def wait_ready(self, timeout: float | None = None) -> None:
        """Wait until any later commit will be delivered."""
        self._started().wait_ready(timeout)

    def wait_caught_up(self, timeout: float | None = None) -> None:
        """Wait until everything committed before this call is handled and stored."""
        self._started().wait_caught_up(timeout)

    def stream(self, until_caught_up: bool = False, timeout: float | None = None) -> EventStream:
        """The events, for `for` or `async for`. It starts and stops the engine if need be."""

        def attach(loop: asyncio.AbstractEventLoop | None) -> tuple[Runner, bool]:
            runner = self._runner
            if runner and not runner.ended.is_set():
                if not runner.around.plan.has("pull") or until_caught_up or timeout is not None:
                    raise ConfigurationError("The engine is running. Let this stream() start it.")
                return runner, False
            runner = self._prepare(loop, True, until_caught_up, pull=True)
            _supervise(runner, until_caught_up, timeout)
            return _launch(runner), True

        return EventStream(attach)

    def snapshot(self, *tables: Names, where: Mapping[str, Any] | None = None) -> None:
        """Ask for those tables, or all, to be read again beside the stream.

        `where` maps columns to a value or a list of values. The request is stored, so any process
        can make it. `wait_caught_up` waits for its rows.
        """
        plan = Plan(self._settings, self._handlers)
        patterns = names(tables, "Tables")
        admin.request_snapshot(plan, self._store, patterns, admin.storable_filter(where))
        if self._runner:
            self._runner.fetch_mail()

    def status(self) -> Status:
        """Never blocks, and is safe from any thread."""
        return self._runner.status() if self._runner else Status(self.name, "stopped")

    def drop(self) -> None:
        """Remove the slot, publication and stored position that this name created."""
        self._require_stopped("Stop it before calling drop().")
        try:
            if not self._settings.ephemeral:
                admin.drop(self._settings, self._store)
        finally:
            self._store.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._leave().stop(STOP_TIMEOUT)

    async def __aenter__(self) -> Self:
        runner = _launch(self._prepare(asyncio.get_running_loop()))
        try:
            await asyncio.to_thread(_await_checks, runner)
        except asyncio.CancelledError:
            runner.halt()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self._leave().stop, STOP_TIMEOUT)

    def _leave(self) -> Runner:
        runner = self._started()
        runner.halt()
        runner.around.handoff.take_back()  # An iterator left half-way will ask for no more.
        return runner

    def _prepare(
        self,
        loop: asyncio.AbstractEventLoop | None,
        foreground: bool = False,
        until_caught_up: bool = False,
        pull: bool = False,
    ) -> Runner:
        handlers = list(self._handlers)
        if pull or not handlers:
            if self._settings.concurrency > 1:
                raise ConfigurationError(
                    "stream() hands out one event at a time: drop concurrency=."
                )
            handlers.append(Handler(self.stream, "pull"))
        settings = self._settings
        if all(handler.function in self._gap_tolerant for handler in handlers):
            settings = replace(settings, snapshot="when_needed")
        plan = Plan(settings, handlers)
        with self._starting:
            self._require_stopped("Stop it before starting it again.")
            self._was_stopped = False
            if self._settings.ephemeral:
                self._store = _shared(MemoryStore(), self._settings)
            around = Surroundings(
                plan, self._store, Health(self.name), HandlerLoop(loop), foreground
            )
            self._runner = Runner(around, until_caught_up)
            return self._runner

    def _started(self) -> Runner:
        if self._runner is None:
            raise CDCError("The engine was not started. Call start(), or use `with engine:`.")
        return self._runner

    def _require_stopped(self, advice: str) -> None:
        if self._runner and not self._runner.ended.is_set():
            raise ConfigurationError(f"The engine is running. {advice}")


def _launch(runner: Runner) -> Runner:
    threading.Thread(target=runner.run, name="cdc-dispatcher", daemon=True).start()
    return runner


def _supervise(runner: Runner, until_caught_up: bool, timeout: float | None) -> None:
    if until_caught_up or timeout is not None:
        threading.Thread(
            target=runner.supervise, args=[timeout], name="cdc-timer", daemon=True
        ).start()


def _await_checks(runner: Runner) -> None:
    def settled() -> bool:
        return runner.ended.is_set() or runner.health.state in ("standby", "reconnecting")

    while not runner.checked.wait(0.01) and not settled():
        pass
    deadline = time.monotonic() + _SETTLE_SECONDS
    while not settled() and not runner.health.ready.wait(0.01) and time.monotonic() < deadline:
        pass
    if isinstance(runner.error, ConfigurationError):
        raise runner.error


def _is_valid_name(name: str) -> bool:
    return (
        bool(name.strip()) and len(name) <= _LONGEST_NAME and name.isprintable() and "/" not in name
    )


def _validate(settings: Settings, offsets: object) -> None:
    if settings.snapshot not in get_args(SnapshotMode):
        raise ConfigurationError(f"snapshot= must be one of {get_args(SnapshotMode)}.")
    if settings.tables == ():
        raise ConfigurationError('tables= is empty. Name some tables, or pass "*" for all.')
    if not isinstance(settings.concurrency, int) or not 1 <= settings.concurrency <= _MOST_WORKERS:
        raise ConfigurationError(f"concurrency= must be a whole number from 1 to {_MOST_WORKERS}.")
    if settings.ephemeral and (offsets is not None or settings.start_at is not None):
        raise ConfigurationError("An ephemeral engine starts now: drop offsets= and start_at=.")
    letters = DeadLetters.behind(settings.on_error)
    if settings.ephemeral and letters and letters.store is None:
        raise ConfigurationError(
            "An ephemeral engine stores nothing. Give the letters a place, as in "
            'DeadLetters("sqlite:///dead.db").'
        )
    functions = [("on_error", settings.on_error), ("order_by", settings.order_by)]
    for option, given in [*functions, *(("transforms", each) for each in settings.transforms)]:
        if given is not None and (not callable(given) or inspect.iscoroutinefunction(given)):
            raise ConfigurationError(f"{option}= takes a plain function, not {given!r}.")


def _store_for(offsets: Any, settings: Settings) -> OffsetStore:
    if offsets is None:
        return MemoryStore() if settings.ephemeral else settings.source.default_store()
    if isinstance(offsets, str | os.PathLike):
        return store_from_url(os.fspath(offsets))
    if isinstance(offsets, OffsetStore) and not isinstance(offsets, type):
        return offsets
    if type(offsets).__module__.startswith("sqlalchemy."):
        from cdc_engine.offsets.sqlalchemy import SQLAlchemyStore

        return SQLAlchemyStore(offsets)
    raise ConfigurationError("offsets= takes a URL, or an object with load() and save().")


def _shared(store: OffsetStore, settings: Settings) -> SharedStore:
    if isinstance(store, SharedStore) and not settings.ephemeral:
        return store
    return PrivateStore(store, settings.name, state.encode(None, settings.source.kind))
