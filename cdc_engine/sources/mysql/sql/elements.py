"""The parts that CREATE TABLE and ALTER TABLE share: columns, keys and table options."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Final

from cdc_engine.sources.mysql import charsets
from cdc_engine.sources.mysql.definitions import (
    AS_BINARY,
    BLOBS,
    FIXED_BINARIES,
    GEOMETRIES,
    INTEGER_WIDTHS,
    PRIMARY,
    WITH_CHARSET,
    Key,
    Spec,
)
from cdc_engine.sources.mysql.sql.tokens import Dialect, Tokens, Unsure

_SYNONYMS: Final = {  # Longer phrases come before those that they begin with.
    **dict.fromkeys(("CHARACTER VARYING", "CHAR VARYING", "VARCHARACTER"), "varchar"),
    **dict.fromkeys(("NCHAR VARYING", "NCHAR VARCHAR", "NVARCHAR"), "varchar"),
    **dict.fromkeys(("CHARACTER", "NCHAR"), "char"),
    "LONG VARBINARY": "mediumblob",
    **dict.fromkeys(("LONG VARCHAR", "LONG CHAR VARYING", "LONG"), "mediumtext"),
    **dict.fromkeys(("BOOL", "BOOLEAN", "INT1"), "tinyint"),
    "INT2": "smallint",
    **dict.fromkeys(("INT3", "MIDDLEINT"), "mediumint"),
    **dict.fromkeys(("INT4", "INTEGER"), "int"),
    **dict.fromkeys(("INT8", "SERIAL"), "bigint"),
    **dict.fromkeys(("DEC", "NUMERIC", "FIXED"), "decimal"),
    "FLOAT4": "float",
    **dict.fromkeys(("DOUBLE PRECISION", "FLOAT8"), "double"),
    "GEOMCOLLECTION": "geometrycollection",
}
_DEFAULT_SIZES: Final[dict[str, tuple[int, ...]]] = {
    **dict.fromkeys(("char", "varchar", "binary", "varbinary", "bit"), (1,)),
    **dict.fromkeys(("time", "datetime", "timestamp"), (0,)),
    "decimal": (10, 0),
    "vector": (2048,),
}
_TYPES: Final = {
    *(*INTEGER_WIDTHS, *_DEFAULT_SIZES, *WITH_CHARSET, *BLOBS, *GEOMETRIES, *FIXED_BINARIES),
    *("float", "double", "date", "year", "json"),
}
_CHARSET: Final = ("CHARACTER SET", "CHAR SET", "CHARSET")
_CHARSET_WORDS: Final = {"ASCII": "latin1", "UNICODE": "ucs2", "BYTE": "binary"}
_CONSTRAINTS: Final = ("PRIMARY", "UNIQUE", "FOREIGN", "CHECK")
_NO_COLUMN: Final = ("KEY", "INDEX", "FULLTEXT", "SPATIAL", "VECTOR KEY", "VECTOR INDEX")
_FLOAT_DIGITS: Final = 24


@dataclass
class Elements:
    """What a statement declares besides its columns."""

    keys: list[Key] = field(default_factory=list)
    cascades: list[str] = field(default_factory=list)
    periods: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The columns that each of MariaDB's periods stands for in a key: its end, then its start."""
    charset: str = ""
    """`"default"` stands for the database's."""


@dataclass
class Declared:
    """A column as a statement declares it."""

    spec: Spec
    after: str | None = None
    """The column that it follows. Empty for FIRST."""

    def in_table(self, charset: str) -> Spec:
        spec = self.spec
        if spec.type not in WITH_CHARSET:
            return spec
        spec = with_charset(spec, spec.charset or charset)
        if spec.charset == "binary":
            return spec
        return spec._replace(labels=tuple(label.rstrip(" ") for label in spec.labels))


def with_charset(spec: Spec, charset: str) -> Spec:
    if charset == "binary" and spec.type in AS_BINARY:
        return spec._replace(type=AS_BINARY[spec.type], charset="")
    return spec._replace(charset=charset)


def charset_option(tokens: Tokens) -> str | None:
    """Reads a character set or collation if one comes next. Empty if it names no character set."""
    if not tokens.accept(*_CHARSET, "COLLATE"):
        return None
    tokens.accept("=")
    return charsets.named_by(tokens.name())


def table_options(tokens: Tokens, elements: Elements) -> None:
    while tokens and not tokens.at("PARTITION BY"):
        if tokens.at("SELECT", "WITH SYSTEM VERSIONING"):
            raise Unsure("its columns are not all declared")
        if tokens.accept("COLLATE DEFAULT", "COLLATE = DEFAULT"):
            continue
        if (charset := charset_option(tokens)) is None:
            tokens.skip()
        elements.charset = charset or elements.charset


def constraint(tokens: Tokens, elements: Elements) -> bool:
    """Reads a key or constraint. False if a column comes next."""
    if tokens.accept("PERIOD FOR", "PERIOD IF NOT EXISTS FOR"):
        name, ends = tokens.name().lower(), tokens.parenthesized().items()
        elements.periods[name] = tuple(end.name() for end in ends)[::-1]
        return True
    if tokens.at(*_NO_COLUMN):
        return True
    name = ""
    if tokens.accept("CONSTRAINT"):
        tokens.accept("IF NOT EXISTS")
        name = "" if tokens.at(*_CONSTRAINTS) else tokens.name()
    kind = tokens.accept(*_CONSTRAINTS)
    if kind in ("PRIMARY", "UNIQUE"):
        tokens.accept("KEY", "INDEX")
        tokens.accept("IF NOT EXISTS")
        name = name if tokens.at("(", "USING") else tokens.name()
        elements.keys.append(key(tokens, PRIMARY if kind == "PRIMARY" else name))
    elif kind == "FOREIGN" and _cascades(tokens):
        elements.cascades.append(name)
    return bool(kind)


