"""Points in the log, the positions that are stored, and what the events of a commit share."""

from __future__ import annotations

import os
import time
from typing import Any, ClassVar, NamedTuple

from cdc_engine.commits import Commit, Json
from cdc_engine.debezium.connect import DEBEZIUM_VERSION, source_schema
from cdc_engine.debezium.fields import member
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.mysql.decoder import Group
from cdc_engine.sources.mysql.definitions import Schema
from cdc_engine.sources.mysql.gtids import Gtids, parse_gtids
from cdc_engine.sources.mysql.rows import ROW_BITS


class Place(NamedTuple):
    """A file and an offset on one server. The order of these tuples is the order of the log."""

    number: int
    pos: int
    file: str

    @classmethod
    def of(cls, file: str, pos: int) -> Place:
        return cls(int(file.rpartition(".")[2]), pos, file)

    def __str__(self) -> str:
        return f"{self.file}:{self.pos}"


class Point(NamedTuple):
    """A boundary between two groups."""

    server: str
    """The dialect and the server's identity."""
    place: Place
    gtids: Gtids | None
    stamp: int = 0
    """When the place's file was begun."""
    exact: bool = True
    """False while only the GTIDs say where to go on. The place then serves to notice a reset."""

    @property
    def mariadb(self) -> bool:
        return self.server.startswith("mariadb")

    def to_json(self) -> dict[str, Any]:
        return {
            "server": self.server,
            "file": self.place.file,
            "pos": self.place.pos,
            "gtids": None if self.gtids is None else str(self.gtids),
            "stamp": self.stamp,
            "exact": self.exact,
        }

    @classmethod
    def from_json(cls, data: Json) -> Point:
        server, text = data["server"], data["gtids"]
        gtids = None if text is None else parse_gtids(text, server.startswith("mariadb"))
        return cls(server, Place.of(data["file"], data["pos"]), gtids, data["stamp"], data["exact"])


class Position(NamedTuple):
    point: Point
    schema: Schema
    done: dict[str, int]
    """The last delivered ordinal of each transaction behind the point that was begun."""

    def to_json(self) -> dict[str, Any]:
        return {**self.point.to_json(), "done": self.done, "schema": self.schema.packed}

    @classmethod
    def from_json(cls, data: Json) -> Position:
        return cls(Point.from_json(data), Schema.unpack(data["schema"]), data["done"])


class Origin(NamedTuple):
    """What all commits of one reader share."""

    server: str
    connector: str
    topic_prefix: str


class BinlogCommit(Commit):
    source_schema: ClassVar[dict[str, Any]] = source_schema(
        "mysql",
        member("table", "string"),
        member("server_id", "int64", False),
        member("gtid", "string"),
        member("file", "string", False),
        member("pos", "int64", False),
        member("row", "int32", False),
        member("thread", "int64"),
        member("query", "string"),
    )
    snapshot = "false"
    server_id = 0
    gtid: str | None = None
    thread: int | None = None

    def __init__(self, committed_us: int, origin: Origin, place: Place) -> None:
        super().__init__(committed_us)
        self.origin = origin
        self.place = place

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        return {
            "version": DEBEZIUM_VERSION,
            "connector": self.origin.connector,
            "name": self.origin.topic_prefix,
            "ts_ms": self.committed_us // 1000,
            "snapshot": self.snapshot,
            "db": event.shape.name.namespace,
            "sequence": None,
            "ts_us": self.committed_us,
            "ts_ns": self.committed_us * 1000,
            "table": event.shape.name.name,
            "server_id": self.server_id,
            "gtid": self.gtid,
            "file": self.place.file,
            "pos": event.offset >> ROW_BITS or self.place.pos,
            "row": event.offset % (1 << ROW_BITS),
            "thread": self.thread,
            "query": None,
        }


class SnapshotCommit(BinlogCommit):
    def __init__(self, origin: Origin, place: Place, incremental: bool) -> None:
        super().__init__(time.time_ns() // 1000, origin, place)
        self.snapshot = "incremental" if incremental else "true"
        self._id = f"snapshot-{os.urandom(8).hex()}"

    @property
    def id(self) -> str:
        return self._id


class LogCommit(BinlogCommit):
    def __init__(self, origin: Origin, group: Group, start: Position) -> None:
        super().__init__(group.committed_us, origin, Place.of(group.file, group.start))
        self.server_id = group.server_id
        self.thread = group.thread or None
        self._gtid = group.origin, group.number
        self._stamp = group.stamp
        self._start = start
        if group.origin:
            self.gtid = (
                f"{group.origin}{'-' if origin.connector == 'mariadb' else ':'}{group.number}"
            )

    @property
    def id(self) -> str:
        return self.gtid or f"{self._stamp}:{self.place}"

    @property
    def transaction_id(self) -> str:
        return self.gtid or f"file={self.place.file},pos={self.place.pos}"

    def position_after(self, ordinal: int) -> Json:
        return self._start._replace(done={**self._start.done, self.id: ordinal}).to_json()

    def changed_by(self, event: ChangeEvent) -> frozenset[str] | None:
        """A generated column that the log left out may have changed with any other."""
        if not event.refetched or event.after is None:
            return super().changed_by(event)
        logged = {name: v for name, v in event.after.items() if name not in event.refetched}
        changed = super().changed_by(event.replace(after=logged))
        return changed and changed.union(event.refetched)

    def visible_in(self, view: Json) -> bool:
        point = Point.from_json(view)
        if point.server == self.origin.server:
            return self.place < point.place
        return point.gtids is not None and point.gtids.has(*self._gtid)
