"""Turns change stream documents into items, and knows the position behind them. Does no I/O.

Nothing marks the last change of a transaction. It has ended once the stream is known to be past
its cluster time, which `pass_time` says.
"""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any, Final

from cdc_engine.commits import Json, Op, same_value
from cdc_engine.errors import DecodeError
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import SchemaChange
from cdc_engine.selection import Selection
from cdc_engine.sources.base import Context, Item
from cdc_engine.sources.mongodb import rows
from cdc_engine.sources.mongodb.commits import StreamCommit
from cdc_engine.sources.mongodb.positions import ITEMS_PER_CHANGE, read_token, spell
from cdc_engine.sources.mongodb.rows import Document
from cdc_engine.tables import OWN_NAMESPACE, Table, TableName

_CREATE: Final = Op.CREATE
_UPDATE: Final = Op.UPDATE
_DELETE: Final = Op.DELETE
_OPS: Final = {"insert": _CREATE, "update": _UPDATE, "replace": _UPDATE, "delete": _DELETE}
_NOTICES: Final = ("drop", "rename", "dropDatabase", "invalidate")
_CACHED_TABLES: Final = 10_000
_INTERNAL: Final = re.compile(
    r"system\.|tmp\.agg_out\.|tmp\w{5}\.(renameCollection|convertToCapped)"
)


class Detail:
    """The `detail` of an event."""

    document: bytes = b""  # The bytes of `after`, if it was read from the collection.
    description: Document | None = None
    session: Document | None = None
    key_as_before: bool = False

    def __init__(self, key: Document, change: bytes) -> None:
        self.key = key
        self.change = change

    def whole_before(self, event: ChangeEvent) -> Document | None:
        return None if self.key_as_before else event.before

    def id_value(self) -> rows.Value:
        return rows.element_at(self.change, "documentKey._id")


def shape_of(name: TableName, key: tuple[str, ...], prefix: str) -> Table:
    return Table(name, (), key, f"{prefix}.{name}")


def needs_lookup(item: Item) -> bool:
    return (
        isinstance(item, ChangeEvent)
        and item.after is None
        and (item.op is _UPDATE or item.op is _CREATE)
    )


def show_key(event: ChangeEvent) -> None:
    """Give transforms the key of an event that has no document, so that they can mask it."""
    if event.before is None and event.after is None:
        event.before = rows.nest(event.detail.key)
        event.detail.key_as_before = True


