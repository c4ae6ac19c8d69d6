"""What is known about tables at one point of the log. All of it is immutable."""

from __future__ import annotations

import json
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, NamedTuple

from cdc_engine.tables import TableName

INTEGER_WIDTHS: Final = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
# Both in the order of how many bytes hold their length.
TEXTS: Final = ("tinytext", "text", "mediumtext", "longtext")
BLOBS: Final = ("tinyblob", "blob", "mediumblob", "longblob")
# In the order of their codes in a table map.
GEOMETRIES: Final = (
    *("geometry", "point", "linestring", "polygon"),
    *("multipoint", "multilinestring", "multipolygon", "geometrycollection"),
)
# MariaDB logs these as BINARY of that length.
FIXED_BINARIES: Final = {"uuid": 16, "inet6": 16, "inet4": 4}
AS_BINARY: Final = {
    "char": "binary",
    "varchar": "varbinary",
    **dict(zip(TEXTS, BLOBS, strict=True)),
}
WITH_CHARSET: Final = frozenset({*AS_BINARY, "enum", "set"})
PRIMARY: Final = "PRIMARY"


class Spec(NamedTuple):
    """One column."""

    name: str
    type: str
    size: tuple[int, ...] = ()
    """A length, a precision and a scale, or the digits of a second's fraction."""
    unsigned: bool = False
    charset: str = ""
    """Empty where the type has none, or it is not known."""
    labels: tuple[str, ...] = ()
    nullable: bool = True
    labels_in_doubt: bool = False
    """A "?" in a label may be the server's stand-in for a character that it cannot show."""
    generated: bool = False

    @property
    def spelled(self) -> str:
        arguments = ["'" + label.replace("'", "''") + "'" for label in self.labels]
        arguments += map(str, self.size if self.size != (0,) or self.charset else ())
        text = f"{self.type}({','.join(arguments)})" if arguments else self.type
        return f"{text} unsigned" if self.unsigned else text


class Key(NamedTuple):
    """A primary or unique key."""

    name: str
    columns: tuple[str, ...]
    whole: bool = True
    """It has no prefix and no expression."""
    hashed: bool = False
    """MariaDB keeps a hidden column for it."""


class Definition(NamedTuple):
    columns: tuple[Spec, ...] = ()
    keys: tuple[Key, ...] = ()
    charset: str = ""
    cascades: tuple[str, ...] = ()
    """The foreign keys through which other tables change this one."""
    sure: bool = False
    """False for a table that exists, but has changed in unknown ways since it looked like this."""

    @property
    def key(self) -> tuple[str, ...]:
        """The primary key, or the unique key that the server uses in its place."""
        required = {column.name for column in self.columns if not column.nullable}
        for key in sorted(self.keys, key=lambda key: key.name != PRIMARY):
            stands_in = key.whole and not key.hashed and required.issuperset(key.columns)
            if key.name == PRIMARY or stands_in:
                return key.columns
        return ()

    @property
    def types(self) -> dict[str, str]:
        return {column.name: column.spelled for column in self.columns}


@dataclass(frozen=True)
class Schema:
    tables: dict[TableName, Definition] = field(default_factory=dict)
    databases: dict[str, str] = field(default_factory=dict)
    """The default character set of each database whose tables are all in `tables`."""

    def with_table(self, name: TableName, definition: Definition | None) -> Schema:
        tables = {**self.tables, name: definition or Definition()}
        if definition is None:
            del tables[name]
        return Schema(tables, self.databases)

    @cached_property
    def packed(self) -> str:
        """Compressed, because it is saved with every position."""
        text = json.dumps([list(self.tables.items()), self.databases], separators=(",", ":"))
        return b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpack(cls, packed: str) -> Schema:
        tables, databases = json.loads(zlib.decompress(b64decode(packed)))
        definitions = {}
        for name, (columns, keys, charset, cascades, sure) in tables:
            specs = (Spec(*column) for column in columns)
            definitions[TableName(*name)] = Definition(
                tuple(s._replace(size=tuple(s.size), labels=tuple(s.labels)) for s in specs),
                tuple(Key(key, tuple(parts), *flags) for key, parts, *flags in keys),
                charset,
                tuple(cascades),
                sure,
            )
        return cls(definitions, databases)