def key(tokens: Tokens, name: str) -> Key:
    columns: list[str] = []
    whole, hashed = True, False
    while tokens:
        if tokens.accept("USING HASH"):
            hashed = True
        elif tokens.at("(") and not columns:
            for part in tokens.parenthesized().items():
                columns.append("" if part.at("(") else part.name())
                whole = whole and not part.at("(", "WITHOUT")
        else:
            tokens.skip()
    if not columns:
        raise Unsure("a key has no columns")
    return Key(name, tuple(columns), whole, hashed and name != PRIMARY)


def _cascades(tokens: Tokens) -> bool:
    while tokens:
        if tokens.accept("ON DELETE", "ON UPDATE"):
            if tokens.at("CASCADE", "SET"):
                return True
        else:
            tokens.skip()
    return False


def column(tokens: Tokens, elements: Elements, dialect: Dialect) -> Declared:
    name = tokens.dotted()[-1]
    serial = tokens.at("SERIAL")
    spec, after = _data_type(tokens, name, dialect), None
    if serial:
        spec = spec._replace(unsigned=True, nullable=False)
        elements.keys.append(Key("", (name,)))
    while tokens and not tokens.at("PARTITION BY"):
        if (charset := charset_option(tokens)) is not None:
            spec = spec._replace(charset=charset or spec.charset)
        elif word := tokens.accept(*_CHARSET_WORDS):
            spec = spec._replace(charset=_CHARSET_WORDS[word])
        elif tokens.accept("UNSIGNED", "ZEROFILL"):
            spec = spec._replace(unsigned=spec.type in INTEGER_WIDTHS)
        elif tokens.accept("NOT NULL", "AUTO_INCREMENT"):
            spec = spec._replace(nullable=False)
        elif word := tokens.accept("UNIQUE KEY", "UNIQUE", "SERIAL DEFAULT VALUE"):
            spec = spec._replace(nullable=spec.nullable and word.startswith("UNIQUE"))
            elements.keys.append(Key("", (name,)))
        elif tokens.accept("PRIMARY KEY", "KEY"):
            elements.keys.append(Key(PRIMARY, (name,)))
        elif word := tokens.accept("FIRST", "AFTER"):
            after = tokens.name() if word == "AFTER" else ""
        elif tokens.accept("AS"):
            spec = spec._replace(generated=True)
        elif tokens.accept("CHECK"):
            # MariaDB's JSON is LONGTEXT under this check, which any other check replaces.
            is_json = tokens.parenthesized().at("JSON_VALID")
            if dialect.mariadb and spec.type in ("json", "longtext"):
                charset = spec.charset or ("utf8mb4" if spec.type == "json" else "")
                spec = spec._replace(type="json" if is_json else "longtext", charset=charset)
        elif tokens.accept("ON DELETE", "ON UPDATE"):
            if tokens.at("CASCADE", "SET") and dialect.inline_references:
                elements.cascades.append("")
        elif tokens.at("WITH SYSTEM VERSIONING"):
            raise Unsure("its columns are not all declared")
        elif tokens.accept("REFERENCES"):
            tokens.dotted()
        else:
            tokens.skip()
    if spec.type == "json" and dialect.mariadb:
        return Declared(spec._replace(charset=spec.charset or "utf8mb4"), after)
    return Declared(spec if spec.type in WITH_CHARSET else spec._replace(charset=""), after)


def _data_type(tokens: Tokens, name: str, dialect: Dialect) -> Spec:
    national = tokens.accept("NATIONAL") or tokens.at("NCHAR", "NVARCHAR")
    type = _SYNONYMS.get(tokens.accept(*_SYNONYMS)) or tokens.name().lower()
    type = dialect.real if type == "real" else type
    if type not in _TYPES:
        raise Unsure(f"the type {type} is not known")
    arguments = list(tokens.parenthesized().items()) if tokens.at("(") else []
    if type in ("enum", "set"):
        labels = tuple(map(_label, arguments))
        return Spec(name, type, labels=labels, labels_in_doubt="\ufffd" in "".join(labels))
    texts = [argument.take().text for argument in arguments]
    if not all(text.isdecimal() and len(text) < 100 for text in texts):
        raise Unsure("a length is no number")
    given = tuple(map(int, texts))
    if type == "float" and len(given) == 1 and given[0] > _FLOAT_DIGITS:
        type = "double"
    default = _DEFAULT_SIZES.get(type, ())
    size = (given + default[len(given) :])[: len(default)]
    return Spec(name, type, size, charset="utf8mb3" if national else "")


def _label(tokens: Tokens) -> str:
    token = tokens.take()
    if token.kind == "hex":  # What the bytes mean depends on the column's character set.
        return "\ufffd"
    if tokens or token.kind != "string":
        raise Unsure("a label is no plain string")
    return token.text
