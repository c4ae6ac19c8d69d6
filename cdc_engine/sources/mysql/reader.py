"""One connected attempt: the parts that the runtime asks for."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import Any

from cdc_engine.commits import Json
from cdc_engine.errors import OffsetStoreError, raise_problems
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Batch, Capture, Chunk, Reader, Scan
from cdc_engine.sources.mysql import checks, protocol, starts
from cdc_engine.sources.mysql.catalog import Catalog
from cdc_engine.sources.mysql.definitions import Definition, Schema
from cdc_engine.sources.mysql.positions import Place, Point, Position
from cdc_engine.sources.mysql.scans import Scanner
from cdc_engine.sources.mysql.server import Server
from cdc_engine.sources.mysql.shapes import Shapes
from cdc_engine.sources.mysql.stream import Stream
from cdc_engine.sources.mysql.tracker import reshaped_in
from cdc_engine.tables import Table, TableName


class MySQLReader(Reader):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._catalog = Catalog(server)
        self._shapes = Shapes(server.context.topic_prefix, self._catalog.texts)
        self._scanner = Scanner(server, self._catalog, self._shapes)
        self._opened: Stream | None = None

    @property
    def _stream(self) -> Stream:
        assert self._opened, "open() comes first"
        return self._opened

    def list_tables(self) -> Listing:
        return self._catalog.listing()

    def check(self, capture: Capture) -> None:
        problems = list(checks.server_problems(self._server, self._catalog, capture))
        for table in capture.tables:
            problems += checks.table_problems(self._server, self._catalog, table)
        raise_problems(problems)

    def describe(self, table: TableName) -> Table:
        return self._shapes.table(table, self._catalog.definition(table))

    def create(self, capture: Capture, start_at: Any) -> Json:
        server, catalog = self._server, self._catalog
        if start_at is not None:  # Today's catalog may not be that of then.
            return Position(starts.given(server, start_at), Schema(), {}).to_json()
        while True:
            point, schema = starts.now(server), catalog.schema(capture.tables)
            groups = server.history(point.place, server.head())
            reshaped = {name for group in groups for name in reshaped_in(group, server, catalog)}
            if reshaped.isdisjoint(capture.tables):
                break
        for name in reshaped.intersection(schema.tables):
            schema = schema.with_table(name, Definition())
        return Position(point, schema, {}).to_json()

    def open(self, capture: Capture, position: Json) -> None:
        try:
            start = Position.from_json(position)
        except (*protocol.MALFORMED, AttributeError):
            raise OffsetStoreError(
                "The stored position is damaged. Restore it from a backup, or call engine.drop() "
                "to start over with a new snapshot."
            ) from None
        if self._opened:
            self._opened.close()
        self._scanner.expected = capture.snapshots
        self._opened = Stream(self._server, self._catalog, self._shapes, capture, start)

    def track(self, capture: Capture, known: Mapping[TableName, Json]) -> Mapping[TableName, Json]:
        self._stream.track(capture)
        return super().track(capture, known)

    def read(self, timeout: float) -> Batch | None:
        return self._stream.read(timeout)

    def keep_alive(self) -> None:
        self._scanner.give_way()

    def advice(self) -> list[str]:
        return list(checks.advice(self._server))

    def mark(self) -> Json:
        gtids = self._server.logged_gtids()
        return Point(self._server.identity, self._server.head(), gtids).to_json()

    def reached(self, mark: Json) -> bool:
        return self._stream.has_passed(Point.from_json(mark))

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        return self._scanner.scan(scan)

    def end_scans(self) -> None:
        self._scanner.close(fresh=False)

    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        return self._scanner.beyond(events, cursor) if events else []

    def lag_bytes(self, position: Json) -> int | None:
        if position["server"] != self._server.identity or not position["exact"]:
            return None
        place = Place.of(position["file"], position["pos"])
        ends = [end.pos for end in self._server.files() if end.number >= place.number]
        return max(sum(ends) - place.pos, 0)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._scanner.close(fresh=True)
        self._scanner.close(fresh=False)
        self._server.control.close()
