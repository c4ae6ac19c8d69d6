"""JSON that gives back the very Python values of a row.

What JSON cannot hold is written as `{"$": tag, "of": arguments}`. Only the classes listed here are
ever built, and their tags and arguments are part of the stored format.
"""

from __future__ import annotations

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time
from pkgutil import resolve_name
from typing import Any, Final, NamedTuple
from zoneinfo import ZoneInfo

from cdc_engine.errors import ConfigurationError
from cdc_engine.values import UNAVAILABLE


class _Kind(NamedTuple):
    path: str  # By name, so that a driver is imported only for its own values.
    arguments: Callable[[Any], list[Any]]
    build: Callable[..., Any] | None = None  # Where the class itself does not take them.


def _text(value: Any) -> list[Any]:
    return [str(value)]


def _items(value: Any) -> list[Any]:
    return [list(value)]


def _nothing(value: Any) -> list[Any]:
    return []


def _fields(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _instant(text: str, zone: str | None) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


_KINDS: Final = {
    "int": _Kind("builtins.int", lambda value: [hex(value), 16]),
    "float": _Kind("builtins.float", _text),
    "bytes": _Kind("builtins.bytes", lambda value: [b64encode(value).decode()], b64decode),
    "bytearray": _Kind("builtins.bytearray", lambda value: [bytes(value)]),
    "dict": _Kind("builtins.dict", lambda value: [[list(pair) for pair in value.items()]]),
    **{name: _Kind(f"builtins.{name}", _items) for name in ("tuple", "set", "frozenset")},
    "decimal": _Kind("decimal.Decimal", _text),
    "uuid": _Kind("uuid.UUID", _text),
    "date": _Kind("datetime.date", _text, date.fromisoformat),
    "time": _Kind("datetime.time", _text, time.fromisoformat),
    "datetime": _Kind(
        "datetime.datetime", lambda v: [v.isoformat(), getattr(v.tzinfo, "key", None)], _instant
    ),
    "timedelta": _Kind("datetime.timedelta", _fields("days", "seconds", "microseconds")),
    "interval": _Kind("cdc_engine.values.Interval", _fields("months", "days", "microseconds")),
    "unavailable": _Kind("cdc_engine.values.Unavailable", _nothing, lambda: UNAVAILABLE),
    **{
        f"ipv{version}{what.lower()}": _Kind(f"ipaddress.IPv{version}{what}", _text)
        for version in (4, 6)
        for what in ("Address", "Interface", "Network")
    },
    "range": _Kind("psycopg.types.range.Range", _fields("lower", "upper", "bounds", "isempty")),
    "multirange": _Kind("psycopg.types.multirange.Multirange", _items),
    "objectid": _Kind("bson.objectid.ObjectId", _text),
    "int64": _Kind("bson.int64.Int64", lambda value: [int(value)]),
    "decimal128": _Kind(
        "bson.decimal128.Decimal128",
        _fields("bid"),
        lambda bid: resolve_name("bson:Decimal128").from_bid(bid),
    ),
    "binary": _Kind("bson.binary.Binary", lambda value: [bytes(value), value.subtype]),
    "code": _Kind("bson.code.Code", lambda value: [str(value), value.scope]),
    "regex": _Kind("bson.regex.Regex", lambda value: [value.pattern, int(value.flags)]),
    "timestamp": _Kind("bson.timestamp.Timestamp", _fields("time", "inc")),
    "datetimems": _Kind("bson.datetime_ms.DatetimeMS", lambda value: [int(value)]),
    "minkey": _Kind("bson.min_key.MinKey", _nothing),
    "maxkey": _Kind("bson.max_key.MaxKey", _nothing),
    "dbref": _Kind(
        "bson.dbref.DBRef",
        lambda ref: [
            *(ref.collection, ref.id, ref.database),
            {k: v for k, v in ref.as_doc().items() if k not in ("$ref", "$id", "$db")},
        ],
    ),
}
_TAGS: Final = {kind.path: tag for tag, kind in _KINDS.items()}


def dumps(value: Any) -> bytes:
    # Not orjson: rows can hold lone surrogates, and documents nested deeper than it goes.
    return json.dumps(_tagged(value), separators=(",", ":")).encode()


def loads(text: bytes) -> Any:
    return json.loads(text, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    cls = type(value)
    if value is None or cls is str or cls is bool:
        return value
    if (cls is int and value.bit_length() <= 64) or (cls is float and math.isfinite(value)):
        return value
    if cls is list:
        return list(map(_tagged, value))
    if cls is dict and "$" not in value and all(type(key) is str for key in value):
        return dict(zip(value, map(_tagged, value.values()), strict=True))
    tag = _TAGS.get(f"{cls.__module__}.{cls.__qualname__}")
    if tag is None:
        raise ConfigurationError(
            f"A dead letter cannot hold a {cls.__qualname__}. Have transforms put only plain "
            "values into rows, and build such objects in the handler."
        )
    return {"$": tag, "of": _tagged(_KINDS[tag].arguments(value))}


def _untagged(fields: dict[str, Any]) -> Any:
    if "$" not in fields:
        return fields
    kind = _KINDS[fields["$"]]
    return (kind.build or resolve_name(kind.path))(*fields["of"])
