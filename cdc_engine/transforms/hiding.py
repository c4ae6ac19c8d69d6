"""Dropping, masking, truncating and hashing personal data.

A name that finds no column would leak the value it was meant to hide, so it is an error: at start
for the tables as they are, and later for a shape in which the column may have another name.
"""

from __future__ import annotations

import hmac
import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, ClassVar, Final

from cdc_engine.debezium.fields import STRING
from cdc_engine.errors import ConfigurationError, raise_problems
from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.plan import unknown_columns
from cdc_engine.tables import Column, Table, TableName
from cdc_engine.transforms.base import (
    Step,
    Tables,
    TableTransform,
    column_names,
    edit_rows,
    reshaped,
    wanted_columns,
)
from cdc_engine.transforms.paths import REMOVED, Path
from cdc_engine.values import UNAVAILABLE, dump_json

Columns = str | Iterable[str]

_HOLDS_FIELDS: Final = re.compile(r"json|text|char|string|hstore|\[\]", re.IGNORECASE)


class Hiding(TableTransform):
    removes: ClassVar[bool] = False

    def __init__(self, columns: Iterable[Columns], table: Tables, optional: bool) -> None:
        super().__init__(table)
        self._paths = [Path(text, self._changed, optional) for text in wanted_columns(columns)]
        self._optional = optional
        self._verified: dict[TableName, Table] = {}

    def hide(self, value: Any) -> Any:
        raise NotImplementedError

    def column_after(self, column: Column) -> Column:
        return Column(column.name, "text", STRING, column.optional)

    def verify(self, tables: list[Table]) -> None:
        self._verified = {table.name: table for table in tables}
        every = self._patterns and not any(re.search(r"[*?[]", p) for p in self._patterns)
        for path in () if self._optional else self._paths:
            lacking = [table for table in tables if not _leads_somewhere(path, table)]
            if every or len(lacking) == len(tables):
                raise_problems([_no_column(path, table) for table in lacking[:3]])

    def plan(self, table: Table) -> Step | None:
        paths = [path for path in self._paths if self._applies(path, table)]
        return self.step(table, paths) if paths else None

    def step(self, table: Table, paths: list[Path]) -> Step:
        whole = {path.text for path in paths}
        touched = {name for path in paths for name in _columns_of(path, table)}
        columns = tuple(
            self.column_after(column) if column.name in whole else column
            for column in table.columns
            if not (self.removes and column.name in whole)
        )
        # A part of a key would make different rows look like one.
        key = () if self.removes and not whole.isdisjoint(table.key) else table.key

        def edit(row: dict[str, Any]) -> dict[str, Any]:
            for path in paths:
                row = path.edit(row)
            return row

        def apply(event: ChangeEvent) -> ChangeEvent:
            return edit_rows(event, edit, lambda name: None if name in touched else name)

        return Step(reshaped(table, columns=columns, key=key), apply)

    def _changed(self, value: Any) -> Any:
        if self.removes:
            return REMOVED
        return value if value is None or value is UNAVAILABLE else self.hide(value)

    def _applies(self, path: Path, table: Table) -> bool:
        if _leads_somewhere(path, table):
            return True
        known = self._verified.get(table.name)
        if known and known.columns:
            renamed = not {*column_names(table)} <= {*column_names(known)}
            safe = not (renamed and _leads_somewhere(path, known))
        else:  # A table created later is like the others that lack the column.
            safe = any(other.columns for other in self._verified.values())
        if safe or self._optional:
            return False
        raise ConfigurationError(
            f"{_no_column(path, table)} If it was renamed, or only some tables have it, pass "
            "table=, or all of its names with optional=True."
        )


class drop(Hiding):
    """Remove columns, or fields at dotted paths inside them."""

    removes = True

    def __init__(self, *columns: Columns, table: Tables = None, optional: bool = False) -> None:
        super().__init__(columns, table, optional)


class mask(Hiding):
    """Replace values with `text`, followed by their last `keep_last` characters."""

    def __init__(
        self,
        *columns: Columns,
        table: Tables = None,
        text: str = "****",
        keep_last: int = 0,
        optional: bool = False,
    ) -> None:
        super().__init__(columns, table, optional)
        if not isinstance(text, str):
            raise ConfigurationError('text= is a string, such as "****".')
        self._text = text
        self._keep_last = _count("keep_last", keep_last)

    def hide(self, value: Any) -> str:
        if self._keep_last and len(whole := _as_text(value)) > self._keep_last:
            return self._text + whole[-self._keep_last :]
        return self._text


class truncate(Hiding):
    """Keep the first `length` characters or bytes. Other values are cut as text."""

    def __init__(
        self, *columns: Columns, length: int, table: Tables = None, optional: bool = False
    ) -> None:
        super().__init__(columns, table, optional)
        self._length = _count("length", length)

    def hide(self, value: Any) -> str | bytes:
        return (value if isinstance(value, bytes) else _as_text(value))[: self._length]

    def column_after(self, column: Column) -> Column:
        is_binary = re.search(r"(bytea|blob|binary)(\(\d+\))?$", column.type)
        return replace(column, reload=None) if is_binary else super().column_after(column)


class keyed_hash(Hiding):
    """Replace values with their HMAC-SHA256 in hex, so that equal values still match."""

    def __init__(
        self, *columns: Columns, key: str | bytes, table: Tables = None, optional: bool = False
    ) -> None:
        super().__init__(columns, table, optional)
        if not key or not isinstance(key, str | bytes):
            raise ConfigurationError("key= is a secret string. Without one, values can be guessed.")
        self._key = key.encode() if isinstance(key, str) else key

    def hide(self, value: Any) -> str:
        data = value if isinstance(value, bytes) else _as_text(value).encode(errors="surrogatepass")
        return hmac.digest(self._key, data, "sha256").hex()


def _as_text(value: Any) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return dump_json(value).decode() if isinstance(value, dict | list) else str(value)


def _count(option: str, value: int) -> int:
    if type(value) is not int or value < 0:
        raise ConfigurationError(f"{option}= is a whole number, 0 or more.")
    return value


def _columns_of(path: Path, table: Table) -> list[str]:
    return [
        column.name
        for column in table.columns
        if path.text == column.name
        or (path.text.startswith(f"{column.name}.") and _HOLDS_FIELDS.search(column.type))
    ]


def _leads_somewhere(path: Path, table: Table) -> bool:
    if table.columns:
        return bool(_columns_of(path, table))
    return not path.text.startswith((f"{table.name.name}.", f"{table.name}.")) or path.optional


def _no_column(path: Path, table: Table) -> str:
    first = path.text.partition(".")[0]
    if first in column_names(table):
        return f"{table.name}.{first} is no JSON column, so {path.text!r} is not in it."
    if "." in path.text and first in table.name:
        return (
            f"{path.text!r} begins with the table's name. Pass the column alone, with "
            f"table={table.name.name!r}; or optional=True if a field has that name."
        )
    return next(iter(unknown_columns([first], table)))
