"""Values that Python's own types cannot hold, and JSON that keeps every digit."""

from __future__ import annotations

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Final

import orjson


class Unavailable:
    """The type of `UNAVAILABLE`. It is no string, so no driver stores it by mistake."""

    def __repr__(self) -> str:
        return "UNAVAILABLE"

    def __reduce__(self) -> str:
        return "UNAVAILABLE"


UNAVAILABLE: Final = Unavailable()


@dataclass(frozen=True)
class Interval:
    """An interval that `timedelta` cannot hold. `str()` gives a valid SQL literal."""

    months: int
    days: int
    microseconds: int

    def __str__(self) -> str:
        # PostgreSQL 14 takes only 32 bits in each field.
        sign = "-" if self.microseconds < 0 else "+"
        seconds, micros = divmod(abs(self.microseconds), 1_000_000)
        hours, seconds = divmod(seconds, 3600)
        clock = f"{sign}{hours} hours {sign}{seconds} seconds {sign}{micros} microseconds"
        return f"{self.months:+} months {self.days:+} days {clock}"


# Digits become zeros, and whatever can precede a number a space. So most ids in strings pass.
_OUTLINE: Final = bytes.maketrans(b"123456789.:,[-\t\r\n", b"0000000000       ")
_MORE_THAN_A_FLOAT_HOLDS: Final = b" " + b"0" * 17
_LONGEST_INT_TEXT: Final = 640  # The least that Python lets `int(text)` be limited to.


def load_json(text: bytes) -> Any:
    """Parse JSON. A number that a float would round becomes an `int` or a `Decimal`."""
    if _MORE_THAN_A_FLOAT_HOLDS not in (b" " + text).translate(_OUTLINE):
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            pass  # Databases accept 1e999 and lone surrogates, which orjson refuses.
    return json.loads(text, parse_float=_exact_number, parse_int=_exact_integer)


def _exact_number(text: str) -> float | Decimal:
    rounded = float(text)
    shortest = repr(rounded)
    return rounded if shortest == text or Decimal(shortest) == Decimal(text) else Decimal(text)


def _exact_integer(text: str) -> int:
    return int(text if len(text) <= _LONGEST_INT_TEXT else Decimal(text))


def dump_json(value: Any) -> bytes:
    """The inverse of `load_json`."""
    try:
        return orjson.dumps(value)
    except TypeError:
        return orjson.dumps(_with_exact_numbers(value), default=str)


def _with_exact_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _with_exact_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_exact_numbers(item) for item in value]
    if isinstance(value, Decimal) or type(value) is int:
        return orjson.Fragment(str(Decimal(value)))
    return value