class Decoder:
    def __init__(
        self, context: Context, selection: Selection, position: Json, sharded: bool
    ) -> None:
        self._context = context
        self._selection = selection
        self._sharded = sharded
        self._tables: dict[tuple[str, str], Table | None] = {}
        self._watched = TableName("", "")
        self._fragments: list[bytes] = []
        self._commit: StreamCommit | None = None
        self._tie = (0, 0)
        self._ties = 0
        self._server: str | None = position["server"]
        self.witness: Json = position["witness"]
        self.time: int = position["time"]
        self.skip: int = position["skip"]
        self.seen = 0  # The time of the last change, also of one that was skipped.

    def restart(self, selection: Selection, watched: TableName) -> None:
        """A new cursor follows, which starts at `time`."""
        self._selection = selection
        self._watched = watched
        self._tables.clear()
        self._fragments.clear()
        self._tie = (0, 0)

    @property
    def position(self) -> Json:
        time, skip = self.time, self.skip
        return {"time": time, "skip": skip, "server": self._server, "witness": self.witness}

    @property
    def mid_transaction(self) -> bool:
        commit = self._commit
        return commit is not None and commit.session is not None and commit.time == self.time

    def pass_time(self, time: int) -> None:
        """Every change before that time has been decoded."""
        if time > self.time and not self._fragments:
            self.time, self.skip = time, 0

    def decode(self, raw: bytes, items: list[Item]) -> None:
        try:
            self._decode(raw, items)
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            raise DecodeError(
                f"A malformed change follows the time {spell(self.time)} ({type(error).__name__}). "
                "If a restart does not help, call engine.drop() to start over with a new snapshot."
            ) from None

    def _decode(self, raw: bytes, items: list[Item]) -> None:
        change = rows.load(raw)
        if "splitEvent" in change:
            self._fragments.append(raw)
            if change["splitEvent"]["fragment"] < change["splitEvent"]["of"]:
                return
            raw = rows.join(self._fragments)
            self._fragments.clear()
            change = rows.load(raw)
        time, ordinal = read_token(change["_id"]["_data"], self._sharded)
        if self._sharded:
            self._ties = self._ties + 1 if self._tie == (time, ordinal) else 0
            self._tie = (time, ordinal)
            ordinal += self._ties * ITEMS_PER_CHANGE
        self.seen = time
        self.pass_time(time)
        kind: str = change["operationType"]
        op = _OPS.get(kind)
        if op is not None:
            self._document_change(op, change, raw, ordinal, items)
        elif kind in _NOTICES:
            self._collection_change(kind, change, ordinal, items)
        else:
            raise DecodeError(f"The change stream holds an event of the unknown type {kind!r}.")

    def _document_change(
        self, op: Op, change: Document, raw: bytes, ordinal: int, items: list[Item]
    ) -> None:
        key: Document = change["documentKey"]
        if not isinstance(key, dict):
            raise TypeError("documentKey is no document")
        table = self._table(change["ns"], key)
        if table is None:
            return
        commit = self._commit_for(change, table.name)
        detail = Detail(key, raw)
        if "txnNumber" in change:
            detail.session = {"lsid": change["lsid"], "txnNumber": change["txnNumber"]}
            commit.session = commit.session or detail.session
        before = rows.as_document(change.get("fullDocumentBeforeChange"))
        after = rows.as_document(change.get("fullDocument"))
        event = ChangeEvent(op, before, after, table, commit, ordinal, 0, rows.size_of(raw))
        event.detail = detail
        if "updateDescription" in change:
            detail.description = _description(change["updateDescription"])
        if op is _UPDATE and len(key) > 1:
            new_key = _key_after(detail, after)
            if not same_value(new_key, key):
                self._key_change(event, Detail(new_key, raw), items)
                return
        self._add(event, items)

    def _key_change(self, event: ChangeEvent, moved: Detail, items: list[Item]) -> None:
        moved.session = event.detail.session
        self._add(event.replace(op=_DELETE, after=None), items)
        ordinal = event.ordinal + 1
        self._add(event.replace(op=_CREATE, before=None, detail=moved, ordinal=ordinal), items)

    def _collection_change(
        self, kind: str, change: Document, ordinal: int, items: list[Item]
    ) -> None:
        if kind in ("dropDatabase", "invalidate"):
            name = TableName(change["ns"]["db"], "") if "ns" in change else self._watched
            if name.namespace == OWN_NAMESPACE:
                return
            commit = self._commit_for(change, None)
            # An invalidate has the time and the index of its cause, so it follows that one's items.
            ordinal += ITEMS_PER_CHANGE - 1 if kind == "invalidate" else 0
            self._add(SchemaChange(*name, {}, {}, kind, commit=commit, ordinal=ordinal), items)
            if kind == "invalidate":  # A cursor that started at its time would end here again.
                self.pass_time(self.seen + 1)
            return
        ends = {"from": change["ns"], "to": change["to"]} if kind == "rename" else {}
        detail = {end: f"{ns['db']}.{ns['coll']}" for end, ns in ends.items()}
        for index, namespace in enumerate(ends.values() or [change["ns"]]):
            table = self._table(namespace, None)
            if table is not None:
                commit, first = self._commit_for(change, table.name), ordinal + 2 * index
                size = rows.size_of(b"")
                self._add(
                    ChangeEvent(Op.TRUNCATE, None, None, table, commit, first, 0, size), items
                )
                notice = SchemaChange(
                    *table.name,
                    before={},
                    after={},
                    kind=kind,
                    detail=detail,
                    reload=index == 1,  # The documents of a rename's target come with no inserts.
                    commit=commit,
                    ordinal=first + 1,
                )
                self._add(notice, items)

    def _add(self, item: ChangeEvent | SchemaChange, items: list[Item]) -> None:
        if item.ordinal >= self.skip and self.seen == self.time:
            self.skip = item.ordinal + 1
            items.append(item)

    def _commit_for(self, change: Document, name: TableName | None) -> StreamCommit:
        commit = self._commit
        # Unrelated writes on different shards can share a time. Within a transaction they are
        # mixed with its changes, so there they join it.
        if commit is None or commit.time != self.seen or (self._sharded and commit.session is None):
            if name is not None:
                self.witness = {"collection": [name.namespace, name.name], "time": self.seen}
            wall: Any = change.get("wallTime")
            wall_ms = (self.seen >> 32) * 1000
            if isinstance(wall, datetime) and 1970 <= wall.year < 2262:  # As 64 bits of ns.
                wall_ms = round(wall.timestamp() * 1000)
            prefix = self._context.topic_prefix
            commit = StreamCommit(wall_ms, self.seen, prefix, self._server, self.witness)
            self._commit = commit
        return commit

    def _table(self, namespace: Document, key: Document | None) -> Table | None:
        address: tuple[str, str] = (namespace["db"], namespace["coll"])
        if address in self._tables:
            table = self._tables[address]
            if table is None or key is None or tuple(key) == table.key:
                return table
        if len(self._tables) >= _CACHED_TABLES:
            self._tables.clear()
        name = TableName(*address)
        str(name).encode()  # Refuses what is no UTF-8, which no name is.
        table = None
        if self._selection.matches(name) and not is_internal(name):
            table = shape_of(name, tuple(key or ["_id"]), self._context.topic_prefix)
        self._tables[address] = table
        return table


def is_internal(name: TableName) -> bool:
    """The server's own collections, and those in which `$out` and renames gather documents."""
    return _INTERNAL.match(name.name) is not None


def _description(sent: Document) -> Document:
    updated, removed = rows.as_dict(sent["updatedFields"]), sent["removedFields"]
    cuts = sent.get("truncatedArrays", [])
    if not isinstance(updated, dict):
        raise TypeError("updatedFields is no document")
    for name in removed:
        if not isinstance(name, str):
            raise TypeError("a removed field has no name")
    for cut in cuts:
        if not isinstance(cut["field"], str) or not isinstance(cut["newSize"], int):
            raise TypeError("a truncated array has no name or size")
    return {"updatedFields": updated, "removedFields": removed, "truncatedArrays": cuts}


def _key_after(detail: Detail, after: Document | None) -> Document:
    """The document key behind an update, which may have changed the shard key."""
    if after is not None:
        return rows.key_in(after, list(detail.key))
    description = detail.description or {}
    updated, removed = description["updatedFields"], description["removedFields"]
    key: Document = {}
    for path, value in detail.key.items():
        if any(f"{path}.".startswith(f"{name}.") for name in (*updated, *removed)):
            value = rows.value_at(updated, path)
        if value is not rows.MISSING:
            key[path] = value
    return key
