"""Debezium's wire types that only PostgreSQL has."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, Final

from cdc_engine.debezium import fields
from cdc_engine.debezium.envelope import as_it_is
from cdc_engine.debezium.fields import Field, Modes, WireType, base64, fixed, member, named
from cdc_engine.sources.postgres.values import array_of


def _point(text: str) -> dict[str, Any]:
    x, y = map(float, text[1:-1].split(","))
    return {"x": x, "y": y, "wkb": base64(struct.pack("<BIdd", 1, 1, x, y)), "srid": None}


def _as_text(value: Any) -> str:
    return fields.json_text(value) if isinstance(value, dict | list) else str(value)


TEXT_FORM: Final = fixed({"type": "string"}, _as_text, bytes.decode)
XML: Final = fixed(named("string", "io.debezium.data.Xml"))
LTREE: Final = fixed(named("string", "io.debezium.data.Ltree"))
TSVECTOR: Final = fixed(named("string", "io.debezium.data.Tsvector"))
HSTORE: Final = fixed(named("string", "io.debezium.data.Json"), fields.json_text)
POINT: Final = fixed(
    {
        **named("struct", "io.debezium.data.geometry.Point"),
        "fields": [
            member("x", "double", False),
            member("y", "double", False),
            member("wkb", "bytes"),
            member("srid", "int32"),
        ],
        "doc": "Geometry (POINT)",
    },
    _point,
)


def bits(length: int) -> WireType:
    """`length` is -1 where it has no limit."""
    if length == 1:
        return fixed({"type": "boolean"}, lambda text: bool(int(text, 2)) if text else None)

    def encode(text: str) -> str:
        number = int(text or "0", 2)
        return base64(number.to_bytes((number.bit_length() + 7) // 8, "little"))

    limit = length if length > 0 else 2**31 - 1
    return fixed(named("bytes", "io.debezium.data.Bits", length=limit), encode)


def array(element: WireType, delimiter: bytes) -> WireType:
    def field(modes: Modes) -> Field:
        item = element(modes)
        schema = member("", item.schema)
        del schema["field"]
        from_text = array_of(item.encode_text, delimiter) if item.encode_text else None
        return Field({"type": "array", "items": schema}, _each(item.encode or as_it_is), from_text)

    return field


def _each(encode: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def encode_item(item: Any) -> Any:
        if isinstance(item, list):
            return encode_all(item)
        try:
            return None if item is None else encode(item)
        except (TypeError, ValueError, AttributeError, ArithmeticError):
            return as_it_is(item)

    def encode_all(items: Any) -> list[Any]:
        if not isinstance(items, list):
            raise TypeError("not an array")
        return [encode_item(item) for item in items]

    return encode_all
