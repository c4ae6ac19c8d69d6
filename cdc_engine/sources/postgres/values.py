"""Parsers for the text forms that psycopg's own loaders would alter or refuse."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any, Final

from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

from cdc_engine.values import Interval

Loader = Callable[[bytes], Any]

_OPEN: Final = 123  # {
_CLOSE: Final = 125  # }
# What is left open takes the rest, so that damaged text is not searched again and again.
_QUOTED: Final = rb'"(?:[^"\\]++|\\.|"")*+(?:"|\\?\Z)'
_ESCAPE: Final = re.compile(rb'\\(.)|"(")', re.DOTALL)
_FIELD: Final = re.compile(rb"(%s|[^,]*)," % _QUOTED, re.DOTALL)
_RANGE: Final = re.compile(rb'[(\[](?:%s|[^")\]]++)*+(?:[)\]]|\Z)' % _QUOTED, re.DOTALL)
_PAIR: Final = re.compile(rb"(%s)(?:=>(%s|NULL))?" % (_QUOTED, _QUOTED), re.DOTALL)
_INTERVAL: Final = re.compile(
    rb"P(?:(-?\d+)Y)?(?:(-?\d+)M)?(?:(-?\d+)D)?(?:T(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?[\d.]+)S)?)?"
)


def lossless(load: Loader) -> Loader:
    """For parts of a value: one that Python cannot hold, such as "infinity", stays text."""

    def load_or_keep(text: bytes) -> Any:
        try:
            return load(text)
        except Exception:
            return text.decode()

    return load_or_keep


def _unquoted(token: bytes) -> bytes:
    if not token.startswith(b'"'):
        return token
    inside = token[1:-1]
    is_plain = inside.find(b"\\") < 0 and inside.find(b'"') < 0
    return inside if is_plain else _ESCAPE.sub(rb"\1\2", inside)


def record_fields(text: bytes) -> list[bytes | None]:
    """The parts of a record or range, between its brackets."""
    return [_unquoted(token) if token else None for token in _FIELD.findall(text[1:-1] + b",")]


def array_of(load_strictly: Loader, delimiter: bytes) -> Loader:
    load = lossless(load_strictly)
    tokens = re.compile(rb'[{}]|%s|[^{}"%s]+' % (_QUOTED, re.escape(delimiter)), re.DOTALL)

    def load_array(text: bytes) -> list[Any]:
        text = text[text.index(b"{") :]  # Bounds such as [0:2]= stay in the exact text.
        if text[1] != _OPEN and text[1] != _CLOSE and text.find(b"NULL") < 0:
            inside = text[1:-1]
            try:
                if inside.find(b'"') < 0:
                    return list(map(load_strictly, inside.split(delimiter)))
                return [load_strictly(_unquoted(token)) for token in tokens.findall(inside)]
            except Exception:
                pass  # Only the element at fault stays text.
        stack: list[list[Any]] = [[]]
        for token in tokens.findall(text):
            if token == b"{":
                stack[-1].append([])
                stack.append(stack[-1][-1])
            elif token == b"}":
                stack.pop()
            else:
                stack[-1].append(None if token == b"NULL" else load(_unquoted(token)))
        elements: list[Any] = stack[0][0]
        return elements

    return load_array


def record_of(fields: Sequence[tuple[str, Loader]]) -> Loader:
    def load_record(text: bytes) -> dict[str, Any]:
        parts = zip(fields, record_fields(text), strict=True)
        return {name: None if part is None else load(part) for (name, load), part in parts}

    return load_record


def range_of(load: Loader) -> Loader:
    def load_range(text: bytes) -> Range[Any]:
        if text == b"empty":
            return Range(empty=True)
        lower, upper = [None if part is None else load(part) for part in record_fields(text)]
        return Range(lower, upper, (text[:1] + text[-1:]).decode())

    return load_range


def multirange_of(load_range: Loader) -> Loader:
    return lambda text: Multirange(map(load_range, _RANGE.findall(text)))


def load_hstore(text: bytes) -> dict[str, str | None]:
    return {
        _unquoted(key).decode(): None if value == b"NULL" else _unquoted(value).decode()
        for key, value in _PAIR.findall(text)
    }


def load_interval(text: bytes) -> timedelta | Interval:
    match = _INTERVAL.fullmatch(text)
    if not match:
        raise ValueError("not a finite interval")
    years, months, days, hours, minutes = [int(part or 0) for part in match.groups()[:5]]
    whole, _, fraction = (match[6] or b"0").partition(b".")
    micros = (hours * 60 + minutes) * 60_000_000 + int(whole + fraction.ljust(6, b"0"))
    if years or months or abs(days + micros // 86_400_000_000) >= timedelta.max.days:
        return Interval(years * 12 + months, days, micros)
    return timedelta(days=days, microseconds=micros)


def money_with(fraction_digits: int) -> Loader:
    """Its symbols and separators depend on the server's locale, and its digits do not."""

    def load_money(text: bytes) -> Decimal:
        sign = "-" if b"-" in text or b"(" in text else ""
        digits = re.sub(rb"\D", b"", text).decode()
        return Decimal(f"{sign}{digits}E-{fraction_digits}")

    return load_money
