"""The replication slot, and whether the server's log still continues from a position.

PostgreSQL accepts a start before the slot, or beyond the end of its WAL, and then skips changes
without a word. So all of that is checked here.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import Any, Final, NamedTuple

import psycopg

from cdc_engine.commits import Json
from cdc_engine.errors import (
    AlreadyRunning,
    ConfigurationError,
    OffsetStoreError,
    PositionLost,
    SourceUnavailable,
)
from cdc_engine.sources.postgres.connection import Connection, quote
from cdc_engine.sources.postgres.lsn import format_lsn, parse_lsn
from cdc_engine.sources.postgres.sessions import Sessions

_SLOT: Final = """
SELECT s.confirmed_flush_lsn::text,
       s.wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
       s.plugin = 'pgoutput' AND s.database = current_database(), s.active_pid, a.application_name
  FROM pg_replication_slots s LEFT JOIN pg_stat_activity a ON a.pid = s.active_pid
 WHERE s.slot_name = %s
"""
_RELEASE_SECONDS: Final = 3.0
_BLOCKED_SECONDS: Final = 0.5


class SlotInfo(NamedTuple):
    confirmed: str | None
    invalidated: bool | None
    fits: bool | None
    holder: int | None
    holder_name: str | None


class Slot:
    def __init__(
        self, sessions: Sessions, name: str, given: bool, timeout: float, own_senders: set[int]
    ) -> None:
        self.name = name
        self.given = given
        self._sessions = sessions
        self._timeout = timeout
        self._own_senders = own_senders

    @cached_property
    def connection(self) -> Connection:
        return self._sessions.connect(self._timeout, replication="database")

    @cached_property
    def system(self) -> tuple[str, int, int]:
        """The system id, the timeline and the end of the WAL."""
        try:
            system, timeline, end, _ = self.connection.rows("IDENTIFY_SYSTEM")[0]
        except psycopg.errors.SyntaxError as error:
            raise self._sessions.server.refusal(error) from None
        return system, int(timeline), parse_lsn(end)

    @cached_property
    def on_standby(self) -> bool:
        return bool(self._sessions.main.value("SELECT pg_is_in_recovery()"))

    def identity(self) -> dict[str, Any]:
        identity = {"system": self.system[0], "timeline": self.system[1], "slot": self.name}
        return {**identity, "standby": True} if self.on_standby else identity

    def info(self) -> SlotInfo | None:
        rows = self._sessions.main.rows(_SLOT, [self.name])
        return SlotInfo(*rows[0]) if rows else None

    def create(self, export: bool, failover: bool) -> tuple[int, str | None]:
        """Its first LSN, and a snapshot that lasts until this connection's next command."""
        temporary = self._sessions.context.ephemeral
        options = "EXPORT_SNAPSHOT" if export else "NOEXPORT_SNAPSHOT"
        if failover and self._sessions.version >= 17 and not temporary and not self.on_standby:
            options = f"(SNAPSHOT '{'export' if export else 'nothing'}', FAILOVER)"
        kind = "TEMPORARY LOGICAL" if temporary else "LOGICAL"
        usual, asked_at = self.connection.on_silence, monotonic()

        def report_blockers(seconds: float) -> None:
            nonlocal asked_at
            usual(seconds)
            if monotonic() - asked_at > _BLOCKED_SECONDS:
                asked_at = monotonic()
                self._sessions.context.report(self._blockers())

        self.connection.on_silence = report_blockers
        try:
            command = f"CREATE_REPLICATION_SLOT {quote(self.name)} {kind} pgoutput {options}"
            _, lsn, snapshot, _ = self.connection.rows(command)[0]
        except psycopg.errors.LockNotAvailable:
            raise SourceUnavailable(
                f"A write transaction stayed open for over slot_timeout={self._timeout:g} s, and "
                "the slot cannot be created until it ends."
            ) from None
        finally:
            self.connection.on_silence = usual
        return parse_lsn(lsn), snapshot

    def existing_start(self, start_at: Any) -> int:
        wanted = None if start_at in (None, "slot") else parse_lsn(start_at)
        info = self.info()
        if not info or not info.confirmed or info.invalidated:
            raise ConfigurationError(
                f"There is no usable slot {self.name!r}, and PostgreSQL can only start from a slot "
                "that already holds the WAL. Pass PostgresSource(url, slot=..., publication=...), "
                "or leave out start_at."
            )
        first = parse_lsn(info.confirmed)
        return first if wanted is None else wanted

    def verify(self, position: Json) -> None:
        try:
            lsn, timeline, system = int(position["lsn"]), position["timeline"], position["system"]
            delivered = max(lsn, position["open"][0] + 1 if "open" in position else 0)
        except (TypeError, KeyError, ValueError, IndexError):
            raise OffsetStoreError("The stored position is corrupt. Call engine.drop().") from None
        if self._sessions.context.ephemeral and position["slot"] != self.name:
            raise PositionLost("An ephemeral engine's temporary slot ended with its connection.")
        if system != self.system[0]:
            raise PositionLost("The stored position belongs to another PostgreSQL server.")
        # A standby that we read from may have been promoted under us, with no fork in what we saw.
        if timeline != self.system[1] and not position.get("standby"):
            fork = self._fork_from(timeline)
            if delivered > fork:
                raise PositionLost(
                    "After a failover or restore, the server's history ends at "
                    f"{format_lsn(fork)}, "
                    f"before the stored position {format_lsn(delivered)}."
                )
        if delivered > self.system[2]:
            raise PositionLost(
                f"The server's WAL ends before the position {format_lsn(delivered)}."
            )
        self.release()
        self.verify_start(lsn)

    def verify_start(self, lsn: int) -> None:
        info = self.info()
        if info is None or not info.fits:
            raise PositionLost(f"The replication slot {self.name!r} is gone.")
        if info.invalidated:
            raise PositionLost(
                f"The server invalidated the slot {self.name!r}; see max_slot_wal_keep_size."
            )
        if parse_lsn(info.confirmed or 0) > lsn:
            raise PositionLost(
                f"The slot {self.name!r} is at {info.confirmed}, past the position "
                f"{format_lsn(lsn)}: it was advanced or recreated, or the offsets were restored."
            )

    def release(self) -> None:
        """Wait for an earlier connection to let go, and end it if it can only be a stale one."""
        deadline, sessions = monotonic() + _RELEASE_SECONDS, self._sessions
        own = self.connection.info.backend_pid
        while (info := self.info()) and info.holder not in (None, own):
            ours = info.holder_name == sessions.application_name
            if ours and (sessions.context.exclusive or info.holder in self._own_senders):
                with suppress(psycopg.errors.InsufficientPrivilege):
                    sessions.main.rows("SELECT pg_terminate_backend(%s)", [info.holder])
            if monotonic() > deadline:
                raise AlreadyRunning(f"Process {info.holder} is reading the slot {self.name!r}.")
            sessions.pause(0.02)

    def note_streaming(self) -> None:
        self._own_senders.clear()
        self._own_senders.add(self.connection.info.backend_pid)

    def drop(self) -> None:
        if not self.given and self.info():
            self.release()
            self._sessions.main.rows("SELECT pg_drop_replication_slot(%s)", [self.name])

    def _fork_from(self, timeline: int) -> int:
        if timeline < self.system[1]:
            history = self.connection.rows(f"TIMELINE_HISTORY {self.system[1]}")[0][1]
            for line in history.splitlines():
                if line.split()[:1] == [str(timeline)]:
                    return parse_lsn(line.split()[1])
        return 0

    def _blockers(self) -> str:
        pid = self.connection.info.backend_pid
        pids = self._sessions.main.value("SELECT pg_blocking_pids(%s)", [pid])
        who = f"of process {', '.join(map(str, pids))}" if pids else "on the server"
        return f"the open transaction {who} to end, before the slot can be created"
