"""An engine whose handlers write to another database, which also keeps its position."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, Final

from cdc_engine import urls
from cdc_engine.engine import Engine
from cdc_engine.errors import (
    ConfigurationError,
    HandlerError,
    OffsetStoreUnavailable,
    SourceUnavailable,
)
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import SchemaChange, SnapshotEvent
from cdc_engine.registry import Names
from cdc_engine.runtime.plan import ErrorPolicy, Plan, SnapshotMode, Transform
from cdc_engine.runtime.surroundings import STOP_TIMEOUT
from cdc_engine.sinks.replication.comparison import Comparison
from cdc_engine.sinks.replication.replica import Job, Replica
from cdc_engine.sinks.replication.reshaping import guarded
from cdc_engine.sources import source_from_url
from cdc_engine.sources.base import Reader, Scan, Source
from cdc_engine.tables import TableName

# Each batch costs a commit on the target. The runtime bounds its bytes.
_BATCH_ROWS: Final = 10_000


class Replication(Engine):
    """Copies the source's tables into `target`, a URL, and keeps them up to date.

    `overwrite` allows a snapshot into tables that hold other rows, which it deletes. `two_way` is
    for both directions of a sync between two PostgreSQL databases. The rest is as for `Engine`.
    """

    def __init__(
        self,
        source: str | Source,
        target: str,
        *,
        name: str,
        tables: Names | None = None,
        snapshot: SnapshotMode = "initial",
        transforms: Transform | Iterable[Transform] = (),
        on_error: ErrorPolicy | None = None,
        start_at: Any = None,
        overwrite: bool = False,
        two_way: bool = False,
    ) -> None:
        source = source_from_url(source) if isinstance(source, str) else source
        if not isinstance(source, Source) or not isinstance(target, str):
            raise ConfigurationError("Pass the source and the target as URLs.")
        steps = tuple(guarded([transforms] if callable(transforms) else list(transforms)))
        job = Job(source, name, steps, overwrite, two_way, self._read_again)
        self._replica = _replica_for(target, job)
        self._policy = on_error
        self._foreground = False
        self.interrupted = False
        """Whether `stop()` or a signal ended the last run, which may then not have caught up."""
        self._rereads = 0
        self._requested: set[TableName] = set()
        super().__init__(
            source,
            name=name,
            tables="*" if tables is None else tables,
            offsets=self._replica.store,
            snapshot=snapshot,
            transforms=steps,
            on_error=self._decide,
            start_at=start_at,
        )
        self.on_batch(max_size=_BATCH_ROWS)(self._write)
        self.on_snapshot(self._follow_snapshot)
        self.on_schema_change(self._follow_schema)

    def __repr__(self) -> str:
        return f"Replication({self._settings.source!r}, {self.offsets!r}, name={self.name!r})"

    def run(self, until_caught_up: bool = False, timeout: float | None = None) -> None:
        self._check_first_start()
        self._foreground, self.interrupted = True, False
        try:
            if until_caught_up:
                self._catch_up(
                    lambda left: Engine.run(self, until_caught_up=True, timeout=left), timeout
                )
            else:
                super().run(timeout=timeout)
        finally:
            self._foreground = False

    def start(self) -> None:
        self._check_first_start()
        self.interrupted = False
        super().start()

    def stop(self, timeout: float | None = STOP_TIMEOUT) -> None:
        self.interrupted = True
        super().stop(timeout)

    def wait_caught_up(self, timeout: float | None = None) -> None:
        self._catch_up(super().wait_caught_up, timeout)

    def verify(self) -> list[Comparison]:
        """Read both sides, and compare each table's rows. A change in flight is a difference."""
        with self._replica.job.reader() as reader:
            tables = self._tables(reader, with_transforms=True)
            return [self._replica.compare(name, self._scan(reader, name)) for name in tables]

    def drop(self) -> None:
        """Remove what this name keeps on both servers. The target keeps its tables and rows."""
        super().drop()
        self._replica.drop()

    def _check_first_start(self) -> None:
        """Refusing only at the snapshot would leave a slot behind, on what may be no source."""
        settings = self._settings
        self._require_stopped("Stop it before starting it again.")
        if settings.snapshot != "never" and settings.start_at is None:
            passing = suppress(SourceUnavailable, OffsetStoreUnavailable)  # The engine will wait.
            with passing, closing(self._replica.store) as store:
                if store.load(self.name) is None:
                    self._replica.check(self._captured())

    def _catch_up(self, attempt: Callable[[float | None], None], timeout: float | None) -> None:
        """A change can call for a snapshot after the engine has decided that it is the last."""
        started, rereads = time.monotonic(), -1
        while rereads != self._rereads:
            rereads = self._rereads
            attempt(timeout and max(timeout - (time.monotonic() - started), 0))
            if self.interrupted:
                return
        self._replica.caught_up(self._captured)

    def _write(self, events: list[ChangeEvent]) -> None:
        with self._replica.call():
            self._replica.write(events)

    def _follow_snapshot(self, notice: SnapshotEvent) -> None:
        if notice.partial:
            return
        table = TableName(notice.namespace, notice.table)
        with self._replica.call():
            if notice.phase == "begin":
                self._requested.discard(table)
                self._replica.begin_snapshot(table)
            else:
                self._replica.end_snapshot(table)

    def _follow_schema(self, change: SchemaChange) -> None:
        if change.after.items() - change.before.items():
            with self._replica.call():
                self._read_again(TableName(change.namespace, change.table), None)

    def _read_again(self, table: TableName, where: dict[str, Any] | None) -> None:
        """The log does not show what a new column's default, or a new type, did to old rows."""
        if where is None and table in self._requested:
            return
        # With writers on both sides, a snapshot could overwrite the newer row.
        if self._replica.job.two_way or (where is None and self._settings.snapshot == "never"):
            return
        if table in self._captured():
            self.snapshot(str(table), where=where)
            self._rereads += 1
            if where is None:
                self._requested.add(table)

    def _decide(self, error: HandlerError) -> str:
        if isinstance(error.__cause__, OffsetStoreUnavailable):
            return "retry"
        if self._policy:
            return self._policy(error)
        return "stop" if self._foreground else "retry"

    def _captured(self) -> list[TableName]:
        with self._replica.job.reader() as reader:
            return self._tables(reader)

    def _tables(self, reader: Reader, with_transforms: bool = False) -> list[TableName]:
        plan, listing = Plan(self._settings, ()), reader.list_tables()
        plan.resolve(listing)
        capture = plan.capture(listing)
        if with_transforms:
            plan.check_transforms(reader, capture)
        return list(capture.tables)

    def _scan(self, reader: Reader, table: TableName) -> Iterator[list[ChangeEvent]]:
        with closing(reader.scan(Scan(table))) as chunks:
            for chunk in chunks:
                events = chunk.events
                for transform in self._settings.transforms:
                    for event in events:
                        event.transformed = True
                    events = [kept for kept in map(transform, events) if kept is not None]
                yield events


