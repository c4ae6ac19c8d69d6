"""What a handler was called with, as stored and as rebuilt.

Only what the handler could see is recorded. An event's `detail`, and exact texts that no longer
stand for the row's value, may hold what a transform removed.
"""

from __future__ import annotations

import copy
from dataclasses import fields
from typing import Any, Final

from cdc_engine.commits import Commit, Json, Op, same_value
from cdc_engine.dead_letters import values, wire
from cdc_engine.debezium.fields import Modes, fixed
from cdc_engine.debezium.format import Format
from cdc_engine.events import ChangeEvent, Row
from cdc_engine.notices import Message, SchemaChange, SnapshotEvent, Transaction
from cdc_engine.tables import Column, Table, TableName

_NOTICES: Final[dict[str, Any]] = {
    "snapshot": SnapshotEvent,
    "schema": SchemaChange,
    "message": Message,
}
_SIDES: Final = ("before", "after")


def kind_of(argument: Any) -> str:
    """The kind of handler that takes it."""
    classes = {"change": ChangeEvent, "transaction": Transaction, "batch": list, **_NOTICES}
    return next(kind for kind, cls in classes.items() if isinstance(argument, cls))


def identities(argument: Any) -> list[bytes]:
    """For each event, or for the notice, something that is the same on a redelivery."""
    if isinstance(argument, list):
        return [identity for event in argument for identity in identities(event)]
    if not isinstance(argument, ChangeEvent):
        commit = getattr(argument, "commit", None)
        return [values.dumps([commit.id, argument.ordinal] if commit else _notice(argument))]
    # A snapshot row gets a new id whenever it is read. Without a key, equal rows are several.
    is_row = argument.op is Op.READ and len(argument.key) >= max(len(argument.shape.key), 1)
    mark = argument.after if is_row else argument.id
    return [values.dumps([*argument.shape.name, str(argument.op), mark])]


def record(argument: Any) -> dict[str, Any]:
    if not isinstance(argument, ChangeEvent | list):
        return {"notice": _notice(argument)}
    shared = _Shared()
    events = argument if isinstance(argument, list) else [argument]
    return {"events": [_event(event, shared) for event in events], "shared": shared.items}


def rebuild(kind: str, recorded: dict[str, Any]) -> Any:
    if kind in _NOTICES:
        notice = dict(recorded["notice"])
        if notice.get("commit"):
            notice["commit"] = _RecordedCommit(notice["commit"])
        return _NOTICES[kind](**notice)
    builder = _Builder(recorded["shared"])
    events = [builder.event(event) for event in recorded["events"]]
    return events[0] if kind == "change" else Transaction(events) if kind != "batch" else events


class _Shared:
    """Tables and schemas, each stored once for all events of a letter."""

    def __init__(self) -> None:
        self.items: list[Json] = []

    def index(self, item: Json) -> int:
        if item not in self.items:
            self.items.append(item)
        return self.items.index(item)


def _notice(notice: Any) -> dict[str, Any]:
    recorded = {field.name: getattr(notice, field.name) for field in fields(notice)}
    if recorded.get("commit"):
        recorded["commit"] = _commit(notice.commit)
    return recorded


def _commit(commit: Commit) -> Json:
    names = ("id", "transaction_id", "committed_us", "read_ns")
    return {name: getattr(commit, name) for name in names}


def _event(event: ChangeEvent, shared: _Shared) -> dict[str, Any]:
    shape = event.shape
    payloads, schemas = wire.record(event)
    table = {
        "name": list(shape.name),
        "columns": [[c.name, c.type, c.optional, c.wire(Modes()).schema] for c in shape.columns],
        "key": list(shape.key),
        "topic": shape.topic,
        "old_rows_fix": shape.old_rows_fix,
    }
    return {
        "op": str(event.op),
        "before": event.before,
        "after": event.after,
        "exact_before": _exact(shape, event.before, event.exact_before),
        "exact_after": _exact(shape, event.after, event.exact_after),
        "key": event.key,
        "changed": event.changed,
        "update_description": event.update_description,
        "refetched": list(event.refetched),
        "transaction": event.transaction,
        "topic": event.topic,
        "source": vars(event.source),
        "commit": _commit(event.commit),
        "ordinal": event.ordinal,
        "size": event.size,
        "table": shared.index(table),
        "payloads": payloads,
        "schemas": shared.index(schemas),
    }


