"""Reads a collection in `_id` order, one query a chunk.

A plain `$gt` stays within one BSON type, so pages are cut by `$expr`, which compares across types.
Each query is a snapshot read of majority-committed data, whose cluster time is the chunk's view.

A cursor is BSON in base64, to keep the type of its `_id`. Shards can repeat an `_id`, so on a
sharded collection it also lists the keys with that `_id` that were `seen`.
"""

from __future__ import annotations

import hashlib
import re
from base64 import b64decode
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final
from uuid import UUID

from bson import ObjectId

from cdc_engine.commits import Json, Op, same_value
from cdc_engine.debezium.fields import base64
from cdc_engine.errors import CDCError, ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.base import BATCH_BYTES, Chunk, Scan
from cdc_engine.sources.mongodb import positions, rows
from cdc_engine.sources.mongodb.commits import ChunkCommit
from cdc_engine.sources.mongodb.decoder import Detail
from cdc_engine.sources.mongodb.deployment import Deployment
from cdc_engine.sources.mongodb.transport import Link, code_of, documents_of, fitting
from cdc_engine.tables import Table

# The view's history is gone, or the collection or its chunks have changed since.
_VIEW_EXPIRED: Final = (239, 246, 250, 272)
_FIRST_COUNT: Final = 100
_MOST: Final = 20_000
_COMPARED_AT_ONCE: Final = 1000
_MOST_SHARDS: Final = 256
_CAPPED: Final = (
    "MongoDB before 8.0 cannot read a capped collection as of one time. Upgrade the server, or "
    "use a collection that is not capped."
)


class Scanner:
    def __init__(
        self, link: Link, deployment: Deployment, prefix: str, inexact: str | None
    ) -> None:
        self._link = link
        self._inexact = inexact
        self._deployment = deployment
        self._prefix = prefix
        self._view: int | None = None
        self.floor = 0
        """Every view must include this time."""

    def end(self) -> None:
        self._view = None

    def scan(self, scan: Scan, table: Table) -> Generator[Chunk, None, None]:
        where = _where(scan.where or {})
        # Beside the stream every chunk waits for it, and an idle shard holds it back for seconds.
        budget = BATCH_BYTES * (16 if scan.fresh and self._deployment.sharded else 1)
        cursor, count, first = scan.after, _FIRST_COUNT, True
        while True:
            clauses = where + _behind(cursor, table.key)
            query = {
                "find": table.name.name,
                "filter": {"$and": clauses} if clauses else {},
                "sort": {"_id": 1},
                "limit": count,
                "batchSize": count,
                "singleBatch": True,
            }
            documents, view, inexact = self._read(table, query, scan.fresh)
            inexact = inexact or self._inexact
            if not documents and not first:
                return
            name = hashlib.blake2b(f"{table.name}/{cursor}".encode(), digest_size=8).hexdigest()
            commit = ChunkCommit(f"{positions.spell(view)}-{name}", self._prefix, scan.fresh)
            events = _events(documents, table, commit, budget)
            del documents[len(events) :]
            cursor_after = partial(_cursor_after, documents, table.key, cursor)
            yield Chunk(events, sum(map(rows.size_of, documents)), cursor_after, view, inexact)
            if not documents:
                return
            cursor, first = cursor_after(len(documents) - 1), False
            count = fitting(budget, documents, _MOST)

    def _read(
        self, table: Table, query: dict[str, Any], fresh: bool
    ) -> tuple[list[bytes], int, str | None]:
        def read(level: str, **times: int) -> Mapping[str, Any]:
            concern = {name: positions.timestamp_of(time) for name, time in times.items()}
            command = query | {"readConcern": {"level": level, **concern}}
            return self._link.command(table.name.namespace, command)

        if not fresh and self._view is not None and self._view >= self.floor:
            try:
                return documents_of(read("snapshot", atClusterTime=self._view)), self._view, None
            except CDCError as error:
                if code_of(error) not in _VIEW_EXPIRED:
                    raise
        now = max(self._deployment.latest_time(table.name), self.floor)
        try:
            reply = read("snapshot", afterClusterTime=now)
        except CDCError as error:
            if "capped" not in str(error):
                raise
            self.floor = now
            return documents_of(read("majority", afterClusterTime=now)), now, _CAPPED
        at = reply["cursor"].get("atClusterTime")  # A router leaves it out for a dropped database.
        self.floor = self._view = positions.time_of(at) if at else now
        return documents_of(reply), self._view, None

    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        keyed = [event for event in events if event.detail is not None]
        if not keyed:
            return [False] * len(events)
        table, last = keyed[0].shape.name, _last_id(cursor)
        options = (self._deployment.collection(table) or {}).get("options", {})
        collation = options.get("collation", {"locale": "simple"})
        orders: list[int] = []
        for start in range(0, len(keyed), _COMPARED_AT_ONCE):
            ids = rows.array(
                [event.detail.id_value() for event in keyed[start:][:_COMPARED_AT_ONCE]]
            )
            compare = {"input": rows.operator("$literal", ids), "in": {"$cmp": ["$$this", last]}}
            pipeline = [{"$documents": [{}]}, {"$project": {"orders": {"$map": compare}}}]
            command = {"aggregate": 1, "pipeline": pipeline, "cursor": {}, "collation": collation}
            reply = self._link.command(table.namespace, command)
            orders += reply["cursor"]["firstBatch"][0]["orders"]
        seen = rows.load(b64decode(cursor)).get("seen")
        paths = self._deployment.key_of(table) if seen else ()

        def is_beyond(event: ChangeEvent, order: int) -> bool:
            if order or not seen:
                return order > 0
            return [event.detail.key.get(path) for path in paths] not in seen

        answers = map(is_beyond, keyed, orders)
        return [event.detail is not None and next(answers) for event in events]


