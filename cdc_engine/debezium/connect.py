"""The Kafka Connect schema that `schema=True` adds.

A schema must fit its payload, or Connect rejects the record. So it follows what transforms did to
the row, and a column that is unknown in this event is optional.
"""

from __future__ import annotations

import re
from typing import Any, Final

import orjson

from cdc_engine.debezium.fields import Field, Schema, member, named
from cdc_engine.tables import Table

DEBEZIUM_VERSION: Final = "3.6.3.Final"

_SNAPSHOT_KINDS: Final = (
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
)
_PYTHON_TYPES: Final[dict[str, tuple[type, ...]]] = {
    "boolean": (bool,),
    "string": (str,),
    "bytes": (str,),
    "float": (float, int, str),
    "double": (float, int, str),
    "struct": (dict,),
    "array": (list,),
}
_CONNECT_TYPES: Final[dict[type, str]] = {bool: "boolean", int: "int64", float: "double"}
_CACHE_LIMIT: Final = 256

TRANSACTION: Final = member(
    "transaction",
    {
        **named("struct", "event.block"),
        "fields": [
            member("id", "string", False),
            member("total_order", "int64", False),
            member("data_collection_order", "int64", False),
        ],
    },
)


def source_schema(connector: str, *own_fields: Schema) -> Schema:
    """The schema of a `source` block: the fields that all connectors have, then its own."""
    snapshot = named("string", "io.debezium.data.Enum", allowed=_SNAPSHOT_KINDS)
    fields = [
        member("version", "string", False),
        member("connector", "string", False),
        member("name", "string", False),
        member("ts_ms", "int64", False),
        member("snapshot", {**snapshot, "default": "false"}),
        member("db", "string", False),
        member("sequence", "string"),
        member("ts_us", "int64"),
        member("ts_ns", "int64"),
        *own_fields,
    ]
    return {**named("struct", f"io.debezium.connector.{connector}.Source"), "fields": fields}


def struct(name: str, fields: list[Schema]) -> Schema:
    return {"type": "struct", "fields": fields, "optional": False, "name": name}


def schema_prefix(topic: str) -> str:
    return re.sub(r"[^\w.\-]", "_", topic, flags=re.ASCII)


class SharedSchema(dict[str, Any]):
    """One that many events have, so that its JSON is written once."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.json = orjson.dumps(schema)


class Schemas:
    def __init__(self, table: Table, fields: dict[str, Field], source: Schema) -> None:
        self._prefix = schema_prefix(table.topic)
        self._fields = fields
        self._required = {column.name for column in table.columns if not column.optional}
        self._source = member("source", source, False)
        self._envelopes: dict[tuple[Any, ...], Schema] = {}

    def key(self, key: dict[str, Any], foreign: list[str]) -> Schema:
        return struct(f"{self._prefix}.Key", self._members([key], foreign))

    def envelope(
        self, before: dict[str, Any] | None, after: dict[str, Any] | None, foreign: list[str]
    ) -> Schema:
        rows = [row for row in (after, before) if row is not None]
        signature = (*[(*row, *map(type, row.values())) for row in rows], *foreign)
        found = self._envelopes.get(signature)
        if found is None:
            if len(self._envelopes) >= _CACHE_LIMIT:
                self._envelopes.clear()
            found = SharedSchema(self._envelope(self._members(rows, foreign)))
            self._envelopes[signature] = found
        return found

    def _envelope(self, members: list[Schema]) -> Schema:
        row = {"type": "struct", "fields": members, "name": f"{self._prefix}.Value"}
        fields = [
            member("before", row),
            member("after", row),
            self._source,
            TRANSACTION,
            member("op", "string", False),
            *(member(name, "int64") for name in ("ts_ms", "ts_us", "ts_ns")),
        ]
        return {**struct(f"{self._prefix}.Envelope", fields), "version": 2}

    def _members(self, rows: list[dict[str, Any]], foreign: list[str]) -> list[Schema]:
        names = dict.fromkeys(name for row in rows for name in row) or self._fields
        return [self._member(n, [row.get(n) for row in rows], n in foreign) for n in names]

    def _member(self, name: str, values: list[Any], foreign: bool) -> Schema:
        present = [value for value in values if value is not None]
        optional = name not in self._required or len(present) < len(values)
        if not foreign and (field := self._fields.get(name)):
            expected = _PYTHON_TYPES.get(field.schema["type"], (int,))
            if all(type(value) in expected for value in present):
                return member(name, field.schema, optional)
        return member(name, _inferred(present[0] if present else None), optional)


def _inferred(value: Any) -> Schema:
    if isinstance(value, dict):
        return {"type": "struct", "fields": [member(k, _inferred(v)) for k, v in value.items()]}
    if isinstance(value, list):
        first = next((item for item in value if item is not None), None)
        return {"type": "array", "items": {**_inferred(first), "optional": True}}
    return {"type": _CONNECT_TYPES.get(type(value), "string")}
