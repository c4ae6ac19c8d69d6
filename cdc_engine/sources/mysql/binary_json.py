"""MySQL's binary JSON, as the text that SELECT gives for it. Compiled by mypyc.

A document is parsed into dicts and lists whose leaves are already text, so that a partial update
can be applied to it with no number or date changing its form.
"""

from __future__ import annotations

import math
import re
import struct
from base64 import encodebytes
from decimal import Decimal
from typing import Any, Final

import orjson

from cdc_engine.sources.mysql import values
from cdc_engine.sources.mysql.protocol import counted

_LARGE_OBJECT: Final = 1
_LARGE_ARRAY: Final = 3
_LITERAL: Final = 4
_DOUBLE: Final = 11
_STRING: Final = 12
_OPAQUE: Final = 15
_INTEGER_WIDTHS: Final = {5: 2, 6: 2, 7: 4, 8: 4, 9: 8, 10: 8}  # The odd types are signed.
_LITERALS: Final = ["null", "true", "false"]
_DEEPEST: Final = 150

_TIMESTAMP: Final = 7
_DATE: Final = 10
_TIME: Final = 11
_DATETIME: Final = 12
_DECIMAL: Final = 246

_REPLACE: Final = 0
_REMOVE: Final = 2
_LEG: Final = re.compile(r'\.("(?:[^"\\]|\\.)*")|\.([^.\[]+)|\[(last)?\s*(-?)\s*(\d*)\]')


def to_text(document: bytes) -> bytes:
    return _render(_parse(document)).encode()


def patched_text(document: bytes, changes: bytes) -> bytes:
    """The text of a document after the changes that a partial update logged."""
    holder = [_parse(document)]
    at = 0
    while at < len(changes):
        operation = changes[at]
        path, at = counted(changes, at + 1)
        value = b""
        if operation != _REMOVE:
            value, at = counted(changes, at)
        parent, place = _locate(holder, path.decode(), operation == _REPLACE)
        if operation == _REMOVE:
            del parent[place]
        elif operation == _REPLACE or isinstance(parent, dict):
            parent[place] = _parse(value)
        else:
            parent.insert(place, _parse(value))
    return _render(holder[0]).encode()


def _locate(holder: list[Any], path: str, replacing: bool) -> tuple[Any, Any]:
    parent: Any = holder
    place: Any = 0
    at, depth = 1, 0
    while at < len(path):
        leg = _LEG.match(path, at)
        if leg is None or depth > _DEEPEST:
            raise ValueError("a JSON path is malformed")
        at, depth = leg.end(), depth + 1
        node = parent[place]
        if leg[1] or leg[2]:
            parent, place = node, orjson.loads(leg[1]) if leg[1] else leg[2]
        elif isinstance(node, list):
            index = int(leg[5] or "0")
            parent, place = node, max(len(node) - 1 - index, 0) if leg[3] else index
        elif at == len(path) and not replacing:
            raise ValueError("a JSON path names no array")
        # Otherwise the path reads a single value as an array of one, and stays where it is.
    return parent, place


def _parse(document: bytes) -> Any:
    # A lax INSERT can leave a NOT NULL column empty, which reads as null.
    return _value(document, document[0], 1, 0) if document else "null"


def _value(data: bytes, kind: int, at: int, depth: int) -> Any:
    if kind <= _LARGE_ARRAY:
        return _container(data, kind, at, depth)
    if kind == _STRING:
        return _quoted(_sized(data, at).decode(errors="replace"))
    if kind == _LITERAL:
        return _LITERALS[data[at]]
    if kind == _DOUBLE:
        return _double(struct.unpack_from("<d", data, at)[0])
    if kind == _OPAQUE:
        return _opaque(data[at], _sized(data, at + 1))
    width = _INTEGER_WIDTHS[kind]
    return str(values.signed(data, at, width) if kind & 1 else values.little(data, at, width))


