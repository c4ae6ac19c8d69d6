"""What the sources without a log share."""

from __future__ import annotations

import os
import re
import time
from typing import Any, NamedTuple

from cdc_engine.commits import Commit
from cdc_engine.debezium.connect import DEBEZIUM_VERSION, source_schema
from cdc_engine.debezium.fields import member
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.tables import TableName

# An ephemeral reader that was killed holds back pruning for this long.
EPHEMERAL_SECONDS = 60


class Origin(NamedTuple):
    connector: str
    topic_prefix: str
    database: str


class PlainCommit(Commit):
    source_schema = source_schema(
        "cdc_engine", member("schema", "string", False), member("table", "string", False)
    )
    snapshot = "false"

    def __init__(self, origin: Origin, committed_us: int) -> None:
        self.origin = origin
        self.committed_us = committed_us
        self.read_ns = time.time_ns()

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        micros = self.committed_us
        return {
            "version": DEBEZIUM_VERSION,
            "connector": self.origin.connector,
            "name": self.origin.topic_prefix,
            "ts_ms": micros // 1000,
            "snapshot": self.snapshot,
            "db": self.origin.database,
            "sequence": None,
            "ts_us": micros,
            "ts_ns": micros * 1000,
            "schema": event.shape.name.namespace,
            "table": event.shape.name.name,
        }


class ChunkCommit(PlainCommit):
    def __init__(self, origin: Origin, fresh: bool) -> None:
        super().__init__(origin, time.time_ns() // 1000)
        self.snapshot = "incremental" if fresh else "true"
        self._id = f"snapshot-{new_token()}"

    @property
    def id(self) -> str:
        return self._id


def new_token() -> str:
    return os.urandom(8).hex()


def topic_of(prefix: str, table: TableName) -> str:
    return re.sub(r"[^\w.-]", "_", f"{prefix}.{table}", flags=re.ASCII)


def refuse_start_at(start_at: Any) -> None:
    if start_at is not None:
        raise ConfigurationError(
            'This source has no log to start in. Leave out start_at=; snapshot="never" starts now.'
        )


def sorts_after(left: list[str], right: list[str]) -> str:
    """SQL for: these values sort after those. It leads with a range, so that an index is used."""
    condition = f"{left[-1]} > {right[-1]}"
    for one, other in zip(left[-2::-1], right[-2::-1], strict=True):
        condition = f"{one} >= {other} AND ({one} > {other} OR {condition})"
    return f"({condition})"
