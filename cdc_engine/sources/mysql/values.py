"""Single values, from the log's binary forms and from a query's text. Compiled by mypyc.

Both forms of a value give the same Python object. A date that `datetime` cannot hold, such as
0000-00-00 or February 30, stays the text that SELECT shows.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Final

from cdc_engine.values import load_json

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_SINGLE: Final = struct.Struct("<f")
_BYTES_FOR_DIGITS: Final = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4]
_POWERS: Final = [10**digits for digits in range(10)]
_MICROS_PER_UNIT: Final = [0, 10_000, 100, 1]

# Bound once: compiled code would look each of these up by name on every call.
_date: Final[Callable[..., date]] = date
_datetime: Final[Callable[..., datetime]] = datetime
_timedelta: Final[Callable[..., timedelta]] = timedelta
_decimal: Final[Callable[[str], Decimal]] = Decimal


def little(data: bytes, at: int, width: int) -> int:
    if width == 1:
        return data[at]
    value = data[at] | data[at + 1] << 8
    for index in range(2, width):
        value |= data[at + index] << 8 * index
    return value


def signed(data: bytes, at: int, width: int) -> int:
    value = data[at + width - 1]
    if value > 127:
        value -= 256
    for index in range(width - 2, -1, -1):
        value = value * 256 + data[at + index]
    return value


def big(data: bytes, at: int, width: int) -> int:
    value = 0
    for index in range(at, at + width):
        value = value << 8 | data[index]
    return value


def single(raw: bytes) -> float:
    """A FLOAT as the shortest decimal that means it: 1.1, and not 1.100000023841858."""
    value: float = _SINGLE.unpack(raw)[0]
    for spec in (".6g", ".7g", ".8g"):
        short = float(format(value, spec))
        if abs(short) < 3.4028235677973366e38 and _SINGLE.pack(short) == raw:
            return short
    return float(format(value, ".9g"))


def single_from_text(text: bytes) -> float:
    return single(_SINGLE.pack(float(text)))


def vector(raw: bytes) -> list[float]:
    return [single(raw[at : at + 4]) for at in range(0, len(raw), 4)]


class DecimalFormat:
    """Groups of up to nine digits, big-endian. A negative number has every bit inverted."""

    def __init__(self, precision: int, scale: int) -> None:
        whole = precision - scale
        groups = [whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9]
        self._groups: list[int] = [digits for digits in groups if digits]
        self._exponent = f"E-{scale}"
        self.width: int = sum([_BYTES_FOR_DIGITS[digits] for digits in self._groups])

    def read(self, data: bytes, at: int) -> Decimal:
        invert = 0 if data[at] & 0x80 else 0xFF
        flip = invert ^ 0x80
        number = 0
        for digits in self._groups:
            group = 0
            for _ in range(_BYTES_FOR_DIGITS[digits]):
                group = group << 8 | data[at] ^ flip
                flip = invert
                at += 1
            number = number * _POWERS[digits] + group
        return _decimal(str(-number if invert else number) + self._exponent)


def fraction_width(digits: int) -> int:
    return (digits + 1) // 2


def _micros(data: bytes, at: int, digits: int) -> int:
    width = fraction_width(digits)
    return big(data, at, width) * _MICROS_PER_UNIT[width]


def _fraction_text(micros: int, digits: int) -> str:
    return f".{micros:06}"[: digits + 1] if digits else ""


def read_date(data: bytes, at: int) -> date | str:
    bits = little(data, at, 3)
    year, month, day = bits >> 9, bits >> 5 & 15, bits & 31
    try:
        return _date(year, month, day)
    except ValueError:
        return f"{year:04}-{month:02}-{day:02}"


def datetime_text(bits: int, micros: int, digits: int) -> str:
    months = bits >> 22
    return f"{months // 13:04}-{months % 13:02}-{bits >> 17 & 31:02} " + clock_text(
        bits & 0x1FFFF, micros, digits
    )


def clock_text(bits: int, micros: int, digits: int) -> str:
    return f"{bits >> 12:02}:{bits >> 6 & 63:02}:{bits & 63:02}" + _fraction_text(micros, digits)


def read_datetime(data: bytes, at: int, digits: int) -> datetime | str:
    bits = big(data, at, 5) - (1 << 39)
    micros = _micros(data, at + 5, digits)
    months, day = bits >> 22, bits >> 17 & 31
    try:
        return _datetime(
            months // 13, months % 13, day, bits >> 12 & 31, bits >> 6 & 63, bits & 63, micros
        )
    except ValueError:
        return datetime_text(bits, micros, digits)


def read_timestamp(data: bytes, at: int, digits: int) -> datetime | str:
    seconds, micros = big(data, at, 4), _micros(data, at + 4, digits)
    if seconds == 0 and micros == 0:
        return datetime_text(0, 0, digits)
    return _EPOCH + _timedelta(0, seconds, micros)


def read_time(data: bytes, at: int, digits: int) -> timedelta:
    # The sign belongs to the clock and its fraction together.
    width = fraction_width(digits)
    number = big(data, at, 3 + width) - (1 << 23 + 8 * width)
    bits = abs(number) >> 8 * width
    micros = (abs(number) - (bits << 8 * width)) * _MICROS_PER_UNIT[width]
    seconds = (bits >> 12) * 3600 + (bits >> 6 & 63) * 60 + (bits & 63)
    return _timedelta(0, -seconds, -micros) if number < 0 else _timedelta(0, seconds, micros)


def decimal_from_text(text: bytes) -> Decimal:
    return _decimal(text.decode())


def date_from_text(text: bytes) -> date | str:
    try:
        return date.fromisoformat(text.decode())
    except ValueError:
        return text.decode()


def datetime_from_text(text: bytes) -> datetime | str:
    try:
        return datetime.fromisoformat(text.decode())
    except ValueError:
        return text.decode()


def timestamp_from_text(text: bytes) -> datetime | str:
    try:
        return datetime.fromisoformat(text.decode() + "Z")
    except ValueError:
        return text.decode()


def time_from_text(text: bytes) -> timedelta:
    clock, _, fraction = text.decode().partition(".")
    hours, minutes, seconds = clock.lstrip("-").split(":")
    whole = int(hours) * 3600 + int(minutes) * 60 + int(seconds)
    span = _timedelta(0, whole, int(fraction.ljust(6, "0")))
    return -span if clock.startswith("-") else span


def utf8(raw: bytes) -> str | bytes:
    """Servers let some bytes that are no text into a text column. Those stay bytes."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def json_value(text: bytes) -> Any:
    """MariaDB's JSON is text under a check that is lax and can be off. What is no JSON stays."""
    try:
        return load_json(text)
    except (ValueError, RecursionError):
        return utf8(text)
