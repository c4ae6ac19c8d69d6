"""BSON documents as bytes, and as the Python values that pymongo gives.

The server stores documents that pymongo refuses to read or to write back. So documents arrive as
bytes, fall back to being read one element at a time, and their keys return to the server as bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import bson
from bson import Binary, Code, CodecOptions, DatetimeConversion, DBRef
from bson.binary import UuidRepresentation
from bson.errors import InvalidBSON
from bson.raw_bson import RawBSONDocument

from cdc_engine.errors import DecodeError
from cdc_engine.sources.base import VALUE_BYTES

Document = dict[str, Any]
# A BSON type's number and a value's bytes.
Value = tuple[int, bytes]

OPTIONS: Final[CodecOptions[Document]] = CodecOptions(
    tz_aware=True,
    uuid_representation=UuidRepresentation.STANDARD,
    unicode_decode_error_handler="surrogateescape",
    datetime_conversion=DatetimeConversion.DATETIME_AUTO,
)
MISSING: Final = object()

DOCUMENT: Final = 0x03
ARRAY: Final = 0x04
BINARY: Final = 0x05
UNDEFINED: Final = 0x06
NULL: Final = 0x0A
REGEX: Final = 0x0B
POINTER: Final = 0x0C
SYMBOL: Final = 0x0E
CODE_WITH_SCOPE: Final = 0x0F

_FIXED_LENGTHS: Final = {1: 8, 6: 0, 7: 12, 8: 1, 9: 8, 10: 0, 16: 4, 17: 8, 18: 8, 19: 16}
_FIXED_LENGTHS.update({0x7F: 0, 0xFF: 0})
# What the other types take besides the length that they start with.
_UNCOUNTED: Final = {2: 4, 3: 0, 4: 0, 5: 5, 12: 16, 13: 4, 14: 4, 15: 0}
_DEEPEST: Final = 220  # The server allows 200 levels, and a change adds a few.
_DAMAGED: Final = (
    "The server sent damaged BSON. If a restart does not help, validate the collection."
)


class Deprecated:
    """A value of a type that pymongo reads as another: undefined, a symbol or a DBPointer."""

    def __init__(self, kind: int, value: Any) -> None:
        self.kind = kind
        self.value = value


def load(raw: bytes) -> Document:
    try:
        return bson.decode(raw, OPTIONS)
    except InvalidBSON:
        return load_elements(raw, False)


def load_elements(raw: bytes, mark_deprecated: bool, depth: int = 0) -> Document:
    if depth > _DEEPEST:
        raise DecodeError(_DAMAGED)
    found = elements(raw)
    return {name: _load_value(value, mark_deprecated, depth + 1) for name, value in found.items()}


def _load_value(value: Value, mark_deprecated: bool, depth: int) -> Any:
    kind, data = value
    if kind == DOCUMENT:
        return load_elements(data, mark_deprecated, depth)
    if kind == ARRAY:
        return list(load_elements(data, mark_deprecated, depth).values())
    if kind == CODE_WITH_SCOPE:
        scope_at = 8 + _int32(data, 4)
        scope = load_elements(data[scope_at:], mark_deprecated, depth)
        return Code(_text(data[8 : scope_at - 1]), scope)
    try:
        loaded = bson.decode(pack({"": value}), OPTIONS)[""]
    except InvalidBSON as error:
        if kind != BINARY:
            raise DecodeError(f"A document holds a damaged value of BSON type {kind}.") from error
        return Binary(data[5:], data[4])  # Its length does not fit its subtype.
    deprecated = mark_deprecated and kind in (UNDEFINED, SYMBOL, POINTER)
    return Deprecated(kind, loaded) if deprecated else loaded


def elements(raw: bytes) -> dict[str, Value]:
    """One level of a document, with its values left as bytes."""
    try:
        return _elements(raw)
    except (LookupError, ValueError):
        raise DecodeError(_DAMAGED) from None


def _elements(raw: bytes) -> dict[str, Value]:
    found: dict[str, Value] = {}
    at = 4
    while kind := raw[at]:
        start = raw.index(0, at + 1) + 1
        if kind in _FIXED_LENGTHS:
            end = start + _FIXED_LENGTHS[kind]
        elif kind == REGEX:
            end = raw.index(0, raw.index(0, start) + 1) + 1
        else:
            end = start + _int32(raw, start) + _UNCOUNTED[kind]
        found[_text(raw[at + 1 : start - 1])] = (kind, raw[start:end])
        at = end
    if not _int32(raw, 0) == at + 1 == len(raw):
        raise ValueError("its length is wrong")
    return found


def element_at(raw: bytes, path: str) -> Value:
    """The value at a dotted path through subdocuments, or null."""
    value = (DOCUMENT, raw)
    for name in path.split("."):
        found = elements(value[1]).get(name) if value[0] == DOCUMENT else None
        if found is None:
            return (NULL, b"")
        value = found
    return value


def pack(fields: dict[str, Value]) -> bytes:
    parts = [bytes([kind]) + name.encode() + b"\0" + data for name, (kind, data) in fields.items()]
    return _framed(b"".join(parts))


def array(values: Sequence[Value]) -> Value:
    return (ARRAY, pack({str(index): value for index, value in enumerate(values)}))


def operator(name: str, value: Value) -> RawBSONDocument:
    """A part of a query, such as `{"$literal": value}`."""
    return RawBSONDocument(pack({name: value}))


def join(fragments: list[bytes]) -> bytes:
    """One document with the fields of all."""
    return _framed(b"".join([fragment[4:-1] for fragment in fragments]))


def as_dict(value: Any) -> Any:
    """Undo pymongo's reading of a document with `$ref` and `$id` as a `DBRef`."""
    return dict(value.as_doc()) if isinstance(value, DBRef) else value


def as_document(value: Any) -> Document | None:
    if value is None or isinstance(value, dict):
        return value
    if not isinstance(value, DBRef):
        raise TypeError("not a document")
    return dict(value.as_doc())


def value_at(value: Any, path: str) -> Any:
    """The value at a dotted path, or `MISSING`. Field names may hold dots themselves."""
    value = as_dict(value)
    if isinstance(value, dict):
        name = first_field(value, path)
        if name not in value:
            return MISSING
        found = value[name]
    else:
        name = path.partition(".")[0]
        if not (isinstance(value, list) and name.isdecimal() and int(name) < len(value)):
            return MISSING
        found = value[int(name)]
    return found if name == path else value_at(found, path[len(name) + 1 :])


def first_field(document: Document, path: str) -> str:
    """The top-level field that a dotted path leads into."""
    name = path
    while name not in document and "." in name:
        name = name.rpartition(".")[0]
    return name


def key_in(document: Document, paths: Sequence[str]) -> Document:
    found = [(path, value_at(document, path)) for path in paths]
    return {path: value for path, value in found if value is not MISSING}


def nest(key: Document) -> Document:
    """The document that holds only a key, whose names are dotted paths."""
    document: Document = {}
    for path, value in key.items():
        if not path.startswith("_id."):
            *parents, name = path.split(".")
            level = document
            for parent in parents:
                level = level.setdefault(parent, {})
            level[name] = value
    return document


def size_of(raw: bytes) -> int:
    """About how much memory an event takes that holds these bytes and their values."""
    return 5 * len(raw) + 5 * VALUE_BYTES


def _framed(body: bytes) -> bytes:
    return (len(body) + 5).to_bytes(4, "little") + body + b"\0"


def _int32(raw: bytes, at: int) -> int:
    return int.from_bytes(raw[at : at + 4], "little")


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")
