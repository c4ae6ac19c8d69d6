"""From Debezium's JSON values back to Python's, by their Connect schemas."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from typing import Any, Final
from uuid import UUID

from cdc_engine.debezium import fields, temporal
from cdc_engine.debezium.fields import Schema, WireType
from cdc_engine.values import load_json

Decode = Callable[[Any], Any]

_EPOCH: Final = datetime(1970, 1, 1)
_DAY: Final = timedelta(days=1)
_EXACT: Final = Context(prec=MAX_PREC)


def _bytes(text: str) -> bytes:
    return b64decode(text, validate=True)


def _decimal(text: str, scale: int) -> Decimal:
    if text in ("NaN", "Infinity", "-Infinity"):
        return Decimal(text)
    return Decimal(int.from_bytes(_bytes(text), "big", signed=True)).scaleb(-scale, _EXACT)


def _variable_decimal(value: Any) -> Decimal:
    return (
        _decimal(value, 0) if isinstance(value, str) else _decimal(value["value"], value["scale"])
    )


def _span(per_second: int) -> Decode:
    return lambda count: timedelta(microseconds=count * 1_000_000 // per_second)


def _clock(per_second: int, digits: int) -> tuple[Decode, WireType]:
    def decode(count: int) -> time | timedelta:
        span: timedelta = _span(per_second)(count)
        return (_EPOCH + span).time() if timedelta() <= span < _DAY else span

    return decode, temporal.time_of_day(digits)


def _timestamp(per_second: int, digits: int) -> tuple[Decode, WireType]:
    span = _span(per_second)
    return lambda count: _EPOCH + span(count), temporal.timestamp(digits)


def _json(text: str) -> Any:
    return load_json(text.encode())


# By the last part of the schema's name, which Debezium's and Connect's own types have in common.
_BY_NAME: Final[dict[str, tuple[Decode, WireType]]] = {
    "VariableScaleDecimal": (_variable_decimal, fields.decimal(None, None)),
    "Uuid": (UUID, fields.UUID),
    "Json": (_json, fields.JSON),
    "Date": (lambda days: (_EPOCH + days * _DAY).date(), temporal.calendar_date),
    "Time": _clock(10**3, 3),
    "MicroTime": _clock(10**6, 6),
    "NanoTime": _clock(10**9, 6),
    "Timestamp": _timestamp(10**3, 3),
    "MicroTimestamp": _timestamp(10**6, 6),
    "NanoTimestamp": _timestamp(10**9, 6),
    "ZonedTimestamp": (datetime.fromisoformat, temporal.zoned_timestamp(6)),
    "ZonedTime": (time.fromisoformat, temporal.ZONED_TIME),
    "MicroDuration": (_span(10**6), temporal.INTERVAL),
    "IsoDate": (lambda text: datetime.fromisoformat(text[:-1]).date(), temporal.calendar_date),
    "IsoTime": (lambda text: time.fromisoformat(text[:-1]), temporal.time_of_day(6)),
    "IsoTimestamp": (lambda text: datetime.fromisoformat(text[:-1]), temporal.timestamp(6)),
}
_BY_TYPE: Final[dict[str, tuple[Decode, WireType]]] = {
    "bytes": (_bytes, fields.binary),
    "float": (float, fields.FLOAT32),
    "double": (float, fields.FLOAT64),
}


def type_name(schema: Schema) -> str:
    return str(schema.get("name", schema["type"])).rpartition(".")[2]


def converters(schema: Schema) -> tuple[Decode | None, WireType]:
    """The decoder, or None where the JSON value is the value, and the type that encodes again."""
    name = type_name(schema)
    if name == "Decimal":
        scale = int(schema["parameters"]["scale"])
        precision = schema["parameters"].get("connect.decimal.precision")
        wire = fields.decimal(precision and int(precision), scale)
        return lambda text: _decimal(text, scale), wire
    if schema["type"] == "array":
        return _array(schema["items"])
    own = {key: value for key, value in schema.items() if key not in ("field", "optional")}
    return _BY_NAME.get(name) or _BY_TYPE.get(schema["type"]) or (None, fields.fixed(own))


def _array(items: Schema | str) -> tuple[Decode | None, WireType]:
    decode, wire = converters({"type": items} if isinstance(items, str) else items)

    def each(convert: Decode | None) -> Decode | None:
        def apply(value: Any) -> Any:
            assert convert
            if isinstance(value, list):
                return [apply(item) for item in value]
            return None if value is None else convert(value)

        return apply if convert else None

    def field(modes: fields.Modes) -> fields.Field:
        item = wire(modes)
        schema = {"type": "array", "items": {**item.schema, "optional": True}}
        return fields.Field(schema, each(item.encode))

    return each(decode), field
