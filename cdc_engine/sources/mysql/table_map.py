"""What the log says about a table's columns, and how that is joined with what was known.

The log is always right about what it tells. How much that is depends on `binlog_row_metadata`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from pymysql.constants import FIELD_TYPE

from cdc_engine.sources.mysql import charsets
from cdc_engine.sources.mysql.definitions import (
    AS_BINARY,
    BLOBS,
    FIXED_BINARIES,
    GEOMETRIES,
    INTEGER_WIDTHS,
    PRIMARY,
    TEXTS,
    Definition,
    Key,
    Spec,
)
from cdc_engine.sources.mysql.protocol import counted, packed
from cdc_engine.tables import TableName

_COMPRESSED: Final = {140: FIELD_TYPE.BLOB, 141: FIELD_TYPE.VARCHAR}
# A code's family of types, and how many bytes of metadata it has.
_FAMILIES: Final = {
    FIELD_TYPE.TINY: ("tinyint", 0),
    FIELD_TYPE.SHORT: ("smallint", 0),
    FIELD_TYPE.INT24: ("mediumint", 0),
    FIELD_TYPE.LONG: ("int", 0),
    FIELD_TYPE.LONGLONG: ("bigint", 0),
    FIELD_TYPE.FLOAT: ("float", 1),
    FIELD_TYPE.DOUBLE: ("double", 1),
    FIELD_TYPE.NEWDECIMAL: ("decimal", 2),
    FIELD_TYPE.BIT: ("bit", 2),
    FIELD_TYPE.YEAR: ("year", 0),
    FIELD_TYPE.DATE: ("date", 0),
    17: ("timestamp", 1),
    18: ("datetime", 1),
    19: ("time", 1),
    FIELD_TYPE.STRING: ("char", 2),
    FIELD_TYPE.VARCHAR: ("varchar", 2),
    FIELD_TYPE.BLOB: ("text", 1),
    FIELD_TYPE.JSON: ("json", 1),
    FIELD_TYPE.GEOMETRY: ("geometry", 1),
    242: ("vector", 1),
}
_LABELLED: Final = {FIELD_TYPE.ENUM: "enum", FIELD_TYPE.SET: "set"}
_SIZES: Final = {
    **dict.fromkeys(("text", "json", "geometry", "vector", "enum"), range(1, 5)),
    **dict.fromkeys(("time", "datetime", "timestamp"), range(7)),
    "set": range(1, 9),
    "bit": range(1, 65),
}
_NUMERIC: Final = {*INTEGER_WIDTHS, "float", "double", "decimal", "year"}
_MEMBERS: Final = {
    "char": {"char", "binary", *FIXED_BINARIES},
    "varchar": {"varchar", "varbinary", "vector"},
    "text": {*TEXTS, *BLOBS, "json"},
    "geometry": set(GEOMETRIES),
}

_SIGNS, _DEFAULT_CHARSET, _CHARSETS, _NAMES, _SET_LABELS, _ENUM_LABELS = 1, 2, 3, 4, 5, 6
_GEOMETRY_TYPES, _KEY, _KEY_WITH_PREFIXES, _DEFAULT_LABEL_CHARSET, _LABEL_CHARSETS = 7, 8, 9, 10, 11
_DIMENSIONS: Final = 13

Text = Callable[[bytes, str], str]


class UnknownType(ValueError):
    pass


@dataclass
class Logged:
    """One column of a table map. What the log does not tell is None or empty."""

    family: str
    size: tuple[int, ...]
    """As in `Spec`, but counting bytes: of a string, of a blob's length, or of an ENUM."""
    compressed: bool = False
    nullable: bool = True
    name: str = ""
    unsigned: bool | None = None
    charset: str = ""
    labels: list[bytes] | None = None
    geometry: str = ""
    dimensions: int = 0

    def could_be(self, spec: Spec) -> bool:
        binary = not spec.charset and spec.type not in AS_BINARY
        if self.charset and self.family in AS_BINARY and binary != (self.charset == "binary"):
            return False
        if spec.type in FIXED_BINARIES and self.size != (FIXED_BINARIES[spec.type],):
            return False
        return spec.type in _MEMBERS.get(self.family, (self.family,))

    def spec(self, known: Spec, text: Text) -> Spec:
        """`known`, corrected by all that the log tells."""
        spec = known._replace(name=self.name or known.name, nullable=self.nullable)
        if self.family in INTEGER_WIDTHS and self.unsigned is not None:
            spec = spec._replace(unsigned=self.unsigned)
        if self.charset and (self.charset != "binary" or self.family in _LABELLED.values()):
            spec = spec._replace(charset=self.charset)
        if self.labels is not None:
            labels = tuple(text(label, spec.charset) for label in self.labels)
            spec = spec._replace(labels=labels, labels_in_doubt=False)
        if spec.type in TEXTS + BLOBS:
            return spec._replace(type=(TEXTS if spec.type in TEXTS else BLOBS)[self.size[0] - 1])
        if spec.type in ("char", "varchar", "binary", "varbinary"):
            length = self.size[0] - self.compressed
            return spec._replace(size=(length // charsets.widest(spec.charset),))
        if self.family in ("decimal", "bit", "time", "datetime", "timestamp"):
            return spec._replace(size=self.size)
        if self.dimensions:
            return spec._replace(size=(self.dimensions,))
        return spec._replace(type=self.geometry or spec.type)

    def plain_spec(self) -> Spec:
        """The type that a column has if the log's own description is all there is."""
        binary = self.charset == "binary"
        return Spec(self.name, AS_BINARY.get(self.family, self.family) if binary else self.family)


@dataclass
class TableMap:
    name: TableName
    columns: list[Logged]
    key: list[int]

    @property
    def is_full(self) -> bool:
        return bool(self.columns[0].name)

    def fitted(self, known: Definition, text: Text) -> Definition | None:
        """`known` with the log's details, or None unless it agrees with the log and is complete."""
        count = len(known.columns)
        hidden = [column.family for column in self.columns[count:]]
        if not known.sure or len(self.columns) < count:
            return None
        if hidden != ["bigint"] * sum(key.hashed for key in known.keys):
            return None
        specs = []
        for column, old in zip(self.columns, known.columns, strict=False):
            if not column.could_be(old):
                return None
            spec = column.spec(old, text)
            if (spec.name, spec.size) != (old.name, old.size) or spec.labels_in_doubt:
                return None
            if spec.type in AS_BINARY and not spec.charset:
                return None
            specs.append(spec)
        fitted = known._replace(columns=tuple(specs))
        return self._with_key(fitted) if self.is_full else fitted

    def described(self, hints: Definition, text: Text, mariadb: bool) -> Definition:
        """From a full table map. `hints` tell JSON from text, and a UUID from 16 bytes."""
        named = {spec.name: spec for spec in hints.columns}
        specs, keys = [], []
        for column in self.columns:
            hint = named.get(column.name)
            if mariadb and column.name.startswith("DB_ROW_HASH_") and not hint:
                keys.append(Key(column.name, (), hashed=True))
                continue
            logical = hint and hint.type in ("json", "vector", *FIXED_BINARIES)
            known = hint if hint and logical and column.could_be(hint) else column.plain_spec()
            specs.append(column.spec(known, text)._replace(generated=bool(hint and hint.generated)))
        return self._with_key(Definition(tuple(specs), tuple(keys), "", hints.cascades, True))

    def _with_key(self, table: Definition) -> Definition:
        key = tuple(self.columns[index].name for index in self.key)
        if key == table.key:
            return table
        hashed = [key for key in table.keys if key.hashed]
        return table._replace(keys=(*([Key(PRIMARY, key)] if key else []), *hashed))


def name_in(data: bytes) -> tuple[TableName, int]:
    second = data[0] + 2
    end = second + 1 + data[second]
    return TableName(data[1 : second - 1].decode(), data[second + 1 : end].decode()), end + 1


def parse(data: bytes, mariadb: bool) -> TableMap:
    """`data` is the event's body behind the table id and the flags."""
    name, at = name_in(data)
    codes, at = counted(data, at)
    metadata, at = counted(data, at)
    columns = list(_columns(codes, metadata))
    for index, column in enumerate(columns):
        column.nullable = bool(data[at + index // 8] >> index % 8 & 1)
    at += (len(columns) + 7) // 8
    optional = {}
    while at < len(data):
        tag = data[at]
        optional[tag], at = counted(data, at + 1)
    _add_optional(columns, optional, mariadb)
    key = _numbers(optional.get(_KEY, b"")) or _numbers(optional.get(_KEY_WITH_PREFIXES, b""))[::2]
    if not columns or any(index >= len(columns) for index in key):
        raise ValueError("a column is missing")
    return TableMap(name, columns, key)


def _columns(codes: bytes, metadata: bytes) -> Iterator[Logged]:
    at = 0
    for code in codes:
        if _COMPRESSED.get(code, code) not in _FAMILIES:
            raise UnknownType(code)
        family, length = _FAMILIES[_COMPRESSED.get(code, code)]
        size = tuple(metadata[at + index] for index in range(length))
        at += length
        if family == "varchar":
            size = (size[0] | size[1] << 8,)
        elif family == "bit":
            size = (size[0] + 8 * size[1],)
        elif family == "char":  # The real type comes first, and lends two bits to the length.
            family = _LABELLED.get(size[0], family)
            size = (size[1] | (~size[0] & 0x30) << 4,)
        if not _is_possible(family, size):
            raise ValueError(f"no {family} has the size {size}")
        yield Logged(family, size, code in _COMPRESSED)


def _is_possible(family: str, size: tuple[int, ...]) -> bool:
    if family == "decimal":
        return size[0] >= max(size[1], 1)
    return family not in _SIZES or size[0] in _SIZES[family]


def _add_optional(columns: list[Logged], optional: dict[int, bytes], mariadb: bool) -> None:
    def of(*families: str) -> list[Logged]:
        return [column for column in columns if column.family in families]

    for index, column in enumerate(of(*_NUMERIC) if _SIGNS in optional else ()):
        column.unsigned = bool(optional[_SIGNS][index // 8] << index % 8 & 0x80)
    strings = of("char", "varchar", "text", "geometry" if mariadb else "vector")
    for group, default_tag, list_tag in (
        (strings, _DEFAULT_CHARSET, _CHARSETS),
        (of("enum", "set"), _DEFAULT_LABEL_CHARSET, _LABEL_CHARSETS),
    ):
        collations = _numbers(optional.get(list_tag, b""))
        if default_tag in optional:
            default, *pairs = _numbers(optional[default_tag])
            exceptions = dict(zip(pairs[::2], pairs[1::2], strict=True))
            collations = [exceptions.get(index, default) for index in range(len(group))]
        for column, collation in zip(group, collations, strict=bool(collations)):
            column.charset = charsets.of_collation(collation, mariadb)
            if not column.charset:
                raise ValueError(f"collation {collation} is not known")
    at = 0
    for column in columns if _NAMES in optional else ():
        raw, at = counted(optional[_NAMES], at)
        column.name = raw.decode()
    for family, tag in (("set", _SET_LABELS), ("enum", _ENUM_LABELS)):
        at = 0
        for column in of(family) if tag in optional else ():
            count, at = packed(optional[tag], at)
            column.labels = []
            for _ in range(count):
                raw, at = counted(optional[tag], at)
                column.labels.append(raw)
    geometries = _numbers(optional.get(_GEOMETRY_TYPES, b""))
    for column, code in zip(of("geometry"), geometries, strict=False):
        column.geometry = GEOMETRIES[code]
    for column, count in zip(of("vector"), _numbers(optional.get(_DIMENSIONS, b"")), strict=False):
        column.dimensions = count


def _numbers(data: bytes) -> list[int]:
    numbers, at = [], 0
    while at < len(data):
        number, at = packed(data, at)
        numbers.append(number)
    return numbers
