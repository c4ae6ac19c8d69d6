"""What every kind of target does, and the claims that keep it from writing where it must not."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

import orjson

from cdc_engine.errors import (
    CDCError,
    ConfigurationError,
    OffsetStoreUnavailable,
    SourceUnavailable,
)
from cdc_engine.events import ChangeEvent
from cdc_engine.offsets.base import SharedStore, new_version
from cdc_engine.runtime.plan import Transform
from cdc_engine.sinks.replication.comparison import Comparison
from cdc_engine.sinks.replication.peers import Peer, peer_of
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.tables import TableName

_CLAIM_VERSION: Final = 1


class TargetError(CDCError):
    """The target cannot hold a value or refuses a row. The position stays before that change."""


@dataclass(frozen=True)
class Job:
    source: Source
    name: str
    transforms: tuple[Transform, ...]
    overwrite: bool
    two_way: bool
    read_again: Callable[[TableName, dict[str, Any] | None], None]
    """Stores a request for a snapshot of that table, or of the rows that match."""

    def reader(self) -> closing[Reader]:
        return closing(self.source.connect(Context(self.name, self.name)))

    @cached_property
    def peer(self) -> Peer:
        return peer_of(self.source)


def digest(*parts: object) -> str:
    """For names that must fit any server's limits."""
    return hashlib.sha256(orjson.dumps([str(part) for part in parts])).hexdigest()[:24]


class Replica(ABC):
    """The target's side. `write` and the snapshot methods run inside `call`."""

    def __init__(self, job: Job, store: SharedStore, peer: Peer | None) -> None:
        self.job = job
        self.store = store
        self._peer = peer

    @abstractmethod
    def write(self, events: list[ChangeEvent]) -> None: ...

    @abstractmethod
    def begin_snapshot(self, table: TableName) -> None:
        """Note every row that the target has as stale, until a write touches it."""

    @abstractmethod
    def end_snapshot(self, table: TableName) -> None:
        """Delete the rows that are still stale."""

    @abstractmethod
    def compare(self, table: TableName, chunks: Iterable[list[ChangeEvent]]) -> Comparison: ...

    @abstractmethod
    def check(self, tables: list[TableName]) -> None:
        """Outside a call: refuse a first snapshot that `claim` would refuse."""

    @abstractmethod
    def forget(self) -> None:
        """Drop what is remembered of the target, whose last changes may have been undone."""

    def enter(self) -> None:
        return

    def caught_up(self, tables: Callable[[], list[TableName]]) -> None:
        return

    def drop(self) -> None:
        return

    @contextmanager
    def call(self) -> Iterator[None]:
        try:
            self.enter()
            yield
        except Exception as error:
            self.forget()
            if isinstance(error, SourceUnavailable):  # From a handler, only this one is retried.
                raise OffsetStoreUnavailable(str(error)) from None
            raise

    def check_claim(
        self, store: SharedStore, table: TableName, copy: TableName, replaces_rows: bool
    ) -> None:
        job, old = self.job, _claim_in(store.load(_claim_key(copy)))
        if job.overwrite:
            return
        ours = old and (old["name"] == job.name or old["source"] == job.peer.identity)
        if ours and old["table"] != list(table):
            raise ConfigurationError(
                f"{TableName(*old['table'])} and {table} would both be copied to {copy.name}. "
                "Leave one out of the tables. If it is gone, pass --overwrite (overwrite=True)."
            )
        if replaces_rows and not ours:
            raise ConfigurationError(
                f"The target's table {copy.name} has rows that were not copied from this source, "
                "and a snapshot would delete them. Check the order of source and target. To "
                "replace them, pass --overwrite (overwrite=True); to apply only new changes, "
                "start a new name with --snapshot never."
            )

    def claim(
        self, store: SharedStore, table: TableName, copy: TableName, replaces_rows: bool
    ) -> None:
        """Record in the target that `copy` is a copy of `table`, or refuse to make it one."""
        job, key = self.job, _claim_key(copy)
        self.check_claim(store, table, copy, replaces_rows)
        claim = {"version": _CLAIM_VERSION, "name": job.name, "table": list(table)}
        claim |= {"source": job.peer.identity, "two_way": job.two_way, "token": new_version()}
        store.save(key, orjson.dumps(claim))
        if not self._peer:
            return
        theirs = _claim_in(job.peer.stored(table.namespace, _claim_key(table)))
        if theirs == claim:
            store.delete(key)
            raise ConfigurationError("The source and the target are the same database.")
        if (theirs.get("name"), theirs.get("source")) == (job.name, job.peer.identity):
            raise ConfigurationError(
                f"{table} is itself a copy that {job.name!r} made. Name one database in the "
                "source's URL, or leave the target's out of the tables."
            )
        if (
            theirs.get("source") == self._peer.identity
            and not (job.two_way and theirs["two_way"])
            and job.peer.stored(table.namespace, theirs["name"])
        ):
            raise ConfigurationError(
                f"{theirs['name']!r} copies {table} the other way, so each change would go round "
                "for ever. Drop it, or between PostgreSQL databases run both directions with "
                "--two-way (two_way=True)."
            )


def _claim_key(table: TableName) -> str:
    return f"/copies/{digest(*table)}"


def _claim_in(record: bytes | None) -> dict[str, Any]:
    claim: dict[str, Any] = orjson.loads(record or b"{}")
    if claim and claim["version"] != _CLAIM_VERSION:
        raise ConfigurationError("A newer cdc_engine has copied this table. Upgrade this one.")
    return claim
