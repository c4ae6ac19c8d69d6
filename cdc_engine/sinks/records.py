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

    def records(self, events: Sequence[ChangeEvent]) -> Iterator[Record]:
        for index, event in enumerate(events):
            form = form_of(event.shape)
            key = _bare(event.key_json(**self._options), "key", form)
            value = _bare(event.to_json(**self._options), "value", form)
            headers = form.headers(event) if form.headers else []
            if event.op is Op.DELETE and _is_key_change(events[index : index + 2]):
                headers.append(("__debezium.newkey", events[index + 1].key_json(**self._options)))
            elif event.op is Op.CREATE and _is_key_change(events[max(index - 1, 0) : index + 1]):
                headers.append(("__debezium.oldkey", events[index - 1].key_json(**self._options)))
            own: Headers = [(ID_HEADER, event.id.encode())]
            if form.layer is None:
                own.append((TYPES_HEADER, self._types_of(event.shape, form)))
            yield Record(event.topic, key, value, headers + own)
            if event.op is Op.DELETE and key and value and self._tombstones and form.tombstones:
                yield Record(event.topic, key, None, headers)

    def _types_of(self, table: Table, form: WireForm) -> bytes:
        if table not in self._types:
            modes = form.modes if self._chosen == Modes() else self._chosen
            columns = {column.name: _brief(column.wire(modes).schema) for column in table.columns}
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


def _is_key_change(pair: Sequence[ChangeEvent]) -> bool:
    """A delete and a create that come from one row of the log."""
    if len(pair) != 2 or (pair[0].op, pair[1].op) != (Op.DELETE, Op.CREATE):
        return False
    old, new = pair
    return old.commit is new.commit and old.offset == new.offset != 0