def _events(
    documents: list[bytes], table: Table, commit: ChunkCommit, budget: int
) -> list[ChangeEvent]:
    """Events for as many of the documents as fit a chunk."""
    events, size = [], 0
    paths = dict.fromkeys(table.key)  # The key's values are in the document.
    for ordinal, raw in enumerate(documents):
        after = rows.load(raw)
        event = ChangeEvent(Op.READ, None, after, table, commit, ordinal, 0, rows.size_of(raw))
        event.detail = Detail(paths, b"")
        event.detail.document = raw
        events.append(event)
        size += event.size
        if size >= budget:
            break
    return events


def _cursor_after(documents: list[bytes], key: tuple[str, ...], earlier: Json, index: int) -> Json:
    fields = {"id": rows.element_at(documents[index], "_id")}
    if len(key) > 1:
        last, start = rows.load(documents[index])["_id"], index
        while start and same_value(rows.load(documents[start - 1])["_id"], last):
            start -= 1
        seen = []
        if earlier is not None and start == 0:  # The chunk before may have ended with this `_id`.
            seen = list(rows.elements(_seen(earlier)[1]).values())
        for document in documents[start : index + 1]:
            seen.append(rows.array([rows.element_at(document, path) for path in key]))
        fields["seen"] = rows.array(seen[-_MOST_SHARDS:])
    return base64(rows.pack(fields))


def _last_id(cursor: Json) -> Any:
    return rows.operator("$literal", rows.elements(b64decode(cursor))["id"])


def _seen(cursor: Json) -> rows.Value:
    return rows.elements(b64decode(cursor)).get("seen", rows.array([]))


def _behind(cursor: Json, key: tuple[str, ...]) -> list[dict[str, Any]]:
    if cursor is None:
        return []
    last = _last_id(cursor)
    if len(key) == 1:
        return [{"$expr": {"$gt": ["$_id", last]}}]
    seen = rows.operator("$literal", _seen(cursor))
    was_seen = {"$in": [[f"${path}" for path in key], seen]}
    return [{"$expr": {"$gte": ["$_id", last]}}, {"$expr": {"$not": [was_seen]}}]


def _where(where: Mapping[str, Any]) -> list[dict[str, Any]]:
    clauses: list[dict[str, Any]] = []
    for path, wanted in where.items():
        if not path or re.search(r"(^|\.)\$|\0", path):
            raise ConfigurationError(f"where= takes the names of fields, and {path!r} is none.")
        values = wanted if isinstance(wanted, list | tuple) else [wanted]
        # Under `$eq`, a value that looks like an operator stays a value.
        choices = [{path: {"$eq": form}} for value in values for form in _forms_of(value)]
        clauses.append({"$or": choices} if choices else {path: {"$in": []}})
    return clauses


def _forms_of(value: Any) -> list[Any]:
    """JSON has only text for an ObjectId or a UUID."""
    if isinstance(value, str):
        if ObjectId.is_valid(value):
            return [value, ObjectId(value)]
        with suppress(ValueError):
            return [value, UUID(value)]
    return [value]
