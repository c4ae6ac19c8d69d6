"""Reads tables page by page in key order. Between pages, a migration can get past."""

from __future__ import annotations

import re
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from cdc_engine.commits import Json
from cdc_engine.errors import SourceUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.base import BATCH_BYTES, Chunk, Scan
from cdc_engine.sources.mysql import failures, keys
from cdc_engine.sources.mysql.catalog import Catalog
from cdc_engine.sources.mysql.connection import Connection, quoted
from cdc_engine.sources.mysql.definitions import Definition
from cdc_engine.sources.mysql.failures import LockTimeout, Refused
from cdc_engine.sources.mysql.positions import Point, SnapshotCommit
from cdc_engine.sources.mysql.rows import QueryLayout
from cdc_engine.sources.mysql.server import Server
from cdc_engine.sources.mysql.shapes import Shapes
from cdc_engine.sources.mysql.views import Unsettled, View, select_from
from cdc_engine.tables import TableName

_FIRST_PAGE_ROWS: Final = 32
_PAGE_GROWTH: Final = 32
_CHUNKS_PER_PAGE: Final = 8
_PROBE_SECONDS: Final = 0.25
_ATTEMPTS: Final = 8
_KEYS_PER_QUERY: Final = 500
_TRANSACTIONAL: Final = re.compile(r"\n\) [^\n]*ENGINE=(InnoDB|ROCKSDB)", re.IGNORECASE)


class Outdated(Exception):
    """The table was changed or replaced after the view was opened."""


@dataclass
class Sight:
    """One table in one view."""

    definition: Definition
    layout: QueryLayout
    point: Point
    inexact: str | None


@dataclass
class Session:
    view: View
    creation_times: dict[TableName, str]
    sights: dict[TableName, Sight] = field(default_factory=dict)


