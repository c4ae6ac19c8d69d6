"""What MongoDB's events have besides their documents: key, update description and `source`.

Transforms see only `before` and `after`. So the key is read from those, and a transformed event's
update description takes every value from `after`, never from what the server sent.
"""

from __future__ import annotations

import copy
from typing import Any, Final

from cdc_engine.commits import Commit, Json, Op, same_value
from cdc_engine.debezium import connect
from cdc_engine.debezium.fields import Modes, member
from cdc_engine.debezium.format import Format
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.mongodb import positions, rows
from cdc_engine.sources.mongodb.envelope import DocumentFormat
from cdc_engine.sources.mongodb.extended_json import DOCUMENTS
from cdc_engine.sources.mongodb.rows import MISSING, Document
from cdc_engine.tables import Table

_SOURCE_SCHEMA: Final = connect.source_schema(
    "mongo",
    member("collection", "string", False),
    member("ord", "int32", False),
    member("lsid", "string"),
    member("txnNumber", "int64"),
    member("wallTime", "int64"),
)


class DocumentCommit(Commit):
    source_schema = _SOURCE_SCHEMA
    prefix: str

    def key_of(self, event: ChangeEvent) -> Document:
        if event.detail is None:
            return {}
        document = event.before if event.after is None else event.after
        if document is not None:
            return rows.key_in(document, list(event.detail.key))
        return {} if event.transformed else dict(event.detail.key)

    def update_description_of(self, event: ChangeEvent) -> Document | None:
        sent: Document | None = event.detail and event.detail.description
        # A snapshot's row has the detail of an update that it was brought up to date with.
        if sent is None or event.op is not Op.UPDATE:
            return None
        if not event.transformed:
            return copy.copy(sent)
        after, before = event.after or {}, event.detail.whole_before(event)

        def shows_removal(path: str) -> bool:
            if before is not None:
                return rows.value_at(before, path) is not MISSING
            parent = path.rpartition(".")[0]
            return not parent or isinstance(rows.value_at(after, parent), dict)

        return {
            "updatedFields": rows.key_in(after, list(sent["updatedFields"])),
            "removedFields": list(filter(shows_removal, sent["removedFields"])),
            "truncatedArrays": [
                cut
                for cut in sent["truncatedArrays"]
                if isinstance(rows.value_at(after, cut["field"]), list)
            ],
        }

    def changed_by(self, event: ChangeEvent) -> frozenset[str] | None:
        if event.detail is None:
            return None
        before, after = event.detail.whole_before(event), event.after
        description = self.update_description_of(event)
        if description is None:  # A replace.
            if before is None or after is None:
                return None
            return frozenset(
                name
                for name in before | after
                if not same_value(before.get(name, MISSING), after.get(name, MISSING))
            )
        if event.transformed and after is None:
            return None
        sent, known = event.detail.description, (before or {}) | (after or {})
        paths = [*sent["updatedFields"], *sent["removedFields"]]
        paths += [cut["field"] for cut in sent["truncatedArrays"]]
        names = frozenset(rows.first_field(known, path) for path in paths)
        return names & {*known, *description["removedFields"]} if event.transformed else names

    def format_for(self, table: Table, modes: Modes) -> Format:
        return DocumentFormat(table, self.source_schema)

    def _source(self, event: ChangeEvent, snapshot: str, order: int) -> dict[str, Any]:
        return {
            "version": connect.DEBEZIUM_VERSION,
            "connector": "mongodb",
            "name": self.prefix,
            "ts_ms": self.committed_us // 1000,
            "snapshot": snapshot,
            "db": event.shape.name.namespace,
            "sequence": None,
            "ts_us": self.committed_us,
            "ts_ns": self.committed_us * 1000,
            "collection": event.shape.name.name,
            "ord": order,
            "lsid": None,
            "txnNumber": None,
            "wallTime": None,
        }


class StreamCommit(DocumentCommit):
    """The changes of one cluster time: a transaction, a single write, or part of a bulk insert."""

    def __init__(
        self, wall_ms: int, time: int, prefix: str, server: str | None, witness: Json
    ) -> None:
        super().__init__(wall_ms * 1000)
        self.time = time
        self.prefix = prefix
        self.server = server
        self.witness = witness
        self.session: Document | None = None
        """The `lsid` and `txnNumber` of a transaction."""

    @property
    def id(self) -> str:
        return positions.spell(self.time)

    @property
    def transaction_id(self) -> str:
        if self.session is None:
            return self.id
        return f"{self.session['lsid']['id']}:{self.session['txnNumber']}"

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        source = self._source(event, "false", self.time & 0xFFFFFFFF)
        source["wallTime"] = source["ts_ms"]
        if session := event.detail and event.detail.session:
            source["lsid"] = DOCUMENTS.write(session["lsid"])
            source["txnNumber"] = int(session["txnNumber"])
        return source

    def position_after(self, ordinal: int) -> Json:
        skip = ordinal + 1
        return {"time": self.time, "skip": skip, "server": self.server, "witness": self.witness}

    def visible_in(self, view: Json) -> bool:
        return view is not None and self.time <= view


class ChunkCommit(DocumentCommit):
    def __init__(self, id: str, prefix: str, fresh: bool) -> None:
        super().__init__(0)
        self.committed_us = self.read_ns // 1000
        self.prefix = prefix
        self._id = id
        self._snapshot = "incremental" if fresh else "true"

    @property
    def id(self) -> str:
        return self._id

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        return self._source(event, self._snapshot, -1)

    def source_block(self, event: ChangeEvent) -> dict[str, Any]:
        block = super().source_block(event)
        if block["snapshot"] != "last":  # The only mark of Debezium's MongoDB connector.
            block["snapshot"] = self._snapshot
        return block
