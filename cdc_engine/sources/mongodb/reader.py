"""One connected attempt to read MongoDB."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import Any, Final

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Batch, Capture, Chunk, Context, Reader, Scan
from cdc_engine.sources.mongodb.decoder import Decoder, shape_of
from cdc_engine.sources.mongodb.deployment import Deployment, if_allowed
from cdc_engine.sources.mongodb.history import History
from cdc_engine.sources.mongodb.lookups import Lookups
from cdc_engine.sources.mongodb.scans import Scanner
from cdc_engine.sources.mongodb.stream import Stream
from cdc_engine.sources.mongodb.transport import Link
from cdc_engine.sources.mongodb.watch import Watch
from cdc_engine.tables import Table, TableName

_SPLITS: Final = (
    "Each shard gives its part of a transaction a time of its own, and nothing marks the last. If "
    "no transaction spans shards, or parts will do, pass "
    "MongoDBSource(url, allow_split_transactions=True)."
)


class MongoDBReader(Reader):
    def __init__(
        self, link: Link, context: Context, images: dict[str, str], allow_splits: bool
    ) -> None:
        self._link = link
        self._context = context
        self._images = images
        self._deployment = Deployment(link)
        self._splits = _SPLITS if self._deployment.sharded and not allow_splits else None
        self._scanner = Scanner(link, self._deployment, context.topic_prefix, self._splits)
        self._scope = TableName("", "")
        self._stream: Stream | None = None

    def list_tables(self) -> Listing:
        return self._deployment.listing(only=self._scope.namespace)

    def check(self, capture: Capture) -> None:
        self._deployment.check(capture)
        if self._splits and self._context.transactions:
            raise ConfigurationError(f"on_transaction needs whole transactions. {self._splits}")
        self._scope = Watch.of(capture).scope

    def advice(self) -> list[str]:
        return self._deployment.advice()

    def describe(self, table: TableName) -> Table:
        key: tuple[str, ...] = ("_id",)
        with if_allowed():  # `check` asks for the privilege where a scan needs it.
            key = self._deployment.key_of(table)
        return shape_of(table, key, self._context.topic_prefix)

    def create(self, capture: Capture, start_at: Any) -> Json:
        return History(self._link, self._deployment, capture).first_position(start_at)

    def open(self, capture: Capture, position: Json) -> None:
        position = History(self._link, self._deployment, capture).verified(position)
        decoder = Decoder(self._context, capture.selection, position, self._deployment.sharded)
        lookups = Lookups(self._link, self._context.transforms)
        self._stream = Stream(self._link, self._deployment, decoder, lookups, self._images)
        self.track(capture, {})

    def track(self, capture: Capture, known: Mapping[TableName, Json]) -> Mapping[TableName, Json]:
        assert self._stream is not None
        watch = Watch.of(capture)
        self._scope = watch.scope
        self._stream.follow(watch, capture.selection)
        return super().track(capture, known)

    def read(self, timeout: float) -> Batch | None:
        assert self._stream is not None
        batch = self._stream.read(timeout)
        if batch is not None and batch.items:
            self._scanner.floor = max(self._scanner.floor, self._stream.last_change)
        return batch

    def mark(self) -> Json:
        if self._stream is not None:
            self._stream.hurry()
        return self._deployment.latest_time(self._scope)

    def reached(self, mark: Json) -> bool:
        return self._stream is not None and self._stream.time > mark

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        key = self._deployment.key_of(scan.table)
        return self._scanner.scan(scan, shape_of(scan.table, key, self._context.topic_prefix))

    def end_scans(self) -> None:
        self._scanner.end()

    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        return self._scanner.beyond(events, cursor)

    def close(self) -> None:
        self._link.close(self._stream.close if self._stream else None)