class Scanner:
    def __init__(self, server: Server, catalog: Catalog, shapes: Shapes) -> None:
        self.expected: Iterable[TableName] = ()
        """The tables that the shared view may be asked for."""
        self._server = server
        self._catalog = catalog
        self._shapes = shapes
        # Both by whether they serve fresh scans.
        self._connections: dict[bool, Connection] = {}
        self._sessions: dict[bool, Session] = {}
        self._streaming = False
        self._probe_at = 0.0

    def close(self, fresh: bool) -> None:
        self._sessions.pop(fresh, None)
        if connection := self._connections.pop(fresh, None):
            connection.close()

    def give_way(self) -> None:
        """Ends the shared view if a migration waits for it, and with that the table's writers.

        MariaDB keeps a transaction's table locks to its end, whatever is rolled back.
        """
        session = self._sessions.get(False)
        if not (self._server.mariadb and session and session.sights) or self._streaming:
            return
        if time.monotonic() < self._probe_at:
            return
        self._probe_at = time.monotonic() + _PROBE_SECONDS
        reads = " UNION ".join(f"(SELECT 1 FROM {quoted(t)} LIMIT 0)" for t in session.sights)
        try:
            self._server.control.query(f"SET STATEMENT lock_wait_timeout = 0 FOR {reads}")
        except LockTimeout:
            self.close(fresh=False)

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        cursor, limit, failed = scan.after, _FIRST_PAGE_ROWS, 0
        while limit:
            self.give_way()
            try:
                sight = self._sight(scan, settle=not scan.fresh and failed < _ATTEMPTS // 2)
                if not sight.definition.key:
                    yield from self._whole(scan, sight)
                    return
                packets, limit = self._page(scan, sight, cursor, limit)
            except (Outdated, Unsettled, Refused) as error:
                failed += 1
                self.close(scan.fresh)
                self._raise_unless_outdated(error, scan.table, failed)
                continue
            failed = 0
            for chunk in self._chunks(scan, sight, packets):
                if chunk.events and chunk.cursor_after:
                    cursor = chunk.cursor_after(len(chunk.events) - 1)
                yield chunk
        if scan.fresh:
            self.close(fresh=True)

    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        table = events[0].shape.name
        definition = self._catalog.find(table) or Definition()
        specs, collations = keys.key_specs(definition), self._catalog.collations(table)
        if any(event.key.keys() != cursor.keys() for event in events) or {*definition.key} != {
            *cursor
        }:
            return [False] * len(events)  # The key has changed, so the scan started over.
        last = keys.comparable(specs, [cursor[spec.name] for spec in specs], collations)
        answers: list[bool] = []
        for start in range(0, len(events), _KEYS_PER_QUERY):
            some = [event.key for event in events[start : start + _KEYS_PER_QUERY]]
            rows = [[keys.to_json(key[spec.name]) for spec in specs] for key in some]
            tests = ", ".join(f"{keys.comparable(specs, row, collations)} > {last}" for row in rows)
            answers += [
                answer == "1" for answer in self._server.control.query(f"SELECT {tests}")[0]
            ]
        return answers

    def _raise_unless_outdated(self, error: Exception, table: TableName, failed: int) -> None:
        if isinstance(error, Refused) and error.code in failures.NO_SUCH_TABLE:
            raise SourceUnavailable(f"{table} was dropped or renamed during its snapshot.")
        if isinstance(error, Refused) and error.code not in failures.TABLE_CHANGED:
            raise self._catalog.explained(error, table)
        if failed >= _ATTEMPTS:
            raise SourceUnavailable(f"{table} keeps being altered during its snapshot.")

    def _session(self, scan: Scan) -> Session:
        fresh = scan.fresh
        if fresh not in self._sessions:
            if fresh not in self._connections:
                self._connections[fresh] = self._server.connect()
            times = self._catalog.creation_times(() if fresh else {*self.expected, scan.table})
            view = View(self._server, self._catalog, self._shapes, self._connections[fresh], fresh)
            self._sessions[fresh] = Session(view, times)
        return self._sessions[fresh]

    def _sight(self, scan: Scan, settle: bool) -> Sight:
        table, session = scan.table, self._session(scan)
        view = session.view
        view.hold(table)
        definition = self._catalog.definition(table, view.connection)
        # A table that was swapped in shows in the view as it was then: perhaps half filled.
        times = {} if scan.fresh else self._catalog.creation_times([table])
        if not times.items() <= session.creation_times.items():
            raise Outdated
        if table not in session.sights:
            point, inexact = view.low, None
            if not _TRANSACTIONAL.search(self._catalog.text_of(table, view.connection)):
                inexact = (
                    f"{table} has no transactions. Run: ALTER TABLE {quoted(table)} ENGINE=InnoDB;"
                )
            elif settle:
                point = view.point_for(table, definition)
            elif not view.is_exact:
                inexact = (
                    f"{table} was written to as its snapshot began, and the server cannot tell "
                    "which writes the snapshot holds. Give the table a primary key if it has "
                    "none, or pause its writers and XA transactions while the engine starts."
                )
            layout = self._shapes.for_query(table, definition)
            session.sights[table] = Sight(definition, layout, point, inexact)
        if session.sights[table].definition != definition:
            raise Outdated
        return session.sights[table]

    def _query(self, scan: Scan, definition: Definition, cursor: Json) -> str:
        conditions = keys.matching(definition, scan.where or {})
        # A cursor from before the key changed says nothing, so the table is read again.
        if cursor and cursor.keys() == set(definition.key):
            conditions.append(keys.after(keys.key_specs(definition), cursor))
        return f"{select_from(scan.table, definition)} WHERE {' AND '.join(conditions) or 'TRUE'}"

    def _page(self, scan: Scan, sight: Sight, cursor: Json, limit: int) -> tuple[list[bytes], int]:
        """The next rows, and how many to ask for after them. That is 0 at the table's end."""
        view = self._sessions[scan.fresh].view
        order = ", ".join(f"{quoted(scan.table)}.{quoted(name)}" for name in sight.definition.key)
        query = f"{self._query(scan, sight.definition, cursor)} ORDER BY {order} LIMIT {limit}"
        budget = BATCH_BYTES * (1 if scan.fresh else _CHUNKS_PER_PAGE)
        packets, size, count = [], 0, 0
        for packet in view.connection.rows(query):
            count += 1
            if size < budget:  # The rest is asked for again.
                packets.append(packet)
                size += sight.layout.size_of(packet)
        if scan.fresh:
            view.connection.query("ROLLBACK")
            del self._sessions[True]
        else:
            view.release()
        if count < limit and count == len(packets):
            return packets, 0
        return packets, max(1, min(limit * _PAGE_GROWTH, budget * len(packets) // size))

    def _whole(self, scan: Scan, sight: Sight) -> Iterator[Chunk]:
        """With no key there are no pages, so one query streams the table."""
        view = self._sessions[scan.fresh].view
        self._streaming = True
        try:
            packets = view.connection.rows(self._query(scan, sight.definition, None))
            yield from self._chunks(scan, sight, packets)
        except GeneratorExit:
            self.close(scan.fresh)
            raise
        finally:
            self._streaming = False
        view.release()

    def _chunks(self, scan: Scan, sight: Sight, packets: Iterable[bytes]) -> Iterator[Chunk]:
        """At least one, which tells the view even if there are no rows."""
        events: list[ChangeEvent] = []
        size, commit = 0, SnapshotCommit(self._server.origin, sight.point.place, scan.fresh)
        for packet in packets:
            if size >= BATCH_BYTES:
                yield _chunk(sight, events, size)
                events, size = [], 0
                commit = SnapshotCommit(self._server.origin, sight.point.place, scan.fresh)
            event = sight.layout.read(packet, commit, len(events))
            events.append(event)
            size += event.size
        yield _chunk(sight, events, size)


def _chunk(sight: Sight, events: list[ChangeEvent], size: int) -> Chunk:
    rows: list[Any] = [event.after for event in events]
    # Copied now, since handlers may change the rows.
    columns = {name: [row[name] for row in rows] for name in sight.definition.key}

    def cursor_after(index: int) -> Json:
        return {name: keys.to_json(values[index]) for name, values in columns.items()}

    return Chunk(
        events, size, cursor_after if columns else None, sight.point.to_json(), sight.inexact
    )
