"""A PostgreSQL transaction or snapshot chunk, and the positions inside one.

A position is `lsn`, the end of the last finished transaction, and inside the next one also `open`:
where that one's commit record starts, and the last ordinal that is done. Row LSNs are no use for
this: they go backwards between transactions, and the rows of a COPY share them.
"""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from typing import Any

from cdc_engine.commits import Commit, Json
from cdc_engine.debezium.connect import DEBEZIUM_VERSION, source_schema
from cdc_engine.debezium.fields import member
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.postgres.lsn import format_lsn, is_visible
from cdc_engine.tables import Table, TableName


@dataclass(frozen=True)
class Origin:
    """What all of a connection's events have in common."""

    topic_prefix: str
    database: str
    identity: dict[str, Any]
    """The system id and timeline, which go into every position."""

    def position(self, lsn: int, final_lsn: int = 0, ordinal: int = 0) -> Json:
        position = {**self.identity, "lsn": lsn}
        return {**position, "open": [final_lsn, ordinal]} if ordinal else position


class PostgresCommit(Commit):
    source_schema = source_schema(
        "postgresql",
        member("schema", "string", False),
        member("table", "string", False),
        *(member(name, "int64") for name in ("txId", "lsn", "xmin")),
        member("origin", "string"),
        member("origin_lsn", "int64"),
    )
    snapshot = "false"
    replayed_from: str | None = None
    replayed_lsn: int | None = None
    _shared: tuple[Table, dict[str, Any]] | None = None  # The last table's `source` block.

    def __init__(
        self, origin: Origin, after_lsn: int, final_lsn: int, xid: int, at_us: int
    ) -> None:
        self.committed_us = at_us
        self.read_ns = time.time_ns()
        self.origin = origin
        self.after_lsn = after_lsn
        self.final_lsn = final_lsn
        self.xid = xid

    @property
    def id(self) -> str:
        return format_lsn(self.final_lsn)

    @property
    def transaction_id(self) -> str:
        return f"{self.xid}:{self.final_lsn}" if self.xid else self.id

    def position_after(self, ordinal: int) -> Json:
        return self.origin.position(self.after_lsn, self.final_lsn, ordinal)

    def visible_in(self, view: Json) -> bool:
        return is_visible(self.xid, view)

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        shared, lsn = self._shared, event.offset
        if shared is None or shared[0] is not event.shape:
            shared = self._shared = event.shape, self._source_for(event.shape.name)
        block = shared[1].copy()
        block["sequence"] = f'["{self.after_lsn}","{lsn}"]' if self.xid else f'[null,"{lsn}"]'
        block["lsn"] = lsn or None
        return block

    def _source_for(self, name: TableName) -> dict[str, Any]:
        micros = self.committed_us
        return {
            "version": DEBEZIUM_VERSION,
            "connector": "postgresql",
            "name": self.origin.topic_prefix,
            "ts_ms": micros // 1000,
            "snapshot": self.snapshot,
            "db": self.origin.database,
            "sequence": None,
            "ts_us": micros,
            "ts_ns": micros * 1000,
            "schema": name[0],
            "table": name[1],
            "txId": self.xid or None,
            "lsn": None,
            "xmin": None,
            "origin": self.replayed_from,
            "origin_lsn": self.replayed_lsn,
        }


class ChunkCommit(PostgresCommit):
    def __init__(self, origin: Origin, fresh: bool) -> None:
        super().__init__(origin, 0, 0, 0, time.time_ns() // 1000)
        self.snapshot = "incremental" if fresh else "true"
        self._id = f"snapshot-{os.urandom(8).hex()}"

    @property
    def id(self) -> str:
        return self._id
