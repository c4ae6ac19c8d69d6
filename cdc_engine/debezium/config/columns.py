"""Debezium's column lists and masks, which name columns by regular expressions."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from cdc_engine.debezium.config.files import shown
from cdc_engine.debezium.config.keys import Keys, any_matches
from cdc_engine.debezium.config.lists import NameList
from cdc_engine.errors import ConfigurationError, raise_problems
from cdc_engine.events import ChangeEvent
from cdc_engine.tables import Column, Table
from cdc_engine.transforms import drop
from cdc_engine.transforms.base import Step, TableTransform, edit_rows, reshaped
from cdc_engine.transforms.columns import projection
from cdc_engine.values import UNAVAILABLE

Hide = Callable[[str, Column], Any]


def column_transforms(keys: Keys) -> Iterator[TableTransform]:
    if listed := NameList(keys, "column"):
        yield _Listed(listed)
    for key, hide in _masks(keys):
        yield _Masked(key, keys.patterns(key), hide)


def field_transforms(keys: Keys) -> Iterator[TableTransform]:
    """MongoDB's `database.collection.field.nested`, where the first two may be `*`."""
    for item in keys.items("field.exclude.list") + keys.items("field.blacklist"):
        parts = item.split(".", 2)
        if len(parts) < 3:
            raise ConfigurationError(f"field.exclude.list: {item} is no database.collection.field.")
        yield drop(parts[2], table=".".join(parts[:2]))


def _masks(keys: Keys) -> Iterator[tuple[str, Hide]]:
    for match in keys.matching(r"column\.truncate\.to\.(\d{1,9})\.chars"):
        yield match[0], lambda value, column, n=int(match[1]): value[:n]  # type: ignore[misc]
    for match in keys.matching(r"column\.mask\.with\.(\d{1,4})\.chars"):
        yield match[0], lambda value, column, n=int(match[1]): "*" * n  # type: ignore[misc]
    for match in keys.matching(r"column\.mask\.hash\.(v2\.)?([^.]+)\.with\.salt\.(.+)"):
        yield match[0], _salted_hash(match[2], match[3], serialized=not match[1])


def _salted_hash(algorithm: str, salt: str, serialized: bool) -> Hide:
    name = re.sub(r"^sha-", "sha", algorithm.lower()).replace("-", "_").replace("/", "_")
    if name not in hashlib.algorithms_available:
        raise ConfigurationError(f"column.mask.hash: {algorithm} is not supported. Use SHA-256.")

    def hide(value: str, column: Column) -> str:
        data = _java_serialized(value) if serialized else value.encode()
        digest = hashlib.new(name, salt.encode() + data).hexdigest()
        length = re.search(r"\((\d+)\)", column.type)
        return digest[: int(length[1])] if length else digest

    return hide


def _java_serialized(text: str) -> bytes:
    """The first version of the hash is over Java's serialization, in its variant of UTF-8."""
    units = text.encode("utf-16-be", "surrogatepass")
    characters = "".join(chr(units[at] << 8 | units[at + 1]) for at in range(0, len(units), 2))
    data = characters.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")
    tag, width = (b"\x74", 2) if len(data) < 1 << 16 else (b"\x7c", 8)
    return b"\xac\xed\x00\x05" + tag + len(data).to_bytes(width) + data


def _unmatched(key: str, patterns: list[re.Pattern[str]], tables: list[Table]) -> list[str]:
    names = [f"{table.name}.{column.name}" for table in tables for column in table.columns]
    return [
        f"{shown(key)}: {pattern.pattern} matches no column of a captured table. Write it as "
        "schema.table.column, or remove it."
        for pattern in patterns
        if not any(map(pattern.fullmatch, names))
    ]


def _refuse_key(key: str, table: Table, columns: set[str]) -> None:
    if hidden := sorted(columns.intersection(table.key)):
        raise ConfigurationError(
            f"{key} hides {table.name}.{hidden[0]}, a key column. Debezium still shows it in the "
            "key; here it would be gone from the key too. Leave that column out of the setting."
        )


class _Listed(TableTransform):
    def __init__(self, listed: NameList) -> None:
        super().__init__(None)
        self._listed = listed

    def verify(self, tables: list[Table]) -> None:
        raise_problems(_unmatched("column.exclude.list", self._listed.excluded, tables))

    def plan(self, table: Table) -> Step:
        gone = {c.name for c in table.columns if not self._listed.admits(f"{table.name}.{c.name}")}
        _refuse_key(str(self._listed).partition("=")[0], table, gone)
        return projection(table, lambda name: None if name in gone else name)


class _Masked(TableTransform):
    def __init__(self, key: str, patterns: list[re.Pattern[str]], hide: Hide) -> None:
        super().__init__(None)
        self._key = key
        self._expressions = patterns
        self._hide = hide

    def verify(self, tables: list[Table]) -> None:
        raise_problems(_unmatched(self._key, self._expressions, tables))

    def plan(self, table: Table) -> Step | None:
        hidden = {
            column.name: column
            for column in table.columns
            if any_matches(self._expressions, f"{table.name}.{column.name}")
        }
        if not hidden:
            return None
        _refuse_key(shown(self._key), table, set(hidden))
        for column in hidden.values():
            if not re.search(r"(char|text|varying)[a-z]*(\(\d+\))?( |$)", column.type):
                raise ConfigurationError(
                    f"{shown(self._key)} names {table.name}.{column.name}, which holds no text, "
                    "so Debezium may not have hidden it. Use cdc_engine.transforms.mask for it."
                )
        # Debezium writes a constant mask for a null too, so that a null does not show.
        skipped = [UNAVAILABLE] if ".mask.with." in self._key else [UNAVAILABLE, None]

        def edit(row: dict[str, Any]) -> dict[str, Any]:
            present = [name for name in hidden if name in row and row[name] not in skipped]
            return row | {name: self._hide(row[name], hidden[name]) for name in present}

        def apply(event: ChangeEvent) -> ChangeEvent:
            return edit_rows(event, edit, lambda name: None if name in hidden else name)

        columns = tuple(replace(c, reload=None) if c.name in hidden else c for c in table.columns)
        return Step(reshaped(table, columns=columns), apply)
