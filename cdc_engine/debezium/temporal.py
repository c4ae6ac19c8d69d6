"""Debezium's wire types for dates and times.

Besides Python's own types they take the ISO text that sources keep for what those cannot hold:
`infinity`, years BC or past 9999, and `24:00:00`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Final

import orjson

from cdc_engine.debezium.fields import Field, Modes, WireType, fixed, named
from cdc_engine.values import Interval

_DAY: Final = 86_400_000_000
_MONTH: Final = 2_629_800_000_000  # A twelfth of 365.25 days.
_MICROSECOND: Final = timedelta(microseconds=1)
_EPOCH: Final = datetime(1970, 1, 1)
_DAYS_IN_400_YEARS: Final = 146_097
_INFINITE_TIMESTAMPS: Final = {"infinity": 9223372036825200000, "-infinity": -9223372036832400000}
_FAR_DATE: Final = re.compile(r"(\d{4,})-(\d\d-\d\d)(?: (\d\d:[\d:.]+))?(?:\+00)?( BC)?")
_END_OF_DAY: Final = "24:00:00"


def _far_parts(text: str) -> tuple[int, str, str]:
    """The astronomical year, in which 1 BC is 0, then the month and day, then the time."""
    match = _FAR_DATE.fullmatch(text)
    if not match:
        raise ValueError("not a date")
    return 1 - int(match[1]) if match[4] else int(match[1]), match[2], match[3] or "00:00:00"


def _epoch_micros(value: Any) -> int:
    if isinstance(value, str):
        # The calendar repeats every 400 years, so any year has a twin that `datetime` can hold.
        year, day, clock = _far_parts(value)
        cycles, twin = divmod(year - 2000, 400)
        moment = datetime.fromisoformat(f"{2000 + twin}-{day} {clock}")
        return _epoch_micros(moment) + cycles * _DAYS_IN_400_YEARS * _DAY
    return int((value - _EPOCH) // _MICROSECOND)


def _epoch_days(value: Any) -> int:
    if isinstance(value, str):
        return _epoch_micros(value) // _DAY
    return date.toordinal(value) - _EPOCH.toordinal()


def _day_micros(value: Any) -> int:
    if isinstance(value, timedelta):
        return value // _MICROSECOND
    if value == _END_OF_DAY:
        return _DAY
    return int(((value.hour * 60 + value.minute) * 60 + value.second) * 10**6 + value.microsecond)


def _iso_year(year: int) -> str:
    return format(year, "04" if 0 <= year <= 9999 else "+05")


def _iso(value: Any) -> str:
    if isinstance(value, str):
        year, day, clock = _far_parts(value)
        return f"{_iso_year(year)}-{day}" + (f"T{clock}Z" if ":" in value else "Z")
    text: str = value.isoformat()
    return (text.rstrip("0") if "." in text else text) + "Z"


def _counted(kind: str, unit: str, micros: Callable[[Any], int]) -> Field:
    """A time or timestamp as a count of milli-, micro- or nanoseconds."""
    numerator, denominator = {"Micro": (1, 1), "Nano": (1000, 1)}.get(unit, (1, 1000))
    type = "int32" if kind == "Time" and denominator == 1000 else "int64"
    name = f"io.debezium.time.{unit}{kind}"
    if unit == "Connect":
        name = f"org.apache.kafka.connect.data.{kind}"

    def encode(value: Any) -> int:
        if isinstance(value, str) and value in _INFINITE_TIMESTAMPS:
            return max(
                -(2**63), min(2**63 - 1, _INFINITE_TIMESTAMPS[value] * numerator // denominator)
            )
        count = micros(value) * numerator // denominator
        if count.bit_length() > 63:
            raise OverflowError("beyond int64")
        return count

    return Field(named(type, name), encode)


def _clock(kind: str, precision: int, micros: Callable[[Any], int]) -> WireType:
    def field(modes: Modes) -> Field:
        if modes.time == "isostring":
            return Field(named("string", f"io.debezium.time.Iso{kind}"), _iso)
        units = {"connect": "Connect", "microseconds": "Micro", "nanoseconds": "Nano"}
        if kind == "Time":
            units["adaptive_time_microseconds"] = "Micro"
        return _counted(kind, units.get(modes.time, "Micro" if precision > 3 else ""), micros)

    return field


def time_of_day(precision: int) -> WireType:
    """For a `time`, or a `timedelta` where the source's times can pass 24 hours."""
    return _clock("Time", precision, _day_micros)


def timestamp(precision: int) -> WireType:
    return _clock("Timestamp", precision, _epoch_micros)


def calendar_date(modes: Modes) -> Field:
    if modes.time == "isostring":
        return Field(named("string", "io.debezium.time.IsoDate"), _iso)
    package = "org.apache.kafka.connect.data" if modes.time == "connect" else "io.debezium.time"
    return Field(named("int32", f"{package}.Date"), _epoch_days)


def zoned_timestamp(digits: int) -> WireType:
    """An instant in UTC, with that many digits of the second's fraction."""
    end = len("2000-01-01T00:00:00") + (digits + 1 if digits else 0)

    def encode(value: Any) -> str:
        if isinstance(value, str):
            year, day, clock = _far_parts(value)
            twin = encode(datetime.fromisoformat(f"2000-{day} {clock}+00"))
            return _iso_year(year) + twin[4:]
        # Several times faster than isoformat(), but with no fraction where that is zero.
        text = orjson.dumps(value.astimezone(UTC))[1:-7].decode()
        return (text + ".000000")[:end] + "Z"

    return fixed(named("string", "io.debezium.time.ZonedTimestamp"), encode)


def _zoned_time(value: Any) -> str:
    if isinstance(value, str):
        value = time.fromisoformat(value.replace(_END_OF_DAY, "00:00:00"))
    return _iso(datetime.combine(_EPOCH, value).astimezone(UTC).time())


def _interval(value: Any) -> int:
    if isinstance(value, Interval):
        micros = value.months * _MONTH + value.days * _DAY + value.microseconds
    else:
        micros = value // _MICROSECOND
    if micros.bit_length() > 63:
        raise OverflowError("beyond int64")
    return micros


ZONED_TIME: Final = fixed(named("string", "io.debezium.time.ZonedTime"), _zoned_time)
INTERVAL: Final = fixed(named("int64", "io.debezium.time.MicroDuration"), _interval)
