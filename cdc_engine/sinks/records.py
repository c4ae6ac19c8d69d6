"""Events as the records that Debezium would send to a broker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import orjson

from cdc_engine.commits import Op
from cdc_engine.debezium.fields import Modes, modes_of
from cdc_engine.events import ChangeEvent
from cdc_engine.tables import Table
from cdc_engine.transforms.wire import Headers, WireForm, form_of

ID_HEADER = "__cdc_engine.id"
# What a reader needs in order to turn JSON with no schema back into the source's values.
TYPES_HEADER = "__cdc_engine.types"
TYPES_FORMAT = 1
# PostgreSQL types that Debezium's schemas call plain strings, and that the header names.
_RANGES = ("int4", "int8", "num", "date", "ts", "tstz")
_TEXT_TYPES = {"inet", "cidr", *(f"{of}{kind}range" for of in _RANGES for kind in ("", "multi"))}


class Record(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers


class Encoder:
    def __init__(self, schema: bool, tombstones: bool, modes: dict[str, str]) -> None:
        self._chosen = modes_of(modes)
        self._options: dict[str, Any] = {"schema": schema, **modes}
        self._tombstones = tombstones
        self._types: WeakKeyDictionary[Table, bytes] = WeakKeyDictionary()
        self._last_delete: ChangeEvent | None = None  # A batch can end inside a key change.

    def records(self, events: Sequence[ChangeEvent]) -> Iterator[Record]:
        for index, event in enumerate(events):
            form = form_of(event.shape)
            key = _bare(event.key_json(**self._options), "key", form)
            value = _bare(event.to_json(**self._options), "value", form)
            headers = form.headers(event) if form.headers else []
            previous = events[index - 1] if index else self._last_delete
            if index + 1 < len(events) and _is_key_change(event, events[index + 1]):
                headers.append(("__debezium.newkey", events[index + 1].key_json(**self._options)))
            elif previous and _is_key_change(previous, event):
                headers.append(("__debezium.oldkey", previous.key_json(**self._options)))
            own: Headers = [(ID_HEADER, event.id.encode())]
            if form.layer is None:
                own.append((TYPES_HEADER, self._types_of(event.shape, form)))
            yield Record(event.topic, key, value, headers + own)
            if event.op is Op.DELETE and key and value and self._tombstones and form.tombstones:
                yield Record(event.topic, key, None, headers)
        if events and events[-1].op is Op.DELETE:
            self._last_delete = events[-1]

    def _types_of(self, table: Table, form: WireForm) -> bytes:
        if table not in self._types:
            modes = form.modes if self._chosen == Modes() else self._chosen
            columns = {
                column.name: {"type": "string", "name": column.type}
                if column.type in _TEXT_TYPES
                else _brief(column.wire(modes).schema)
                for column in table.columns
            }
            whole = table.old_rows_fix is None
            described = {"format": TYPES_FORMAT, "old_rows": whole, "columns": columns}
            self._types[table] = orjson.dumps(described)
        return self._types[table]


def _brief(schema: dict[str, Any]) -> Any:
    if "items" in schema:
        return {"type": "array", "items": _brief(schema["items"])}
    brief: dict[str, Any] = {key: schema[key] for key in ("type", "name") if key in schema}
    if "scale" in schema.get("parameters", ()):
        brief["parameters"] = schema["parameters"]
    return brief if len(brief) > 1 else brief["type"]


def _bare(json: bytes | None, part: str, form: WireForm) -> bytes | None:
    if json is None or json == b"null":
        return None
    return orjson.loads(json).encode() if part in form.as_text and json[:1] == b'"' else json


def _is_key_change(old: ChangeEvent, new: ChangeEvent) -> bool:
    """A delete and a create that come from one row of the log."""
    if old.op is not Op.DELETE or new.op is not Op.CREATE:
        return False
    return old.commit is new.commit and old.offset == new.offset != 0
