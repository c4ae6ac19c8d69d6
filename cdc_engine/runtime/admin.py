"""What can be done to a name from any process, with or without a running engine."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import orjson

from cdc_engine.errors import AlreadyRunning, ConfigurationError, raise_problems
from cdc_engine.offsets.base import SharedStore
from cdc_engine.offsets.memory import MemoryStore
from cdc_engine.runtime import state
from cdc_engine.runtime.lease import POLL_SECONDS, Lease
from cdc_engine.runtime.plan import Plan, Settings, unknown_columns
from cdc_engine.runtime.requests import Mailbox, Request
from cdc_engine.selection import Selection
from cdc_engine.sources.base import Context, Reader


def drop(settings: Settings, store: SharedStore) -> None:
    with closing(_connect(settings, store)) as reader:
        lease = Lease(store, settings.name)
        while not (lease.is_free() and lease.take()):
            if lease.owner_is_alive:
                raise AlreadyRunning(f"A process is running {settings.name!r}. Stop it first.")
            time.sleep(POLL_SECONDS)
        try:
            reader.drop()
        except BaseException:
            lease.release()
            raise
    for key in (settings.name, Mailbox(store, settings.name).key, lease.key):
        store.delete(key)


def request_snapshot(
    plan: Plan, store: SharedStore, patterns: Sequence[str], where: Mapping[str, Any] | None
) -> None:
    settings = plan.settings
    if not settings.source.has_snapshots:
        raise ConfigurationError(f"A {settings.source.kind} source has no snapshots.")
    with closing(_connect(settings, store)) as reader:
        listing = reader.list_tables()
        captured = Selection.resolve(plan.patterns, listing).among(listing)
        stored = state.decode(store.load(settings.name), settings.source.kind, settings.name)
        if stored and stored.tables and stored.selection != plan.digest:
            captured = list(stored.tables)  # The owner's selection counts, not this process's.
        tables = Selection.resolve(patterns, listing).among(listing) if patterns else captured
        problems = [
            f"{table} is not captured by {settings.name!r}. Add it to the engine's tables=."
            for table in tables
            if table not in captured
        ]
        for table in tables if where else ():
            problems += unknown_columns(where or (), reader.describe(table))
    raise_problems(problems)
    if tables:
        Mailbox(store, settings.name).post(Request(tables, where))


def storable_filter(where: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if where is None:
        return None
    if not isinstance(where, Mapping) or not where:
        raise ConfigurationError('where= maps columns to values, as in {"tenant_id": [7, 9]}.')
    return dict(orjson.loads(orjson.dumps(dict(where), default=str)))


def _connect(settings: Settings, store: SharedStore) -> Reader:
    exclusive = not isinstance(store, MemoryStore)
    return settings.source.connect(
        Context(settings.name, settings.topic_prefix, exclusive=exclusive)
    )
