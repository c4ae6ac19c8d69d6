"""Debezium's envelope and key for one shape of a table.

Rows are read as they are now, after any transform: a column's exact text is used only while it
still stands for the value in the row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import orjson

from cdc_engine.debezium import connect
from cdc_engine.debezium.fields import Field, Modes, Schema, base64
from cdc_engine.tables import Table
from cdc_engine.values import UNAVAILABLE, dump_json

if TYPE_CHECKING:
    from cdc_engine.events import ChangeEvent

PLACEHOLDER: Final = "__debezium_unavailable_value"
_ENVELOPE: Final[dict[str, Any]] = dict.fromkeys(
    ["before", "after", "source", "transaction", "op", "ts_ms", "ts_us", "ts_ns"]
)
_NOT_OF_ITS_KIND: Final = (TypeError, ValueError, AttributeError, ArithmeticError)


class RowFormat:
    """The relational `Format`."""

    def __init__(self, table: Table, modes: Modes, source_schema: Schema) -> None:
        self._fields = {column.name: column.wire(modes) for column in table.columns}
        self._encoders = {name: field.encode for name, field in self._fields.items()}
        self._reloads = {c.name: c.reload for c in table.columns if c.reload}
        self._key = frozenset(table.key)
        self._only_keys_of_old_rows = table.old_rows_fix is not None
        self._schemas = connect.Schemas(table, self._fields, source_schema)

    def value(self, event: ChangeEvent, schema: bool) -> dict[str, Any]:
        foreign: list[str] = []
        before = (
            None if event.before is None else self._row(event.before, event.exact_before, foreign)
        )
        after = None if event.after is None else self._row(event.after, event.exact_after, foreign)
        if before is not None and self._only_keys_of_old_rows:
            before = {name: None for name in self._fields if name not in self._key} | before
            before = {name: before[name] for name in self._fields if name in before} | before
        nanoseconds: int = event.commit.read_ns
        payload = _ENVELOPE.copy()  # Faster than a dict that grows.
        payload["before"], payload["after"] = before, after
        payload["source"] = event.commit.source_block(event)
        payload["transaction"], payload["op"] = event.transaction, str(event.op)
        payload["ts_ms"], payload["ts_us"] = nanoseconds // 1_000_000, nanoseconds // 1000
        payload["ts_ns"] = nanoseconds
        if not schema:
            return payload
        return {"schema": self._schemas.envelope(before, after, foreign), "payload": payload}

    def key(self, event: ChangeEvent, schema: bool) -> dict[str, Any] | None:
        key = event.key
        if not key:
            return None
        foreign: list[str] = []
        payload = self._row(key, event.exact_after if event.after else event.exact_before, foreign)
        return (
            {"schema": self._schemas.key(payload, foreign), "payload": payload}
            if schema
            else payload
        )

    def _row(
        self, row: dict[str, Any], texts: dict[str, bytes] | None, foreign: list[str]
    ) -> dict[str, Any]:
        """Adds to `foreign` the columns whose value is not of their kind."""
        encoded = row.copy()
        for name, value in row.items():
            encode = self._encoders.get(name)
            if encode is None and _is_scalar(value):
                continue
            try:
                if value is UNAVAILABLE:
                    value = _placeholder(self._fields.get(name))
                elif texts and name in texts and (exact := self._exact(name, value, texts[name])):
                    value = exact(texts[name])
                elif encode is not None and value is not None:
                    value = encode(value)
                elif not _is_scalar(value):
                    value = as_it_is(value)
            except _NOT_OF_ITS_KIND:
                foreign.append(name)
                value = as_it_is(value)
            encoded[name] = value
        return encoded

    def _exact(self, name: str, value: Any, text: bytes) -> Callable[[bytes], Any] | None:
        encode_text = self._fields[name].encode_text
        if encode_text is None:
            return None
        original = self._reloads[name](text)
        return encode_text if original == value or repr(original) == repr(value) else None


def _is_scalar(value: Any) -> bool:
    kind = type(value)
    return kind is str or kind is int or kind is bool or value is None


def as_it_is(value: Any) -> Any:
    """The plain JSON form of a value that has no wire type."""
    if isinstance(value, bytes):
        return base64(value)
    if isinstance(value, dict | list | tuple):
        return orjson.loads(dump_json(value))
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _placeholder(field: Field | None) -> Any:
    type = field.schema["type"] if field else "string"
    if type == "bytes":
        return base64(PLACEHOLDER.encode())
    if field and type == "array":
        of_numbers = field.schema["items"]["type"].startswith("int")
        return list(PLACEHOLDER.encode()) if of_numbers else [PLACEHOLDER]
    return PLACEHOLDER
