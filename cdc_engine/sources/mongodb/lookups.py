"""Reads the documents of updates that have no stored post-image.

The server's own `updateLookup` would replace stored images too, and asks once for every event.
"""

from __future__ import annotations

from typing import Final

from cdc_engine.commits import Op, same_value
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.base import BATCH_BYTES, Item
from cdc_engine.sources.mongodb import rows
from cdc_engine.sources.mongodb.decoder import needs_lookup, show_key
from cdc_engine.sources.mongodb.positions import timestamp_of
from cdc_engine.sources.mongodb.transport import Link, documents_of, fitting
from cdc_engine.tables import TableName

_MOST: Final = 1000
_Found = dict[rows.Value, list[bytes]]


class Lookups:
    def __init__(self, link: Link, transforms: bool) -> None:
        self._link = link
        self._transforms = transforms
        self._count = _MOST

    def complete(self, items: list[Item], time: int) -> tuple[int, list[Item]]:
        """Fill in the first items, as many as fit a batch: how many, and those to deliver.

        The documents are read as of `time` or later.
        """
        if not self._transforms and not any(map(needs_lookup, items)):
            return len(items), items
        ready: list[Item] = []
        found: dict[TableName, _Found] = {}
        size = 0
        for index, item in enumerate(items):
            if size >= BATCH_BYTES:
                return index, ready
            if isinstance(item, ChangeEvent) and item.detail is not None:
                if needs_lookup(item):
                    name, id = item.shape.name, item.detail.id_value()
                    if id not in found.get(name, ()):
                        found[name] = self._find(name, items[index:], time)
                    size += sum(map(rows.size_of, found[name][id]))
                    _fill(item, found[name][id])
                    if item.after is None and item.op is Op.CREATE:
                        continue  # It got a new shard key, and has gone or moved on since.
                if self._transforms:
                    show_key(item)
            ready.append(item)
        return len(items), ready

    def _find(self, name: TableName, items: list[Item], time: int) -> _Found:
        events = [
            item
            for item in items
            if isinstance(item, ChangeEvent) and item.shape.name == name and needs_lookup(item)
        ]
        while True:
            found: _Found = {event.detail.id_value(): [] for event in events[: self._count]}
            documents, whole = self._link.call(lambda: self._read(name, list(found), time))  # noqa: B023
            if documents:
                most = _MOST if whole else len(found) // 2
                self._count = fitting(BATCH_BYTES, documents, most)
            if whole:
                for document in documents:
                    found.get(rows.element_at(document, "_id"), []).append(document)
                return found

    def _read(self, name: TableName, ids: list[rows.Value], time: int) -> tuple[list[bytes], bool]:
        """One reply's documents, and whether those are all. A single id always gets all."""
        command = {
            "find": name.name,
            "filter": {"_id": rows.operator("$in", rows.array(ids))},
            "batchSize": 2**30,
            "readConcern": {"level": "majority", "afterClusterTime": timestamp_of(time)},
        }
        with self._link.client.start_session(causal_consistency=False) as session:
            reply = self._link.send(name.namespace, command, session)
            documents = documents_of(reply)
            while cursor := reply["cursor"]["id"]:
                if len(ids) > 1:
                    kill = {"killCursors": name.name, "cursors": [cursor]}
                    self._link.send(name.namespace, kill, session)
                    return documents, False
                more = {"getMore": cursor, "collection": name.name}
                reply = self._link.send(name.namespace, more, session)
                documents += documents_of(reply)
        return documents, True


def _fill(event: ChangeEvent, candidates: list[bytes]) -> None:
    """On a sharded collection, several documents can have one `_id`."""
    key = event.detail.key
    for raw in candidates:
        document = rows.load(raw)
        if len(key) == 1 or same_value(rows.key_in(document, list(key)), key):
            event.after = document
            event.refetched = tuple(document)
            event.detail.document = raw
            event.size += rows.size_of(raw)
            return