def _replica_for(url: str, job: Job) -> Replica:
    if "://" not in url:
        raise ConfigurationError(
            "The target is a URL, as in postgresql://user:password@host/database or "
            "sqlite:///copy.db."
        )
    scheme, url = urls.normalize(url)
    if scheme not in ("postgresql", "postgres", "mysql", "mariadb", "sqlite", "mongodb"):
        raise ConfigurationError(
            f"{scheme}:// is no target. Use postgresql://, mysql://, sqlite:// or mongodb://."
        )
    if job.source.kind not in ("postgresql", "mysql", "mongodb"):
        raise ConfigurationError("The source must be PostgreSQL, MySQL, MariaDB or MongoDB.")
    if (scheme == "mongodb") != (job.source.kind == "mongodb"):
        raise ConfigurationError(
            "MongoDB replicates to MongoDB, and a SQL database to PostgreSQL, MySQL or SQLite. "
            "For other pairs, write a batch handler."
        )
    if job.two_way and not (scheme.startswith("postgres") and job.source.kind == "postgresql"):
        raise ConfigurationError("Two-way sync needs PostgreSQL on both sides.")
    if scheme == "mongodb":
        from cdc_engine.sinks.replication.mongodb import MongoDBReplica

        return MongoDBReplica(url, job)
    from cdc_engine.sinks.replication.sql import SqlReplica

    return SqlReplica(scheme, url, job)