def _container(data: bytes, kind: int, start: int, depth: int) -> Any:
    width = 4 if kind & 1 else 2
    count = values.little(data, start, width)
    keys_at = start + 2 * width
    is_object = kind <= _LARGE_OBJECT
    at = keys_at + count * (width + 2) if is_object else keys_at
    header_bytes = at + count * (1 + width) - start
    size = values.little(data, start + width, width)
    # Values that shared their bytes could stand for a text of any length.
    room = size - header_bytes
    if depth > _DEEPEST or room < 0 or start + size > len(data):
        raise ValueError("a JSON container does not fit its document")
    items: list[Any] = []
    for _ in range(count):
        inner = data[at]
        if inner == _LITERAL or _INTEGER_WIDTHS.get(inner, 8) <= width:
            items.append(_value(data, inner, at + 1, depth + 1))
        else:
            offset = values.little(data, at + 1, width)
            if offset < header_bytes:
                raise ValueError("a JSON value lies inside its container's header")
            room -= _extent(data, inner, start + offset)
            if room < 0:
                raise ValueError("JSON values overlap")
            items.append(_value(data, inner, start + offset, depth + 1))
        at += 1 + width
    if not is_object:
        return items
    members: dict[str, Any] = {}
    for item in items:
        key_at = start + values.little(data, keys_at, width)
        key = data[key_at : key_at + values.little(data, keys_at + width, 2)]
        room -= len(key)
        if room < 0:
            raise ValueError("JSON keys overlap")
        members[key.decode(errors="replace")] = item
        keys_at += width + 2
    return members


def _extent(data: bytes, kind: int, at: int) -> int:
    """How many bytes a value takes at least."""
    if kind <= _LARGE_ARRAY:
        width = 4 if kind & 1 else 2
        return values.little(data, at + width, width)
    if kind in (_STRING, _OPAQUE):
        return _span(data, at if kind == _STRING else at + 1)[1] - at
    return 1


def _span(data: bytes, at: int) -> tuple[int, int]:
    """Where the bytes behind a length begin and end."""
    length = shift = 0
    while data[at] & 0x80 and shift < 28:
        length |= (data[at] & 0x7F) << shift
        shift += 7
        at += 1
    end = at + 1 + (length | data[at] << shift)
    if end > len(data):
        raise ValueError("a JSON string runs past the end")
    return at + 1, end


def _sized(data: bytes, at: int) -> bytes:
    start, end = _span(data, at)
    return data[start:end]


def _quoted(text: str) -> str:
    return orjson.dumps(text).decode()


def _double(number: float) -> str:
    """The shortest digits, with an exponent only where MySQL writes one."""
    if not math.isfinite(number):
        raise ValueError("a JSON number is not finite")
    exact = Decimal(repr(number))
    point = exact.adjusted() + 1
    if number == 0 or -14 <= point <= 15 or (point == 16 and not number.is_integer()):
        text = format(exact, "f")
        return text if "." in text else text + ".0"
    digits, _, exponent = format(exact, "e").partition("e")
    return (digits.rstrip("0").rstrip(".") if "." in digits else digits) + f"e{int(exponent)}"


def _opaque(kind: int, raw: bytes) -> str:
    if kind == _DECIMAL:
        return format(values.DecimalFormat(raw[0], raw[1]).read(raw, 2), "f")
    if kind not in (_DATE, _TIME, _DATETIME, _TIMESTAMP):
        return _quoted(f"base64:type{kind}:{encodebytes(raw).decode().rstrip()}")
    number = values.signed(raw, 0, 8)
    bits, micros = abs(number) >> 24, abs(number) & 0xFFFFFF
    if kind == _TIME:
        return _quoted(("-" if number < 0 else "") + values.clock_text(bits, micros, 6))
    text = values.datetime_text(bits, micros, 6)
    return _quoted(text[:10] if kind == _DATE else text)


def _key_order(key: str) -> tuple[int, bytes]:
    raw = key.encode()
    return len(raw), raw


def _render(node: Any) -> str:
    if isinstance(node, str):
        return node
    if isinstance(node, list):
        return "[" + ", ".join([_render(item) for item in node]) + "]"
    members = [f"{_quoted(key)}: {_render(node[key])}" for key in sorted(node, key=_key_order)]
    return "{" + ", ".join(members) + "}"
