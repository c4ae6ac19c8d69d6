"""Polling's side of the `Reader` interface.

A transaction can commit after one that was stamped later. So each look notes every table's newest
row, and only a whole window afterwards are the rows up to that one delivered.

A position has a cursor for each table. Until it does, the table's token tells where to begin.
"""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from time import monotonic, time_ns
from typing import Any

from cdc_engine.commits import Commit, Json, Op
from cdc_engine.errors import PositionLost, SourceUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Batch, Capture, Chunk, Context, Reader, Scan
from cdc_engine.sources.polling.database import Database
from cdc_engine.sources.polling.queries import Queries, Rules
from cdc_engine.sources.unlogged import ChunkCommit, Origin, PlainCommit, refuse_start_at
from cdc_engine.tables import Table, TableName


class Sighting(PlainCommit):
    """One row as a poll found it."""

    def __init__(self, origin: Origin, cursors: Json, table: str, cursor: Json) -> None:
        super().__init__(origin, time_ns() // 1000)
        self._cursors = cursors
        self._table = table
        self._cursor = cursor

    @property
    def id(self) -> str:
        return hashlib.sha256(repr((self._table, self._cursor)).encode()).hexdigest()[:32]

    def position_after(self, ordinal: int) -> Json:
        return {"cursors": {**self._cursors, self._table: self._cursor}}


class PollingReader(Reader):
    def __init__(self, database: Database, rules: Rules, context: Context) -> None:
        self._database = database
        self._rules = rules
        self._context = context
        self._queries: dict[TableName, Queries] = {}
        self._cursors: dict[str, Json] = {}
        self._looks: deque[tuple[float, dict[TableName, Json]]] = deque()
        self._due: dict[TableName, Json] = {}
        self._look_at = self._due_as_of = self._done_as_of = 0.0
        self._holds_chunk = False

    def list_tables(self) -> Listing:
        with self._database.explained():
            return self._database.list_tables()

    def check(self, capture: Capture) -> None:
        with self._database.explained():
            for table in capture.tables:
                self._queries_of(table).refuse_nulls()

    def describe(self, table: TableName) -> Table:
        with self._database.explained():
            return self._queries_of(table).table

    def create(self, capture: Capture, start_at: Any) -> Json:
        refuse_start_at(start_at)
        return {"cursors": {}}

    def open(self, capture: Capture, position: Json) -> None:
        self._cursors = position["cursors"]

    def track(self, capture: Capture, known: Mapping[TableName, Json]) -> Mapping[TableName, Json]:
        self.check(capture)
        tokens = {}
        with self._database.explained():
            self._queries = {table: self._queries_of(table) for table in capture.tables}
            for table, queries in self._queries.items():
                token = known.get(table) or {"by": queries.order, "from": queries.newest()}
                if token["by"] != queries.order:
                    raise PositionLost(f"{table} was polled by other columns: {token['by']}.")
                tokens[table] = token
        # Once what was stamped before a table's first cursor has committed, a snapshot sees it.
        if tokens.keys() - known.keys() and self._context.stopping.wait(self._rules.window):
            raise SourceUnavailable("The engine is stopping.")
        self._cursors = {
            str(table): self._cursors.get(str(table), token["from"])
            if table in known
            else token["from"]
            for table, token in tokens.items()
        }
        return tokens

    def read(self, timeout: float) -> Batch | None:
        with self._database.explained():
            if monotonic() >= self._look_at:
                self._look()
            while not self._due and self._looks and self._looks[0][0] <= self._settled():
                self._due_as_of, self._due = self._looks.popleft()
                if self._looks and self._looks[0][0] <= self._settled():
                    self._due = {}  # The next look covers this one.
            while self._due:
                if batch := self._next_page():
                    return batch
        self._done_as_of = self._due_as_of
        settles_in = self._looks[0][0] - self._settled() if self._looks else timeout
        self._context.stopping.wait(min(timeout, settles_in, self._look_at - monotonic()))
        return None

    def mark(self) -> Json:
        if self._holds_chunk:  # Polled rows are never older than a chunk that was read before them.
            self._holds_chunk = False
            return 0.0
        self._look_at = 0.0
        return monotonic()

    def reached(self, mark: Json) -> bool:
        return bool(self._done_as_of >= mark)

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        with self._database.explained():
            queries, cursor, is_last = self._queries_of(scan.table), scan.after, False
            where = list(queries.equalities(scan.where or {}))
            if not (scan.fresh or self._rules.timestamp):  # Later rows come as creates, and once.
                where.append(queries.up_to(self._cursors[str(scan.table)]))
            while not is_last:
                commit = ChunkCommit(self._database.origin, scan.fresh)
                page = queries.page(queries.table.key, cursor, where, commit)
                live = [n for n, event in enumerate(page.events) if not self._is_deleted(event)]
                events, cursors = [page.events[n] for n in live], [page.cursors[n] for n in live]
                for ordinal, event in enumerate(events):
                    event.ordinal = ordinal
                cursor, is_last = page.cursors and page.cursors[-1], page.is_last
                if events:
                    self._holds_chunk = scan.fresh
                    yield Chunk(events, sum(event.size for event in events), cursors.__getitem__)

    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        return [False] * len(events)

    def close(self) -> None:
        self._database.close()

    def _queries_of(self, table: TableName) -> Queries:
        queries, known = Queries(self._database.relation(table), self._rules), self._queries
        is_same = table in known and known[table].table.columns == queries.table.columns
        return known[table] if is_same else queries

    def _settled(self) -> float:
        return monotonic() - self._rules.window

    def _look(self) -> None:
        began = monotonic()
        self._queries = {table: self._queries_of(table) for table in self._queries}
        newest = {table: queries.newest() for table, queries in self._queries.items()}
        self._looks.append((monotonic(), newest))
        self._look_at = began + self._rules.interval

    def _next_page(self) -> Batch | None:
        table, newest = next(iter(self._due.items()))
        name, origin = str(table), self._database.origin
        if table not in self._queries or newest in (None, self._cursors[name]):
            del self._due[table]
            return None
        queries = self._queries[table] = self._queries_of(table)
        page = queries.page(queries.order, self._cursors[name], [queries.up_to(newest)], Commit(0))
        if page.is_last:
            del self._due[table]
        if not page.events:
            return None
        op = Op.UPDATE if self._rules.timestamp else Op.CREATE
        for event, cursor in zip(page.events, page.cursors, strict=True):
            event.commit = Sighting(origin, self._cursors, name, cursor)
            event.op, event.ordinal = op, 0
            if self._is_deleted(event):
                event.op, event.before, event.after = Op.DELETE, event.after, None
                event.exact_before, event.exact_after = event.exact_after, None
        self._cursors = {**self._cursors, name: page.cursors[-1]}
        size = sum(event.size for event in page.events)
        return Batch(list(page.events), {"cursors": self._cursors}, size)

    def _is_deleted(self, event: ChangeEvent) -> bool:
        return bool(self._rules.deleted and (event.after or {})[self._rules.deleted])
