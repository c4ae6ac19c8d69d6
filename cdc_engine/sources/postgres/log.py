"""The running stream: batches that are visible and whole, and word back to the server."""

from __future__ import annotations

import time
from time import monotonic
from typing import Final

import psycopg

from cdc_engine.commits import Json
from cdc_engine.errors import PositionLost
from cdc_engine.sources.base import BATCH_BYTES, Batch
from cdc_engine.sources.postgres.commit import Origin
from cdc_engine.sources.postgres.connection import quote
from cdc_engine.sources.postgres.decoder import Decoder
from cdc_engine.sources.postgres.layouts import Layouts
from cdc_engine.sources.postgres.lsn import format_lsn, is_visible
from cdc_engine.sources.postgres.publication import Publication
from cdc_engine.sources.postgres.refetch import Refetcher
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.sources.postgres.slot import Slot
from cdc_engine.sources.postgres.transport import ReplicationStream

# In a backlog, waking for every message costs more than decoding it.
_GATHER_SECONDS: Final = 0.001
_LONGEST_GATHERING: Final = 0.01
_PROBE_SECONDS: Final = 1.0
_NUDGE_SECONDS: Final = 0.02
_REPORT_SECONDS: Final = 1.0


class Log:
    def __init__(
        self,
        sessions: Sessions,
        slot: Slot,
        publication: Publication,
        layouts: Layouts,
        origin: Origin,
        position: Json,
    ) -> None:
        self._sessions = sessions
        self._slot = slot
        self._decoder: Decoder = Decoder(
            origin,
            position,
            lambda relation: layouts.of_relation(relation, self._decoder.base_types),
            sessions.context.messages,
        )
        self._refetcher = Refetcher(sessions, publication)
        self._returned: int = position["lsn"]
        self._snapshot: str | None = None
        self._awaited = 0
        self._awaited_since: float | None = None
        self._read_at = monotonic()
        self._skipped: str | None = None
        slot.connection.add_notice_handler(self._note_warning)
        # Messages are always asked for, so that ordinals do not depend on the handlers.
        names = quote(publication.name).replace("'", "''")
        self._stream = ReplicationStream(
            slot.connection,
            f"START_REPLICATION SLOT {quote(slot.name)} LOGICAL {format_lsn(self._returned)}"
            f" (proto_version '1', publication_names '{names}', messages 'true')",
        )
        slot.note_streaming()
        sessions.while_waiting = lambda: self._stream.keep_alive(self._decoder.lsn)
        slot.verify_start(self._returned)  # Again, now that nobody else can move it.

    def read(self, timeout: float) -> Batch | None:
        batch = self._refetcher.next_part() if self._refetcher.is_busy else self._read(timeout)
        self._read_at = monotonic()
        if batch:
            self._returned = batch.position["lsn"]
        return batch

    def keep_alive(self) -> None:
        self._stream.keep_alive(self._decoder.lsn)
        if monotonic() - self._read_at > _PROBE_SECONDS:
            # A shutdown waits for our unread backlog, and only an ordinary connection hears of it.
            self._read_at = monotonic()
            self._sessions.main.rows("SELECT")

    def confirm(self, lsn: int) -> None:
        self._stream.send_status(max(lsn, self._decoder.lsn), flushed=lsn)

    def finish(self) -> None:
        """Close only once the server has seen the last confirmation, or it might never."""
        self._stream.end()

    def reached(self, mark: int) -> bool:
        if self._returned >= mark:
            return True
        now = monotonic()
        if mark > self._awaited:
            self._awaited, self._awaited_since = mark, now
        elif self._awaited_since and now - self._awaited_since > _NUDGE_SECONDS:
            self._awaited_since = None
            if not self._slot.on_standby:
                # The mark may lie in WAL that nobody would flush soon. An empty commit has it done.
                query = "SELECT pg_current_xact_id() WHERE pg_current_wal_flush_lsn() < %s::pg_lsn"
                self._sessions.main.rows(query, [format_lsn(self._awaited)])
        if not self._decoder.in_backlog:
            self._stream.send_status(self._decoder.lsn, ping=True)
        return False

    def _read(self, timeout: float) -> Batch | None:
        decoder, was_open = self._decoder, self._decoder.is_in_transaction()
        try:
            self._gather(timeout)
        except psycopg.errors.UndefinedObject as error:
            self._skipped = error.diag.message_primary
        except psycopg.errors.ObjectNotInPrerequisiteState as error:
            raise PositionLost(f"PostgreSQL said: {error.diag.message_primary}.") from None
        if self._skipped:
            raise PositionLost(
                f"PostgreSQL said: {self._skipped}. A publication must exist before its slot does, "
                "and for as long."
            )
        unchanged = decoder.lsn == self._returned and was_open == decoder.is_in_transaction()
        if unchanged and not decoder.has_items():
            return None
        batch = decoder.take()
        self._await_visibility(decoder.xids)
        incomplete, decoder.incomplete, decoder.xids = decoder.incomplete, [], []
        if not incomplete:
            return batch
        self._refetcher.hold(batch, incomplete)
        return self._refetcher.next_part()

    def _note_warning(self, notice: psycopg.errors.Diagnostic) -> None:
        """Where a publication is missing, PostgreSQL 18 only warns, and skips the changes."""
        if notice.source_function == "LoadPublications":
            self._skipped = notice.message_primary

    def _gather(self, timeout: float) -> None:
        decoder, stream, started = self._decoder, self._stream, monotonic()
        was_open = decoder.is_in_transaction()
        while decoder.size < BATCH_BYTES:
            messages = stream.receive()
            decoder.feed(messages)
            if decoder.reply_requested:
                decoder.reply_requested = False
                stream.send_status(decoder.lsn)
            waited = monotonic() - started
            has_news = (
                decoder.has_items()
                or (was_open and not decoder.is_in_transaction())
                or decoder.lsn >= self._awaited > self._returned
            )
            if waited > (_LONGEST_GATHERING if has_news else timeout):
                return
            if decoder.in_backlog and (messages or has_news):
                if sum(map(len, messages)) < 1 << 14:
                    time.sleep(_GATHER_SECONDS)
            elif has_news:
                return
            elif not messages:
                stream.idle(timeout - waited, self._sessions.context.stopping)

    def _await_visibility(self, xids: list[int]) -> None:
        """A commit is streamed once it is flushed, which can be before queries see it."""
        started, asked = monotonic(), False
        while xids := [x for x in xids if not (self._snapshot and is_visible(x, self._snapshot))]:
            if asked:
                waited = monotonic() - started
                if waited > _REPORT_SECONDS:
                    self._sessions.context.report(
                        f"transaction {xids[0]} to become visible; is a synchronous standby down?"
                    )
                self._sessions.pause(min(waited / 2, 0.05))
            self._snapshot, asked = (
                self._sessions.main.value("SELECT pg_current_snapshot()::text"),
                True,
            )
