"""SQLite's side of the `Reader` interface. It writes only when there is something to change."""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Final

from cdc_engine.commits import Json
from cdc_engine.errors import CDCError, PositionLost, SourceUnavailable, raise_problems
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Batch, Capture, Chunk, Context, Reader, Scan
from cdc_engine.sources.sqlite import catalog
from cdc_engine.sources.sqlite.changes import Decoder
from cdc_engine.sources.sqlite.connection import connect, explained, transaction
from cdc_engine.sources.sqlite.registry import Registry
from cdc_engine.sources.sqlite.scanner import Scanner
from cdc_engine.sources.sqlite.triggers import CHANGES
from cdc_engine.sources.unlogged import EPHEMERAL_SECONDS, Origin, new_token, refuse_start_at
from cdc_engine.tables import Table, TableName

_POLL_SECONDS: Final = 0.01
_PRUNE_SECONDS: Final = 2.0


class SQLiteReader(Reader):
    _decoder: Decoder
    _capture: Capture

    @explained()
    def __init__(self, path: Path, context: Context) -> None:
        self._context = context
        self._name = f"/{new_token()}" if context.ephemeral else context.name
        self._connection = connect(path)
        self._origin = Origin("sqlite", context.topic_prefix, path.name)
        self._registry = Registry(self._connection)
        self._scanner = Scanner(self._connection, self._origin)
        self._token = ""
        self._handled = self._pruned = 0
        self._pruned_at = time.monotonic()

    @explained()
    def list_tables(self) -> Listing:
        return catalog.list_tables(self._connection)

    def check(self, capture: Capture) -> None:
        others = self.list_tables().by_name_only
        raise_problems(
            [
                f"{table} is a view or a virtual table, on which triggers see no changes. Capture "
                "the tables behind it, or use PollingSource."
                for table in capture.tables
                if table in others
            ]
        )

    @explained()
    def describe(self, table: TableName) -> Table:
        return self._scanner.describe(table.name)

    @explained()
    def check_unclaimed(self) -> None:
        if self._registry.reader(self._name):
            raise PositionLost(
                f"The database keeps changes for {self._name!r}, but the offset store has no "
                "position for it. Check offsets=."
            )

    @explained()
    def create(self, capture: Capture, start_at: Any) -> Json:
        refuse_start_at(start_at)
        with transaction(self._connection, "IMMEDIATE"):
            self._registry.reader(self._name)  # Refuses a newer format.
            token, last = self._registry.register(self._name, self._expiry())
            self._registry.follow(self._name, [table.name for table in capture.tables])
        return {"token": token, "id": last}

    @explained()
    def open(self, capture: Capture, position: Json) -> None:
        self._capture, self._token = capture, position["token"]
        with transaction(self._connection):
            if not self._entry()[2] <= position["id"] <= self._registry.last_change():
                raise PositionLost("The database or the offsets were restored from a backup.")
            self._handled = self._pruned = self._entry()[2]
        self._decoder = Decoder(self._origin, position, self._table_of)

    @explained()
    def track(self, capture: Capture, known: Mapping[TableName, Json]) -> Mapping[TableName, Json]:
        names, registry = sorted(table.name for table in capture.tables), self._registry
        while True:
            with transaction(self._connection):
                listed = self._entry()[1]
                shapes = [shape for name in names if (shape := registry.current(name))]
                complete = listed == names and len(shapes) == len(names)
                if complete and not any(map(registry.is_outdated, shapes)):
                    return {TableName(catalog.NAMESPACE, s.name): s.generation for s in shapes}
            with transaction(self._connection, "IMMEDIATE"):
                self._entry()
                registry.follow(self._name, names)

    @explained()
    def read(self, timeout: float) -> Batch | None:
        deadline = time.monotonic() + timeout
        while True:
            with transaction(self._connection):
                if not self._registry.exists():
                    raise PositionLost("The change table is gone.")
                query = f"SELECT * FROM {CHANGES} WHERE id > ? ORDER BY id"
                with closing(self._connection.execute(query, [self._decoder.last])) as rows:
                    batch = self._decoder.batch(rows)
            left = deadline - time.monotonic()
            if batch or left <= 0 or self._context.stopping.wait(min(left, _POLL_SECONDS)):
                return batch

    def confirm(self, position: Json) -> None:
        self._handled = position["id"]
        self.keep_alive()

    def keep_alive(self) -> None:
        waited = time.monotonic() - self._pruned_at
        renew = self._context.ephemeral and waited > EPHEMERAL_SECONDS / 4
        if renew or (self._handled != self._pruned and waited > _PRUNE_SECONDS):
            self._pruned_at = time.monotonic()
            with suppress(SourceUnavailable):  # The application is writing. It can wait.
                self._prune()

    @explained()
    def mark(self) -> Json:
        return self._registry.last_change()

    def reached(self, mark: Json) -> bool:
        return bool(self._decoder.last >= mark)

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        return self._scanner.scan(scan)

    @explained()
    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        return self._scanner.beyond(events, cursor)

    @explained()
    def drop(self) -> None:
        with transaction(self._connection, "IMMEDIATE"):
            self._registry.remove(self._name)

    def close(self) -> None:
        with suppress(CDCError):
            if self._context.ephemeral and self._token:
                self.drop()
            elif self._handled != self._pruned:
                self._prune()
        self._connection.close()

    @explained()
    def _prune(self) -> None:
        with transaction(self._connection, "IMMEDIATE"):
            self._entry()
            self._registry.prune(self._name, self._handled, self._expiry())
        self._pruned = self._handled

    def _entry(self) -> tuple[str, list[str], int]:
        entry = self._registry.reader(self._name)
        if entry is None or entry[0] != self._token:
            raise PositionLost("The database no longer keeps changes for this position.")
        return entry

    def _expiry(self) -> float | None:
        return time.time() + EPHEMERAL_SECONDS if self._context.ephemeral else None

    def _table_of(self, id: int) -> Table | None:
        shape = self._registry.shape(id)
        table = shape.definition.table(shape.name, self._context.topic_prefix)
        return table if self._capture.selection.matches(table.name) else None
