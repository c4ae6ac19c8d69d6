"""What each database's types have in common, and which values a type would silently round."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any, Final, NamedTuple

from cdc_engine.values import dump_json


class Kind(NamedTuple):
    family: str
    size: int | None = None
    """A signed integer's bits, a decimal's or a second's digits, or the length of a text."""
    scale: int | None = None
    element: Kind | None = None
    """Of an array, which is text to other databases."""


NUMBERS: Final = ("int", "decimal", "float32", "float64")
TEXT: Final = Kind("text")

_CLOCKS: Final = ("time", "duration", "datetime", "instant")
_SHARED: Final = {"smallint": Kind("int", 16), "bigint": Kind("int", 64), "date": Kind("date")}
_POSTGRES: Final = _SHARED | {
    "integer": Kind("int", 32),
    "oid": Kind("int", 64),
    "numeric": Kind("decimal"),
    "money": Kind("money"),
    "real": Kind("float32"),
    "double precision": Kind("float64"),
    "boolean": Kind("bool"),
    "bytea": Kind("bytes"),
    "uuid": Kind("uuid"),
    "time without time zone": Kind("time", 6),
    "timestamp without time zone": Kind("datetime", 6),
    "timestamp with time zone": Kind("instant", 6),
    "jsonb": Kind("json"),
    "json": Kind("json text"),
    "character": TEXT,
    "character varying": TEXT,
}
_MYSQL: Final = _SHARED | {
    "tinyint": Kind("int", 8),
    "mediumint": Kind("int", 24),
    "int": Kind("int", 32),
    "year": Kind("int", 16),
    "decimal": Kind("decimal"),
    "float": Kind("float32"),
    "double": Kind("float64"),
    "uuid": Kind("uuid"),
    "time": Kind("duration", 0),
    "datetime": Kind("datetime", 0),
    "timestamp": Kind("instant", 0),
    "json": Kind("json"),
    "char": TEXT,
    "varchar": TEXT,
}
_MYSQL_BYTES: Final = re.compile(r"\w*(binary|blob|point|linestring|polygon)|geom\w+")
_ARGUMENTS: Final = re.compile(r"\((\d+)(?:, ?(-?\d+))?\)")
_ALWAYS_FITS: Final = {(int, "int"), (float, "numeric")}
_DOUBLE: Final = Kind("float64")
_SINGLE: Final = struct.Struct("f")


def postgres_kind(type: str) -> Kind:
    if type.endswith("[]"):
        return Kind("text", element=postgres_kind(type[:-2]))
    return _sized(_POSTGRES.get(_ARGUMENTS.sub("", type)), type)


def mysql_kind(type: str) -> Kind:
    name = re.split(r"\W", type)[0]
    if name == "bit":
        bits = int(type[4:].partition(")")[0] or 1)
        return Kind("bool") if bits == 1 else Kind("int", bits + 1)
    kind = _sized(Kind("bytes") if _MYSQL_BYTES.fullmatch(name) else _MYSQL.get(name), type)
    if kind.family == "int" and kind.size and "unsigned" in type:
        return Kind("int", kind.size + 1)
    return kind


def sqlite_kind(type: str) -> Kind:
    """By SQLite's rules of affinity. Under NUMERIC and INTEGER too, a fraction becomes a float."""
    if "INT" not in type.upper() and re.search("CHAR|CLOB|TEXT|BLOB|^$|^ANY$", type.upper()):
        return Kind("any")
    return Kind("float64") if re.search("REAL|FLOA|DOUB", type.upper()) else Kind("numeric")


def _sized(kind: Kind | None, type: str) -> Kind:
    given = _ARGUMENTS.search(type)
    if kind is None or given is None or kind.family == "int":
        return kind or TEXT
    return Kind(kind.family, int(given[1]), int(given[2] or 0))


def rounding_test(target: Kind) -> Callable[[Any], bool] | None:
    """Servers refuse what is out of range, but round what is too fine. This tells if they would."""
    family, size = target.family, target.size
    if target.element and (rounds := rounding_test(target.element)):
        return lambda value: any(map(rounds, _leaves(value)))
    if family in NUMBERS or family == "numeric":
        return lambda value: _changes_number(value, target)
    if family == "text" and size:  # They cut spaces at its end without a word.
        return lambda value: isinstance(value, str) and len(value) > size
    if family == "date":
        return lambda value: isinstance(value, datetime) and value.time() != time()
    if family in _CLOCKS and size is not None and size < 6:
        return lambda value: bool(_microseconds(value) % 10 ** (6 - size))
    return None


def _leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _leaves(item)] if type(value) is list else [value]


def _microseconds(value: Any) -> int:
    return value.microseconds if isinstance(value, timedelta) else getattr(value, "microsecond", 0)


def _changes_number(value: Any, target: Kind) -> bool:
    if isinstance(value, bool) or (type(value), target.family) in _ALWAYS_FITS:
        return False
    if type(value) is float and target == _DOUBLE:
        return False
    if type(value) is int and target.family == "numeric" and -(2**63) <= value < 2**63:
        return False
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        return False  # No number: the server refuses it, or keeps it as it is.
    if not number.is_finite():
        return False
    if isinstance(value, str) and value != format(number, "f"):
        return True  # Such as "007".
    family, scale = target.family, 0 if target.family == "int" else target.scale
    if scale is not None and number and _fraction_digits(number) > scale:
        return True
    if family in ("int", "decimal"):
        return False
    stored = float(number)
    if family == "float32":
        stored = _SINGLE.unpack(_SINGLE.pack(stored))[0] if abs(stored) < 3.4028236e38 else 0.0
        if any(Decimal(format(stored, f".{digits}g")) == number for digits in (6, 7, 8, 9)):
            return False
    return Decimal(repr(stored)) != number


def _fraction_digits(number: Decimal) -> int:
    _, digits, exponent = number.as_tuple()
    return -int(exponent) - (len(digits) - len(bytes(digits).rstrip(b"\0")))


def as_text(value: Any) -> str:
    """The SQL text of a value for which the driver has no type."""
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, dict | list):
        return dump_json(value).decode()
    if isinstance(value, timedelta):
        minutes, rest = divmod(abs(value), timedelta(minutes=1))
        clock = f"{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}.{rest.microseconds:06}"
        return "-" * (value.days < 0) + clock.removesuffix(".000000")
    return str(value)
