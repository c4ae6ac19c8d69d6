"""How Debezium writes each kind of value. A source gives every column one of these wire types.

An encoder may raise `TypeError`, `ValueError`, `AttributeError` or `ArithmeticError` for a value
that is not of its kind, such as a mask that a transform put there. That value is written as it is.
"""

from __future__ import annotations

import math
import uuid
from base64 import urlsafe_b64encode
from binascii import b2a_base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal
from typing import Any, Final, NamedTuple

import orjson

from cdc_engine.errors import ConfigurationError
from cdc_engine.values import dump_json

Encoder = Callable[[Any], Any]
Schema = dict[str, Any]


class Modes(NamedTuple):
    """Debezium's `decimal.handling.mode`, `time.precision.mode` and `binary.handling.mode`."""

    decimal: str = "precise"
    time: str = "adaptive"
    binary: str = "bytes"


DEFAULT_MODES: Final = Modes()
_CHOICES: Final = {
    "decimal": ("precise", "double", "string"),
    "time": (
        "adaptive",
        "adaptive_time_microseconds",
        "connect",
        "isostring",
        "microseconds",
        "nanoseconds",
    ),
    "binary": ("bytes", "base64", "base64-url-safe", "hex"),
}


def modes_of(options: dict[str, str]) -> Modes:
    for name, choice in options.items():
        if name not in _CHOICES:
            raise TypeError(f"Unknown option {name!r}. Use schema, {', '.join(_CHOICES)}.")
        if choice not in _CHOICES[name]:
            raise ConfigurationError(f"{name}={choice!r} is no mode. Use one of {_CHOICES[name]}.")
    return Modes(**options)


@dataclass(frozen=True)
class Field:
    schema: Schema
    """The Connect schema, without `field` and `optional`."""
    encode: Encoder | None = None
    """None where the Python value is already the JSON value."""
    encode_text: Callable[[bytes], Any] | None = None
    """Preferred while the event holds the exact text of an unchanged value."""


WireType = Callable[[Modes], Field]


def named(type: str, name: str, **parameters: object) -> Schema:
    schema: Schema = {"type": type, "name": name, "version": 1}
    if parameters:
        schema["parameters"] = {key: str(value) for key, value in parameters.items()}
    return schema


def member(name: str, type: str | Schema, optional: bool = True) -> Schema:
    """A field of a struct, with its keys in Kafka Connect's order."""
    schema = {"type": type} if isinstance(type, str) else type
    head = {key: schema[key] for key in ("type", "fields", "items") if key in schema}
    return {**head, "optional": optional, **schema, "field": name}


def fixed(
    schema: Schema,
    encode: Encoder | None = None,
    encode_text: Callable[[bytes], Any] | None = None,
) -> WireType:
    """A wire type that no mode changes."""
    field = Field(schema, encode, encode_text)
    return lambda modes: field


def base64(value: bytes) -> str:
    return b2a_base64(value, newline=False).decode()


def _uuid(value: Any) -> str:
    # Several times faster than str().
    return orjson.dumps(value)[1:-1].decode() if type(value) is uuid.UUID else str(value)


def _float(value: Any) -> Any:
    # JSON has no such numbers, so Debezium quotes them.
    return value if math.isfinite(value) else str(Decimal(value))


def json_text(value: Any) -> str:
    return dump_json(value).decode()


BOOLEAN: Final = fixed({"type": "boolean"})
INT16: Final = fixed({"type": "int16"})
INT32: Final = fixed({"type": "int32"})
INT64: Final = fixed({"type": "int64"})
FLOAT32: Final = fixed({"type": "float"}, _float)
FLOAT64: Final = fixed({"type": "double"}, _float)
STRING: Final = fixed({"type": "string"})
UUID: Final = fixed(named("string", "io.debezium.data.Uuid"), _uuid)
JSON: Final = fixed(named("string", "io.debezium.data.Json"), json_text, bytes.decode)


def enum(labels: Sequence[str]) -> WireType:
    return fixed(named("string", "io.debezium.data.Enum", allowed=",".join(labels)))


def binary(modes: Modes) -> Field:
    if modes.binary == "hex":
        return Field({"type": "string"}, bytes.hex)
    if modes.binary == "base64-url-safe":
        return Field({"type": "string"}, lambda value: urlsafe_b64encode(value).decode())
    return Field({"type": "bytes" if modes.binary == "bytes" else "string"}, base64)


_EXACT: Final = Context(prec=MAX_PREC)


def _unscaled(value: Decimal, scale: int) -> str:
    number = int(value.scaleb(scale, _EXACT))
    length = (number if number >= 0 else ~number).bit_length() // 8 + 1
    return base64(number.to_bytes(length, "big", signed=True))


def _decimal_text(value: Decimal) -> str:
    if value.is_infinite():
        return "POSITIVE_INFINITY" if value > 0 else "NEGATIVE_INFINITY"
    return format(value, "f").upper()


def _variable_scale(value: Decimal) -> dict[str, Any]:
    scale = -int(value.as_tuple().exponent)
    return {"scale": scale, "value": _unscaled(value, scale)}


_VARIABLE_SCALE: Final = {
    **named("struct", "io.debezium.data.VariableScaleDecimal"),
    "fields": [member("scale", "int32", False), member("value", "bytes", False)],
    "doc": "Variable scaled decimal",
}


def decimal(precision: int | None, scale: int | None) -> WireType:
    """With no scale, each value carries its own."""

    def field(modes: Modes) -> Field:
        if modes.decimal == "double":
            return Field({"type": "double"}, lambda value: _float(float(value)))
        if modes.decimal == "string":
            return Field({"type": "string"}, _decimal_text)
        if scale is None:
            return Field(_VARIABLE_SCALE, _variable_scale)
        parameters = {"scale": scale}
        if precision is not None:
            parameters["connect.decimal.precision"] = precision
        schema = named("bytes", "org.apache.kafka.connect.data.Decimal", **parameters)
        return Field(schema, lambda value: _unscaled(value, scale))

    return field
