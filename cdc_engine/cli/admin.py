"""`status`, `snapshot` and `drop`, which work through the offset store from any process."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from contextlib import closing
from typing import Any, Final

import orjson

from cdc_engine.cli.output import printable, progress
from cdc_engine.cli.targets import Target
from cdc_engine.engine import Engine
from cdc_engine.errors import CDCError, ConfigurationError
from cdc_engine.runtime import state
from cdc_engine.runtime.lease import POLL_SECONDS, Lease
from cdc_engine.runtime.requests import Mailbox
from cdc_engine.sources.base import Context

_HANDOVER_SECONDS: Final = 3.0


def status(arguments: Namespace) -> int:
    engine = _stored_engine(Target(arguments))
    with closing(engine._store):
        _checkpoint(engine)
        running = _is_running(engine)
        stored = _checkpoint(engine)
    source, position, lag = engine._settings.source, stored.position, None
    if position is not None:
        with closing(source.connect(Context(engine.name, engine.name))) as reader:
            lag = reader.lag_bytes(position)
    report: dict[str, Any] = {
        "name": engine.name,
        "running": running,
        "position": None if position is None else source.describe_position(position),
        "lag_bytes": lag,
        "snapshots": {str(name): table.snapshot for name, table in stored.tables.items()},
    }
    if arguments.json:
        print(orjson.dumps(report).decode())
    else:
        print(f"{engine.name} is {'running' if running else 'not running'}")
        print(f"position: {report['position'] or 'none yet'}")
        if lag is not None:
            print(f"log behind it: {lag:,} bytes")
        for table, snapshot in report["snapshots"].items():
            print(printable(table) + ("" if snapshot == "none" else f": snapshot {snapshot}"))
    return 0 if running else 1


def snapshot(arguments: Namespace) -> int:
    target = Target(arguments)
    engine, store = _stored_engine(target), target.engine._store
    with closing(store):
        captured = [str(table) for table in _checkpoint(engine).tables]
        if target.is_url and captured:  # The URL does not tell what the engine captures.
            engine = Engine(
                engine._settings.source, name=engine.name, tables=captured, offsets=store
            )
        engine.snapshot(*target.tables)
        if not arguments.wait:
            print(f"Requested. {engine.name} reads the rows now, or at its next start.")
            return 0
        _await_snapshots(engine)
    print("The rows have been read and handled.")
    return 0


def _await_snapshots(engine: Engine) -> None:
    mailbox, lease = Mailbox(engine._store, engine.name), Lease(engine._store, engine.name)
    seen: set[object] = set()
    finished = {"finished": 0}
    with progress(finished.copy, " tables"):
        while True:
            # In this order, since a request is removed only after its tables are stored as pending.
            waiting = {table for request in mailbox.pending() for table in request.tables}
            waiting |= {name for name, t in _checkpoint(engine).tables.items() if t.unfinished}
            if not waiting:
                return
            seen |= waiting
            finished["finished"] = len(seen) - len(waiting)
            if lease.is_free() and time.monotonic() - (lease.vacant_since or 0) > _HANDOVER_SECONDS:
                raise CDCError(f"Nothing runs {engine.name}. It reads the rows at its next start.")
            time.sleep(POLL_SECONDS)


def drop(arguments: Namespace) -> int:
    engine = _stored_engine(Target(arguments))
    if not arguments.yes:
        loss = f"{engine.name} will lose its position, and every change that it has not handled."
        if not sys.stdin.isatty():
            raise ConfigurationError(f"{loss} Pass --yes to go ahead.")
        print(f"{loss} Drop it? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return 1
    engine.drop()
    print(f"Nothing of {engine.name} is left.")
    return 0


def _stored_engine(target: Target) -> Engine:
    engine = target.engine
    if engine._settings.ephemeral:
        raise ConfigurationError("That engine is ephemeral, so nothing of it is stored.")
    return engine


def _checkpoint(engine: Engine) -> state.Checkpoint:
    kind = engine._settings.source.kind
    stored = state.decode(engine._store.load(engine.name), kind, engine.name)
    if stored is None:
        raise ConfigurationError(
            f"No position is stored for {engine.name!r}. Check the name, the database and the "
            "offset store, or run the engine first."
        )
    return stored


def _is_running(engine: Engine) -> bool:
    """Takes a few seconds, since only a renewal tells a live owner from a dead one."""
    lease = Lease(engine._store, engine.name)
    while not lease.is_free():
        if lease.owner_is_alive:
            return True
        time.sleep(POLL_SECONDS)
    return False
