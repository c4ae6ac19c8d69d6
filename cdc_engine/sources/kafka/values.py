"""From Debezium's JSON values back to Python's, by their Connect schemas."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from ipaddress import ip_address, ip_interface, ip_network
from operator import index
from typing import Any, Final
from uuid import UUID

from cdc_engine.debezium import fields, temporal
from cdc_engine.debezium.fields import Schema, WireType
from cdc_engine.sources.postgres.values import Loader, lossless, multirange_of, range_of
from cdc_engine.sources.postgres.wire import TEXT_FORM
from cdc_engine.values import load_json

Decode = Callable[[Any], Any]

_EPOCH: Final = datetime(1970, 1, 1)
_DAY: Final = timedelta(days=1)
_EXACT: Final = Context(prec=MAX_PREC)
_400_YEARS: Final = 146_097 * 86_400_000_000
_INFINITE_MICROS: Final = 9223372036825200000
_ISO: Final = re.compile(r"([+-]?\d{4,})(-\d\d-\d\d.*)Z")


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
    return lambda count: timedelta(microseconds=index(count) * 1_000_000 // per_second)


def _clock(per_second: int, digits: int) -> tuple[Decode, WireType]:
    def decode(count: int) -> time | timedelta | str:
        span: timedelta = _span(per_second)(count)
        if span == _DAY:
            return "24:00:00"
        return (_EPOCH + span).time() if timedelta() <= span < _DAY else span

    return decode, temporal.time_of_day(digits)


def _in_year(year: int, twin: date) -> date | str:
    """The same day and time in that year. Beyond Python's years, it is the sources' text form."""
    if 1 <= year <= 9999:
        return twin.replace(year=year)
    rest = re.sub(r"(\.\d*?)0+(?=\+|$)", r"\1", str(twin)[4:]).replace("+00:00", "+00")
    return f"{year}{rest}" if year > 0 else f"{1 - year:04}{rest} BC"


def _moment(micros: int) -> tuple[int, datetime]:
    # The calendar repeats every 400 years, so any year has a twin that `datetime` can hold.
    cycles, rest = divmod(micros, _400_YEARS)
    twin = _EPOCH + timedelta(microseconds=rest)
    return twin.year + 400 * cycles, twin


def _date(days: int) -> date | str:
    # `index` refuses text such as "infinity", which `*` would repeat.
    year, twin = _moment(index(days) * 86_400_000_000)
    return _in_year(year, twin.date())


def _timestamp(per_second: int, digits: int) -> tuple[Decode, WireType]:
    infinite = min(_INFINITE_MICROS * per_second // 1_000_000, 2**63 - 1)

    def decode(count: int) -> date | str:
        if abs(count) >= infinite:
            return "infinity" if count > 0 else "-infinity"
        return _in_year(*_moment(count * 1_000_000 // per_second))

    return decode, temporal.timestamp(digits)


def _iso(parse: Callable[[str], date], zone: str = "") -> Decode:
    def decode(text: str) -> date | str:
        parts = _ISO.fullmatch(text)
        return _in_year(int(parts[1]), parse(f"2000{parts[2]}{zone}")) if parts else parse(text)

    return decode


def _json(text: str) -> Any:
    return load_json(text.encode())


# By the last part of the schema's name, which Debezium's and Connect's own types have in common.
_BY_NAME: Final[dict[str, tuple[Decode, WireType]]] = {
    "VariableScaleDecimal": (_variable_decimal, fields.decimal(None, None)),
    "Uuid": (UUID, fields.UUID),
    "Json": (_json, fields.JSON),
    "Date": (_date, temporal.calendar_date),
    "Time": _clock(10**3, 3),
    "MicroTime": _clock(10**6, 6),
    "NanoTime": _clock(10**9, 6),
    "Timestamp": _timestamp(10**3, 3),
    "MicroTimestamp": _timestamp(10**6, 6),
    "NanoTimestamp": _timestamp(10**9, 6),
    "ZonedTimestamp": (_iso(datetime.fromisoformat, "Z"), temporal.zoned_timestamp(6)),
    "ZonedTime": (time.fromisoformat, temporal.ZONED_TIME),
    "MicroDuration": (_span(10**6), temporal.INTERVAL),
    "IsoDate": (_iso(date.fromisoformat), temporal.calendar_date),
    "IsoTime": (lambda text: time.fromisoformat(text[:-1]), temporal.time_of_day(6)),
    "IsoTimestamp": (_iso(datetime.fromisoformat), temporal.timestamp(6)),
}
_BY_TYPE: Final[dict[str, tuple[Decode, WireType]]] = {
    "bytes": (_bytes, fields.binary),
    "float": (float, fields.FLOAT32),
    "double": (float, fields.FLOAT64),
}
_BOUNDS: Final[dict[str, Decode]] = {
    "int4": int,
    "int8": int,
    "num": Decimal,
    "date": date.fromisoformat,
    "ts": datetime.fromisoformat,
    "tstz": datetime.fromisoformat,
}


def _loader(parse: Decode) -> Loader:
    return lossless(lambda text: parse(text.decode()))


# Events keep the exact text of these. All but the first are named only by our own header.
TEXT_LOADERS: Final[dict[str, Loader]] = {
    "Json": load_json,
    "inet": _loader(lambda text: ip_interface(text) if "/" in text else ip_address(text)),
    "cidr": _loader(ip_network),
    **{f"{name}range": range_of(_loader(parse)) for name, parse in _BOUNDS.items()},
    **{f"{name}multirange": multirange_of(range_of(_loader(p))) for name, p in _BOUNDS.items()},
}
_PER_SECOND: Final = {"Time": 10**3, "MicroTime": 10**6, "NanoTime": 10**9}


def type_name(schema: Schema) -> str:
    return str(schema.get("name", schema["type"])).rpartition(".")[2]


def converters(schema: Schema, connector: str | None = None) -> tuple[Decode | None, WireType]:
    """The decoder, or None where the JSON value is the value, and the type that encodes again."""
    name = type_name(schema)
    if name == "Decimal":
        scale = int(schema["parameters"]["scale"])
        precision = schema["parameters"].get("connect.decimal.precision")
        wire = fields.decimal(precision and int(precision), scale)
        return lambda text: _decimal(text, scale), wire
    if name in _PER_SECOND and connector in ("mysql", "mariadb"):  # Their TIME is a duration.
        return _span(_PER_SECOND[name]), _BY_NAME[name][1]
    if name in TEXT_LOADERS and name not in _BY_NAME:
        return lambda text: TEXT_LOADERS[name](text.encode()), TEXT_FORM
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
