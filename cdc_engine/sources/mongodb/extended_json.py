"""Documents as JSON text, spelled as Debezium's Java driver spells them."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

import bson
from bson import Binary, Code, DBRef, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.datetime_ms import DatetimeMS
from bson.errors import BSONError

from cdc_engine.debezium.fields import base64
from cdc_engine.sources.mongodb import rows
from cdc_engine.sources.mongodb.rows import Deprecated, Document

_NOT_PLAIN: Final = re.compile(r"[^ !#-\[\]-~]")
_SHORT_ESCAPES: Final = dict(zip('"\\\b\f\n\r\t', '"\\bfnrt', strict=True))
_REGEX_FLAGS: Final = {"i": re.I, "l": re.L, "m": re.M, "s": re.S, "u": re.U, "x": re.X}
_YEAR_10000_MS: Final = 253_402_300_800_000


class Writer:
    """`relaxed` is Extended JSON's mode of that name. The other is its legacy "strict" mode."""

    def __init__(self, *, relaxed: bool, comma: str) -> None:
        self._relaxed = relaxed
        self._comma = comma
        self._by_type: dict[type, Callable[[Any], str]] = {
            type(None): lambda value: "null",
            bool: lambda value: "true" if value else "false",
            int: self._integer,
            Int64: self._long,
            float: self._double,
            str: _string,
            dict: self._document,
            list: self._array,
            tuple: self._array,
            bytes: lambda value: self._binary(value, 0),
            Binary: lambda value: self._binary(value, value.subtype),
            UUID: lambda value: self._binary(value.bytes, 4),
            ObjectId: lambda value: f'{{"$oid": "{value}"}}',
            datetime: lambda value: self._date(DatetimeMS(value)),
            DatetimeMS: self._date,
            Decimal128: _decimal,
            Decimal: _decimal,
            Regex: self._regex,
            Code: self._code,
            Timestamp: self._timestamp,
            MinKey: lambda value: '{"$minKey": 1}',
            MaxKey: lambda value: '{"$maxKey": 1}',
            DBRef: lambda value: self._document(value.as_doc()),
            Deprecated: self._deprecated,
        }

    def write(self, value: Any) -> str:
        return self._by_type.get(type(value), self._other)(value)

    def _other(self, value: Any) -> str:
        """What a transform put into a document."""
        for base in type(value).__mro__:
            if base in self._by_type:
                return self._by_type[base](value)
        return self._document(value) if isinstance(value, Mapping) else _string(str(value))

    def _document(self, document: Mapping[Any, Any]) -> str:
        fields = [f"{_string(str(name))}: {self.write(value)}" for name, value in document.items()]
        return f"{{{self._comma.join(fields)}}}"

    def _array(self, values: list[Any]) -> str:
        return f"[{self._comma.join([self.write(value) for value in values])}]"

    def _integer(self, value: int) -> str:
        return f"{value:d}" if -(2**31) <= value < 2**31 else self._long(value)

    def _long(self, value: int) -> str:
        return f"{value:d}" if self._relaxed else f'{{"$numberLong": "{value:d}"}}'

    def _double(self, value: float) -> str:
        if not math.isfinite(value):
            name = str(Decimal(value))
            return f'{{"$numberDouble": "{name}"}}' if self._relaxed else name
        shortest = float.__repr__(value)
        if value == 0 or 1e-3 <= abs(value) < 1e7:
            return shortest
        number = Decimal(shortest)
        digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
        return f"{'-' * (value < 0)}{digits[0]}.{digits[1:] or 0}E{number.adjusted():+}"

    def _binary(self, data: bytes, subtype: int) -> str:
        text, kind = base64(data), f"{subtype:02X}"
        if self._relaxed:
            return self._document({"$binary": {"base64": text, "subType": kind}})
        return self._document({"$binary": text, "$type": kind})

    def _date(self, value: DatetimeMS) -> str:
        milliseconds = int(value)
        if not self._relaxed:
            return f'{{"$date": {milliseconds}}}'
        if not 0 <= milliseconds < _YEAR_10000_MS:
            return f'{{"$date": {{"$numberLong": "{milliseconds}"}}}}'
        text = f"{value.as_datetime():%Y-%m-%dT%H:%M:%S.%f}".rstrip("0").rstrip(".")
        return f'{{"$date": "{text}Z"}}'

    def _timestamp(self, value: Timestamp) -> str:
        return f'{{"$timestamp": {{"t": {value.time}{self._comma}"i": {value.inc}}}}}'

    def _regex(self, value: Regex[str]) -> str:
        options = "".join(letter for letter, flag in _REGEX_FLAGS.items() if value.flags & flag)
        if self._relaxed:
            fields = {"pattern": value.pattern, "options": options}
            return self._document({"$regularExpression": fields})
        return self._document({"$regex": value.pattern, "$options": options})

    def _code(self, value: Code) -> str:
        scope = {} if value.scope is None else {"$scope": value.scope}
        return self._document({"$code": str(value), **scope})

    def _deprecated(self, old: Deprecated) -> str:
        if old.kind == rows.UNDEFINED:
            return '{"$undefined": true}'
        return self.write({"$symbol": old.value} if old.kind == rows.SYMBOL else old.value)


def _decimal(value: Decimal | Decimal128) -> str:
    return f'{{"$numberDecimal": "{value}"}}'


def _string(text: str) -> str:
    return f'"{_NOT_PLAIN.sub(_escape, text)}"'


def _escape(match: re.Match[str]) -> str:
    char = match[0]
    if char in _SHORT_ESCAPES:
        return f"\\{_SHORT_ESCAPES[char]}"
    category = unicodedata.category(char)
    if char <= "\uffff" and (category[0] in "NPS" or category in ("Lu", "Ll", "Lt", "Lo", "Zs")):
        return char
    return "\\u" + char.encode("utf-16-be", "surrogatepass").hex(" ", 2).replace(" ", "\\u")


DOCUMENTS: Final = Writer(relaxed=False, comma=",")
KEYS: Final = Writer(relaxed=True, comma=",")
UPDATED_FIELDS: Final = Writer(relaxed=True, comma=", ")


def as_stored(document: Document, raw: bytes, *path: str) -> Any:
    """The document with what pymongo's values cannot tell, wherever they are still unchanged.

    `path` leads to the document within `raw`.
    """
    with suppress(BSONError, ValueError, OverflowError):
        if bson.encode(document, codec_options=rows.OPTIONS) in raw:
            return document
    stored: Any = rows.load_elements(raw, True)
    for name in path:
        stored = stored.get(name) or {}
    return _restore(document, stored)


def _restore(value: Any, stored: Any) -> Any:
    if isinstance(stored, Deprecated):
        return stored if type(value) is type(stored.value) and value == stored.value else value
    if isinstance(value, DBRef) and isinstance(stored, dict):
        fields = {"$db": None, **value.as_doc()}
        value = {name: fields[name] for name in stored if name in fields} | rows.as_dict(value)
    if isinstance(value, dict) and isinstance(stored, dict):
        return {name: _restore(item, stored.get(name)) for name, item in value.items()}
    if isinstance(value, list) and isinstance(stored, list) and len(value) == len(stored):
        return [_restore(*pair) for pair in zip(value, stored, strict=True)]
    return value
