"""The trigger source's side of the `Reader` interface. Snapshots are those of the log source."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import Any, Final

import orjson
import psycopg

from cdc_engine.commits import Json
from cdc_engine.errors import CDCError, DecodeError, PositionLost, SourceUnavailable, raise_problems
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Batch, Capture, Chunk, Context, Drift, Reader, Scan
from cdc_engine.sources.postgres import catalog, partitions
from cdc_engine.sources.postgres.commit import Origin
from cdc_engine.sources.postgres.connection import (
    Connection,
    Server,
    explained,
    give_up_after,
    quote,
)
from cdc_engine.sources.postgres.decoder import Attribute
from cdc_engine.sources.postgres.lsn import includes
from cdc_engine.sources.postgres.rows import unescape
from cdc_engine.sources.postgres.scanner import Scanner
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.sources.postgres.triggers.changes import Round, RowShape
from cdc_engine.sources.postgres.triggers.registry import CHANNEL, Registry
from cdc_engine.sources.postgres.whole_rows import Everything, WholeLayouts
from cdc_engine.sources.unlogged import EPHEMERAL_SECONDS, refuse_start_at
from cdc_engine.tables import Table, TableName

_POLL_SECONDS: Final = 0.5
_PRUNE_SECONDS: Final = 2.0
_GOODBYE_SECONDS: Final = 1.0
_SURVEY: Final = """
SELECT c.relkind IN ('r', 'p') AND NOT c.relispartition, pg_has_role(c.relowner, 'USAGE')
  FROM pg_class c WHERE c.oid = %s::oid
