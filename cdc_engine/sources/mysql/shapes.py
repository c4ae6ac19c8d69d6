"""Chooses, once for each shape of a table, how its columns are read from the log and by query."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import Any, Final
from uuid import UUID

from cdc_engine.sources.mysql import charsets, rows, values
from cdc_engine.sources.mysql.charsets import Charsets
from cdc_engine.sources.mysql.connection import quoted
from cdc_engine.sources.mysql.definitions import (
    FIXED_BINARIES,
    INTEGER_WIDTHS,
    Definition,
    Spec,
)
from cdc_engine.sources.mysql.rows import Codec, LogLayout, QueryLayout
from cdc_engine.sources.mysql.table_map import Logged, TableMap
from cdc_engine.sources.mysql.wire import wire_type
from cdc_engine.tables import Column, Table, TableName

Convert = Callable[[bytes], Any]

# Each kind, and its bytes before the fraction.
_CLOCKS: Final = {
    "time": (rows.TIME, 3),
    "datetime": (rows.DATETIME, 5),
    "timestamp": (rows.TIMESTAMP, 4),
}
_FROM_BYTES: Final[dict[str, Convert]] = {
    "uuid": lambda raw: UUID(bytes=raw),
    "inet6": IPv6Address,
    "inet4": IPv4Address,
    "vector": values.vector,
}
_FROM_TEXT: Final[dict[str, Convert]] = {
    **dict.fromkeys((*INTEGER_WIDTHS, "year"), int),
    "float": values.single_from_text,
    "double": float,
    "decimal": values.decimal_from_text,
    "date": values.date_from_text,
    "time": values.time_from_text,
    "datetime": values.datetime_from_text,
    "timestamp": values.timestamp_from_text,
}


def selected(spec: Spec) -> str:
    """The expression that gives a column's value with nothing rounded."""
    if spec.type in ("float", "double"):
        return f"CAST({quoted(spec.name)} AS DOUBLE)"
    if spec.type in FIXED_BINARIES:
        return f"CAST({quoted(spec.name)} AS BINARY({FIXED_BINARIES[spec.type]}))"
    return quoted(spec.name)


class Shapes:
    def __init__(self, topic_prefix: str, texts: Charsets) -> None:
        self.texts = texts
        self._topic_prefix = topic_prefix
        # Snapshot and stream share a shape, and with it the encoders that were built for it.
        self._shape = lru_cache(maxsize=1024)(self._new_shape)

    def table(self, name: TableName, definition: Definition) -> Table:
        return self._shape(name, definition.columns, definition.key)

    def for_log(self, logged: TableMap, definition: Definition) -> LogLayout:
        pairs = zip(definition.columns, logged.columns, strict=False)
        codecs = [self._log_codec(spec, column) for spec, column in pairs]
        hidden = range(len(codecs), len(logged.columns))
        codecs += [Codec(f"\0{index}", rows.UNSIGNED, 8) for index in hidden]
        generated = [spec.name for spec in definition.columns if spec.generated]
        return LogLayout(self.table(logged.name, definition), codecs, generated)

    def for_query(self, name: TableName, definition: Definition) -> QueryLayout:
        codecs = [self._query_codec(spec) for spec in definition.columns]
        return QueryLayout(self.table(name, definition), codecs)

    def _new_shape(self, name: TableName, specs: tuple[Spec, ...], key: tuple[str, ...]) -> Table:
        columns = tuple(
            Column(
                spec.name,
                spec.spelled,
                wire_type(spec),
                spec.nullable,
                values.json_value if spec.type == "json" else None,
            )
            for spec in specs
        )
        return Table(name, columns, key, f"{self._topic_prefix}.{name}")

    def _log_codec(self, spec: Spec, logged: Logged) -> Codec:
        name, type = spec.name, spec.type
        if type in INTEGER_WIDTHS:
            return Codec(
                name, rows.UNSIGNED if spec.unsigned else rows.SIGNED, INTEGER_WIDTHS[type]
            )
        if type in _CLOCKS:
            (kind, width), digits = _CLOCKS[type], spec.size[0]
            return Codec(name, kind, width + values.fraction_width(digits), digits=(0, digits))
        match logged.family:
            case "decimal":
                return Codec(name, rows.DECIMAL, 0, digits=(spec.size[0], spec.size[1]))
            case "double":
                return Codec(name, rows.DOUBLE, 8)
            case "date":
                return Codec(name, rows.DATE, 3)
            case "float":
                return Codec(name, rows.CONVERTED, 4, values.single)
            case "year":
                return Codec(name, rows.CONVERTED, 1, lambda raw: raw[0] and raw[0] + 1900)
            case "bit":
                return Codec(name, rows.CONVERTED, (spec.size[0] + 7) // 8, _bits(spec))
            case "enum" | "set":
                return Codec(name, rows.CONVERTED, logged.size[0], _labels(spec))
            case "json":
                return Codec(name, rows.BINARY_JSON, logged.size[0])
        return self._string_codec(spec, logged)

    def _string_codec(self, spec: Spec, logged: Logged) -> Codec:
        length = logged.size[0]
        width = 1 + (length > 255) if logged.family in ("char", "varchar") else length
        kind, convert = rows.STRING, _FROM_BYTES.get(spec.type, bytes)
        if spec.type == "json":
            kind, convert = rows.TEXT_JSON, self._to_utf8(spec.charset)
        elif spec.charset in charsets.UTF8 and not logged.compressed:
            kind = rows.UTF8
        elif spec.charset:
            convert = self.texts.decoder(spec.charset)
        elif logged.family == "char":
            convert = _padded(convert, length)
        return Codec(spec.name, kind, width, convert, compressed=logged.compressed)

    def _query_codec(self, spec: Spec) -> Codec:
        if spec.type == "json":
            return Codec(spec.name, rows.TEXT_JSON, 0, self._to_utf8(spec.charset))
        convert = _FROM_TEXT.get(spec.type) or _FROM_BYTES.get(spec.type, bytes)
        if spec.type == "bit":
            convert = _bits(spec)
        elif spec.charset:
            convert = self.texts.decoder(spec.charset)
        return Codec(spec.name, rows.STRING, 0, convert)

    def _to_utf8(self, charset: str) -> Convert:
        if not charset:  # MySQL breaks the lines of a binary string inside JSON, which is no JSON.
            return lambda raw: raw.replace(b"\n", b"\\n")
        if charset in charsets.UTF8:
            return bytes
        return lambda raw: self.texts.text(raw, charset).encode()


def _padded(convert: Convert, length: int) -> Convert:
    """The log leaves out the zero bytes at the end of a BINARY value."""
    return lambda raw: convert(raw.ljust(length, b"\0"))


def _bits(spec: Spec) -> Convert:
    return any if spec.size == (1,) else int.from_bytes


def _labels(spec: Spec) -> Convert:
    labels = spec.labels
    if spec.type == "enum":
        by_number = ("", *labels)  # A lax INSERT stores 0 for what is no label.
        return lambda raw: by_number[int.from_bytes(raw, "little")]

    def members(raw: bytes) -> str:
        bits = int.from_bytes(raw, "little")
        # The server writes no comma behind an empty first label.
        return ",".join([labels[i] for i in range(bits.bit_length()) if bits >> i & 1]).lstrip(",")

    return members