def _exact(shape: Table, row: Row | None, texts: dict[str, bytes] | None) -> Json:
    if not row or not texts:
        return None
    return {
        column.name: texts[column.name]
        for column in shape.columns
        if column.reload and column.name in texts and column.name in row
        if same_value(column.reload(texts[column.name]), row[column.name])
    }


class _Builder:
    def __init__(self, shared: list[Json]) -> None:
        self._shared = shared
        self._tables: dict[int, Table] = {}
        self._commits: dict[tuple[Any, ...], Commit] = {}
        self._texts: dict[tuple[int, str], dict[bytes, Any]] = {}

    def event(self, recorded: dict[str, Any]) -> ChangeEvent:
        table, commit = recorded["table"], recorded["commit"]
        for side in _SIDES:
            for name, text in (recorded[f"exact_{side}"] or {}).items():
                self._texts.setdefault((table, name), {})[text] = recorded[side][name]
        if table not in self._tables:
            self._tables[table] = self._table(table)
        event = ChangeEvent(
            Op(recorded["op"]),
            copy.deepcopy(recorded["before"]),
            copy.deepcopy(recorded["after"]),
            self._tables[table],
            self._commits.setdefault(tuple(commit.values()), _RecordedCommit(commit)),
            recorded["ordinal"],
            0,
            recorded["size"],
        )
        event.detail = {**recorded, "schemas": self._shared[recorded["schemas"]]}
        event.transformed = True  # Sinks then go by the rows, and not by the source's `detail`.
        event.refetched = tuple(recorded["refetched"])
        for name in ("exact_before", "exact_after", "transaction", "topic"):
            setattr(event, name, recorded[name])
        return event

    def _table(self, index: int) -> Table:
        table = self._shared[index]
        columns = tuple(
            Column(
                name, type, fixed(schema), optional, self._texts.setdefault((index, name), {}).get
            )
            for name, type, optional, schema in table["columns"]
        )
        name, key = TableName(*table["name"]), tuple(table["key"])
        return Table(name, columns, key, table["topic"], table["old_rows_fix"])


class _RecordedCommit(Commit):
    """Answers from the event's `detail`, which is its record."""

    def __init__(self, recorded: Json) -> None:
        self.committed_us, self.read_ns = recorded["committed_us"], recorded["read_ns"]
        self._recorded = recorded

    @property
    def id(self) -> str:
        return str(self._recorded["id"])

    @property
    def transaction_id(self) -> str:
        return str(self._recorded["transaction_id"])

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        return dict(event.detail["source"])

    def key_of(self, event: ChangeEvent) -> dict[str, Any]:
        return dict(event.detail["key"]) if _is_untouched(event) else super().key_of(event)

    def changed_by(self, event: ChangeEvent) -> frozenset[str] | None:
        changed: frozenset[str] | None = event.detail["changed"]
        return changed

    def update_description_of(self, event: ChangeEvent) -> Any:
        return event.detail["update_description"] if _is_untouched(event) else None

    def format_for(self, table: Table, modes: Modes) -> Format:
        return _RecordedFormat(modes)


class _RecordedFormat(Format):
    def __init__(self, modes: Modes) -> None:
        self._modes = modes

    def value(self, event: ChangeEvent, schema: bool) -> dict[str, Any]:
        payload: dict[str, Any] = wire.under(event.detail["payloads"], self._modes)["value"]
        payload["op"] = str(event.op)
        if not _is_untouched(event):
            for side in _SIDES:
                row = getattr(event, side)
                payload[side] = wire.following(payload[side], event.detail[side], row)
            if "updateDescription" in payload:
                payload["updateDescription"] = None
        return self._with_schema(event, "value", payload) if schema else payload

    def key(self, event: ChangeEvent, schema: bool) -> dict[str, Any] | None:
        recorded = wire.under(event.detail["payloads"], self._modes)["key"]
        payload = wire.following(recorded, event.detail["key"], event.key) or None
        return self._with_schema(event, "key", payload) if schema and payload else payload

    def _with_schema(self, event: ChangeEvent, part: str, payload: Json) -> dict[str, Any]:
        return {
            "schema": wire.under(event.detail["schemas"], self._modes)[part],
            "payload": payload,
        }


def _is_untouched(event: ChangeEvent) -> bool:
    return all(same_value(getattr(event, side), event.detail[side]) for side in _SIDES)