"""


class TriggerReader(Reader):
    @explained()
    def __init__(self, server: Server, context: Context, reload_partitions: bool) -> None:
        self._context = context
        self._reload_partitions = reload_partitions
        self._sessions = sessions = Sessions(server, context)
        self._registry = Registry(sessions.main, context.name, context.ephemeral)
        self._origin = Origin(context.topic_prefix, sessions.main.info.dbname, {})
        self._layouts = WholeLayouts(sessions)
        self._scanner = Scanner(sessions, self._layouts, Everything(sessions), self._origin, 0)
        self._shapes: dict[tuple[int, bytes, int], RowShape | None] = {}
        self._position: Json = None
        self._round: Round | None = None
        # A mark is the number of the next round that starts from a new snapshot.
        self._begun = self._finished = self._awaited = 0
        self._poll_at = 0.0
        self._handled = self._pruned = ""
        self._pruned_at = monotonic()

    @cached_property
    def _listener(self) -> Connection:
        connection = self._sessions.connect(lock_timeout=0)
        connection.rows(f"LISTEN {CHANNEL}")
        return connection

    @cached_property
    def _copier(self) -> Connection:
        return self._sessions.connect(lock_timeout=0)

    @explained()
    def list_tables(self) -> Listing:
        return catalog.list_tables(self._sessions.main, None, self._sessions.default_schema)

    @explained()
    def check(self, capture: Capture) -> None:
        raise_problems([fault for table in capture.tables for fault in self._faults(table)])

    @explained()
    def describe(self, table: TableName) -> Table:
        return self._layouts.of_table(catalog.table_by_name(self._sessions.main, table)).table

    @explained()
    def check_unclaimed(self) -> None:
        if self._registry.entry():
            raise PositionLost(
                f"The database keeps changes for {self._context.name!r}, but the offset store has "
                "no position for it. Check offsets=."
            )

    @explained()
    def create(self, capture: Capture, start_at: Any) -> Json:
        refuse_start_at(start_at)
        self._registry.entry()  # Refuses a newer format.
        token, snapshot = self._registry.register(capture.tables)
        return {"system": self._system(), "token": token, "done": snapshot}

    @explained()
    def open(self, capture: Capture, position: Json) -> None:
        self._position, self._layouts.selection = position, capture.selection
        if position["system"] != self._system():
            raise PositionLost("The stored position belongs to another PostgreSQL server.")
        self._handled = self._pruned = self._require_entry()
        now = self._sessions.main.value("SELECT pg_current_snapshot()::text")
        newest = position.get("goal", position["done"])
        if not (includes(position["done"], self._pruned) and includes(now, newest)):
            raise PositionLost("The database or the offsets were restored from a backup.")

    @explained()
    def track(self, capture: Capture, known: Mapping[TableName, Json]) -> Mapping[TableName, Json]:
        self._require_entry()
        tokens = self._registry.follow(capture.tables)
        if gone := [table for table in capture.tables if table not in tokens]:
            raise SourceUnavailable(f"{gone[0]} has just been dropped or renamed.")
        everything = {**known, **tokens}.items()
        self._layouts.names_by_oid = {token[0]: name for name, token in everything if token}
        return tokens

    @explained()
    def drift(self, table: TableName, known: Json, token: Json) -> Drift:
        if known[:2] != token[:2]:
            return "gap"
        reload = self._reload_partitions
        return partitions.drift(self._sessions.main, table, known[2], token[2], reload)

    @explained()
    def read(self, timeout: float) -> Batch | None:
        if self._round is None:
            wait = 0 if self._awaited > self._begun else min(timeout, self._poll_at - monotonic())
            woken = list(self._listener.notifies(timeout=max(wait, 0), stop_after=1))
            if not (woken or self._awaited > self._begun or monotonic() >= self._poll_at):
                return None
            self._poll_at = monotonic() + _POLL_SECONDS
            self._begun += "goal" not in self._position
            self._round = Round(self._copier, self._origin, self._position, self._shape_of)
        batch = self._round.batch()
        if self._round.is_over:
            self._round, self._finished = None, self._begun
            if batch and self._context.ephemeral:  # If it had expired, rows may have been pruned.
                self._require_entry()
        if batch:
            self._position = batch.position
        return batch

    def confirm(self, position: Json) -> None:
        self._handled = position["done"]
        self.keep_alive()

    @explained()
    def keep_alive(self) -> None:
        if "_listener" in vars(self) and list(self._listener.notifies(timeout=0)):
            self._poll_at = 0.0  # Unread ones would fill the server's queue, and fail commits.
        waited = monotonic() - self._pruned_at
        renew = self._context.ephemeral and waited > EPHEMERAL_SECONDS / 4
        if renew or (self._handled != self._pruned and waited > _PRUNE_SECONDS):
            self._prune()

    def mark(self) -> Json:
        self._awaited = self._begun + 1
        return self._awaited

    def reached(self, mark: Json) -> bool:
        return bool(self._finished >= mark)

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        return self._scanner.scan(scan)

    @explained()
    def end_scans(self) -> None:
        self._scanner.end_view()

    @explained()
    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        return self._scanner.beyond(events, cursor)

    @explained()
    def drop(self) -> None:
        self._registry.remove()

    def close(self) -> None:
        self._sessions.close_all_but_main()
        self._sessions.main.on_silence = give_up_after(_GOODBYE_SECONDS)
        with suppress(psycopg.Error, CDCError):
            if self._context.ephemeral and self._position:
                self._registry.remove()
            elif self._handled != self._pruned:
                self._prune()
        self._sessions.close()

    def _prune(self) -> None:
        self._require_entry()
        self._registry.prune(self._handled)
        self._pruned, self._pruned_at = self._handled, monotonic()

    def _system(self) -> str:
        return str(self._sessions.main.value("SELECT system_identifier FROM pg_control_system()"))

    def _require_entry(self) -> str:
        entry = self._registry.entry()
        if entry is None or entry[0] != self._position["token"]:
            raise PositionLost("The database no longer keeps changes for this position.")
        return entry[2]

    def _faults(self, table: TableName) -> Iterator[str]:
        main = self._sessions.main
        info = catalog.table_by_name(main, table)
        is_table, is_ours = main.rows(_SURVEY, [info.oid])[0]
        if not is_table:
            yield f"{table} is a view or a partition. Capture its table, or use PollingSource."
        elif not is_ours:
            role = quote(main.info.user)
            yield f"Triggers need the owner. Run: ALTER TABLE {quote(*table)} OWNER TO {role};"
        elif info.deferrable:
            yield f"{table} has a deferrable key, whose swaps triggers cannot order. Use the log."

    def _shape_of(self, oid: int, columns: bytes, count: int) -> RowShape | None:
        if (key := (oid, columns, count)) not in self._shapes:
            self._shapes[key] = self._build_shape(oid, orjson.loads(unescape(columns)), count)
        return self._shapes[key]

    def _build_shape(self, oid: int, columns: list[list[str]], count: int) -> RowShape | None:
        info = catalog.table_by_oid(self._sessions.main, oid)
        name = self._layouts.names_by_oid.get(oid) or (info.name if info else None)
        if name is None or not self._layouts.selection.matches(name):
            return None
        attributes = [Attribute(n, int(type), int(modifier), True) for n, type, modifier in columns]
        today = info.columns if info else []
        if count and count != len(attributes):  # The writer's snapshot was older than a migration.
            attributes = [Attribute(c.name, c.type_oid, c.typmod, True) for c in today]
            if count != len(attributes):
                raise DecodeError(f"A change to {name} fits neither its old nor its new columns.")
        virtual = {column.name for column in today if column.generated == "v"}
        places = [place for place, each in enumerate(attributes) if each.name not in virtual]
        order = {column.name: column.number for column in today}
        if all(attributes[place].name in order for place in places):  # A partition's may differ.
            places.sort(key=lambda place: order[attributes[place].name])
        chosen = [attributes[place] for place in places]
        return RowShape(self._layouts.of_attributes(oid, name, info, chosen), places)
