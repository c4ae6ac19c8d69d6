"""PostgreSQL's side of the `Reader` interface."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import psycopg

from cdc_engine.commits import Json
from cdc_engine.errors import CDCError, ConfigurationError, PositionLost, raise_problems
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Batch, Capture, Chunk, Context, Drift, Reader, Scan
from cdc_engine.sources.postgres import catalog, ephemeral, partitions
from cdc_engine.sources.postgres.checks import Checks
from cdc_engine.sources.postgres.commit import Origin
from cdc_engine.sources.postgres.connection import explained
from cdc_engine.sources.postgres.layouts import Layouts
from cdc_engine.sources.postgres.log import Log
from cdc_engine.sources.postgres.lsn import parse_lsn
from cdc_engine.sources.postgres.publication import Publication
from cdc_engine.sources.postgres.scanner import Scanner
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.sources.postgres.slot import Slot
from cdc_engine.tables import Table, TableName

if TYPE_CHECKING:
    from cdc_engine.sources.postgres.source import PostgresSource


def object_name(name: str, database: str) -> str:
    """Slots are shared by a server's databases and have few characters, hence the digest."""
    digest = hashlib.sha256(f"{database}\0{name}".encode()).hexdigest()[:10]
    return f"cdc_{re.sub(r'[^a-z0-9]+', '_', name.lower())[:48]}_{digest}"


class PostgresReader(Reader):
    @explained()
    def __init__(self, source: PostgresSource, context: Context) -> None:
        self._source = source
        self._context = context
        self._sessions = sessions = Sessions(source.server, context)
        self._database = sessions.main.info.dbname
        own = (
            ephemeral.new_name() if context.ephemeral else object_name(context.name, self._database)
        )
        self._slot = Slot(
            sessions, source.slot or own, bool(source.slot), source.slot_timeout, source.senders
        )
        self._publication = Publication(
            sessions, source.publication or own, bool(source.publication), source.lock_timeout
        )
        self._layouts = Layouts(sessions, self._publication)
        self._checks = Checks(sessions, self._slot, self._publication)
        self._position: Json = None
        self._log: Log | None = None
        self._is_temporary = False

    @cached_property
    def _origin(self) -> Origin:
        return Origin(self._context.topic_prefix, self._database, self._slot.identity())

    @cached_property
    def _scanner(self) -> Scanner:
        lsn = self._position["lsn"] if self._position else 0
        return Scanner(self._sessions, self._layouts, self._publication, self._origin, lsn)

    @explained()
    def list_tables(self) -> Listing:
        given = (
            self._source.publication
            if self._publication.given and self._publication.exists()
            else None
        )
        return catalog.list_tables(self._sessions.main, given, self._sessions.default_schema)

    @explained()
    def check(self, capture: Capture) -> None:
        if self._context.ephemeral and self._slot.given:
            raise ConfigurationError("An ephemeral engine makes its own slot. Leave out slot=.")
        server = [] if self._position else self._checks.server()
        raise_problems([*server, *self._checks.tables(capture.tables, capture.snapshots)])

    @explained()
    def advice(self) -> list[str]:
        return list(self._checks.advice())

    @explained()
    def describe(self, table: TableName) -> Table:
        return self._layouts.of_table(catalog.table_by_name(self._sessions.main, table)).table

    @explained()
    def check_unclaimed(self) -> None:
        if not self._slot.given and self._slot.info():
            raise PositionLost(
                f"The slot {self._slot.name!r} exists, but the offset store has no "
                "position for it. "
                "Check offsets=, or go on from the slot by passing its name and its publication's "
                "(the same) to PostgresSource."
            )

    @explained()
    def create(self, capture: Capture, start_at: Any) -> Json:
        if self._slot.given or start_at is not None:
            return self._origin.position(self._slot.existing_start(start_at))
        ephemeral.sweep(self._sessions.main)
        if self._context.ephemeral:
            self._is_temporary = True
            ephemeral.guard(self._slot.connection, self._slot.name)
        origin = self._origin  # Any later command on that connection would end the snapshot.
        self._slot.drop()
        self._publication.create(capture.tables)
        try:
            lsn, exported = self._slot.create(bool(capture.snapshots), self._source.failover)
        except BaseException:
            with suppress(psycopg.Error, CDCError):
                self._publication.drop()
            raise
        self._position = origin.position(lsn)
        if exported:
            self._scanner.adopt(exported)
        return self._position

    @explained()
    def open(self, capture: Capture, position: Json) -> None:
        if position is not self._position:
            self._slot.verify(position)
        self._require_publication()
        self._position = position
        self._layouts.selection = capture.selection

    @explained()
    def track(self, capture: Capture, known: Mapping[TableName, Json]) -> Mapping[TableName, Json]:
        self._require_publication()
        if self._log:  # A reload or a migration can bring these faults at any time.
            raise_problems(
                [*self._checks.synchronous_standby(), *self._checks.identities(capture.tables)]
            )
        tokens = self._publication.follow(capture.tables, known)
        self._layouts.names_by_oid = {
            token[0]: name for name, token in {**known, **tokens}.items() if token
        }
        return tokens

    @explained()
    def drift(self, table: TableName, known: Json, token: Json) -> Drift:
        if not known or not token or known[:3] != token[:3]:
            return "gap"
        reload = self._source.reload_partitions
        return partitions.drift(self._sessions.main, table, known[3], token[3], reload)

    @explained()
    def read(self, timeout: float) -> Batch | None:
        if self._log is None:
            parts = self._sessions, self._slot, self._publication, self._layouts
            self._log = Log(*parts, self._origin, self._position)
        return self._log.read(timeout)

    @explained()
    def keep_alive(self) -> None:
        if self._log:
            self._log.keep_alive()

    @explained()
    def confirm(self, position: Json) -> None:
        if self._log:
            self._log.confirm(position["lsn"])

    @explained()
    def mark(self) -> Json:
        # Not the write or flush position: an asynchronous commit returns before either moves.
        function = (
            "pg_last_wal_replay_lsn" if self._slot.on_standby else "pg_current_wal_insert_lsn"
        )
        return parse_lsn(self._sessions.main.value(f"SELECT {function}()::text"))

    @explained()
    def reached(self, mark: Json) -> bool:
        return self._log is not None and self._log.reached(mark)

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        return self._scanner.scan(scan)

    @explained()
    def end_scans(self) -> None:
        self._scanner.end_view()

    @explained()
    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        return self._scanner.beyond(events, cursor)

    def lag_bytes(self, position: Json) -> int | None:
        return max(0, int(self.mark() - position["lsn"]))

    @explained()
    def drop(self) -> None:
        self._slot.drop()
        self._publication.drop()

    def close(self) -> None:
        if self._log:
            with suppress(psycopg.Error, CDCError):
                self._log.finish()
        self._sessions.close()
        if self._is_temporary:
            ephemeral.remove(self._source.server, self._slot.name, not self._publication.given)

    def _require_publication(self) -> None:
        if not self._publication.exists():
            raise PositionLost(f"The publication {self._publication.name!r} is gone.")
