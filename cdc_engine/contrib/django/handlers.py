"""The project's engine: built from the settings, with Django's care around each handler."""

from __future__ import annotations

import difflib
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from time import monotonic
from typing import Any, Final, TypeVar

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, transaction

from cdc_engine.contrib.django.databases import DjangoSource
from cdc_engine.contrib.django.store import DjangoStore
from cdc_engine.engine import Engine
from cdc_engine.errors import ConfigurationError
from cdc_engine.runtime.handlers import Handler, names
from cdc_engine.typed import standing_for

Function = TypeVar("Function", bound=Callable[..., Any])

_marked: Final[list[object]] = []
# Under Django's default CONN_MAX_AGE of 0, recycling at every call would reconnect for each event.
_RECYCLE_SECONDS: Final = 1.0


def exactly_once(handler: Function) -> Function:
    """Commit the handler's ORM writes in one transaction with the position."""
    if inspect.iscoroutinefunction(handler):
        raise ConfigurationError(
            "@exactly_once needs a plain def: Django has no async transactions."
        )
    _marked.append(handler)
    return handler


@cache
def project_engine() -> DjangoEngine:
    options = getattr(settings, "CDC_ENGINE", {})
    if not isinstance(options, Mapping):
        raise ConfigurationError('CDC_ENGINE must be a dict, such as {"name": "cache"}.')
    known = ["database", *inspect.signature(Engine).parameters]
    for option in options:
        if option not in known:
            close = difflib.get_close_matches(str(option).lower(), known) or known
            raise ConfigurationError(f"CDC_ENGINE has no {option!r}. Use {' or '.join(close)}.")
    return DjangoEngine(**options)


class DjangoEngine(Engine):
    """Takes models wherever `Engine` takes table names."""

    def __init__(self, database: str = DEFAULT_DB_ALIAS, **options: Any) -> None:
        if database not in settings.DATABASES:
            raise ConfigurationError(f"CDC_ENGINE names {database!r}, which is not in DATABASES.")
        if "name" not in options and not options.get("ephemeral"):
            # Under a default name, two projects on one database would take each other's events.
            raise ConfigurationError('Add CDC_ENGINE = {"name": "my-project"} to the settings.')
        self.database = database
        self._recycler = _Recycler()
        defaults: dict[str, Any] = {"source": DjangoSource(database)}
        if not options.get("ephemeral"):
            defaults["offsets"] = DjangoStore(database)
        super().__init__(**defaults | options)

    def snapshot(self, *tables: Any, where: Mapping[str, Any] | None = None) -> None:
        super().snapshot(*self._table_names(tables), where=where)

    def exactly_once_faults(self) -> Iterator[str]:
        marked = [handler.name for handler in self._handlers if _is_marked(handler.function)]
        if marked and not isinstance(self.offsets, DjangoStore):
            yield f'{marked[0]} is @exactly_once: drop "offsets" and "ephemeral" from CDC_ENGINE.'
        if marked and self._settings.concurrency > 1:
            yield f'{marked[0]} is @exactly_once: drop "concurrency" from CDC_ENGINE.'

    def _table_names(self, given: tuple[Any, ...]) -> tuple[str, ...]:
        return names(_with_tables_for_models(given), "Tables")

    def _add(self, handler: Handler) -> None:
        function, recycler = handler.function, self._recycler

        def call(argument: Any) -> Any:
            if recycler.is_due():
                _recycle_connections()
            with recycler:
                if _is_marked(function):
                    with self._with_the_position():
                        return function(argument)
                if isinstance(store := self.offsets, DjangoStore):
                    store.acting.begin_call()
                return function(argument)

        async def call_async(argument: Any) -> Any:
            if recycler.is_due():
                await sync_to_async(_recycle_connections)()  # On the thread of the async ORM.
            with recycler:
                return await function(argument)

        handler.function = standing_for(handler, call_async if handler.is_async else call)
        super()._add(handler)

    @contextmanager
    def _with_the_position(self) -> Iterator[None]:
        store = self.offsets
        if not isinstance(store, DjangoStore):
            raise ConfigurationError(next(self.exactly_once_faults()))
        if not store.acting.is_dispatching:  # Under a test's `deliver` there is no position.
            with transaction.atomic(self.database):
                yield
            return
        database = store.connection()
        yield
        # Django's foreign keys are deferred here. At the commit, no handler could be blamed.
        if database.vendor == "postgresql" and not database.needs_rollback:
            database.check_constraints()


class _Recycler(threading.local):
    """Tells when a thread's connections need a look: now and then, and after a failure."""

    due_at = 0.0

    def is_due(self) -> bool:
        if monotonic() < self.due_at:
            return False
        self.due_at = monotonic() + _RECYCLE_SECONDS
        return True

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *details: object) -> None:
        if failure:
            self.due_at = 0.0


def _recycle_connections() -> None:
    """What Django does between requests, and a check, since a handler can idle for days."""
    for database in connections.all(initialized_only=True):
        if not database.in_atomic_block:
            database.queries_log.clear()
            database.close_if_unusable_or_obsolete()
            if database.connection is not None and not database.is_usable():
                database.close()


def _is_marked(function: object) -> bool:
    """Looks through wrappers at each call, so that the order of decorators does not matter."""
    while function is not None and function not in _marked:
        function = getattr(function, "__wrapped__", None)
    return function is not None


def _with_tables_for_models(given: Any) -> Any:
    if isinstance(given, type) and hasattr(given, "_meta"):
        return given._meta.db_table
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return [_with_tables_for_models(part) for part in given]
    return given
