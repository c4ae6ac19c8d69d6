"""Choosing and renaming whole columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from cdc_engine.errors import ConfigurationError, raise_problems
from cdc_engine.runtime.plan import unknown_columns
from cdc_engine.tables import Table
from cdc_engine.transforms.base import (
    Step,
    Tables,
    TableTransform,
    column_names,
    edit_rows,
    reshaped,
    wanted_columns,
)


class keep(TableTransform):
    """Remove every column but these, also any that is added later."""

    def __init__(self, *columns: str | Iterable[str], table: Tables = None) -> None:
        super().__init__(table)
        self._columns = frozenset(wanted_columns(columns))

    def verify(self, tables: list[Table]) -> None:
        problems = [
            problem for table in tables for problem in unknown_columns(self._columns, table)
        ]
        if problems and len(tables) > 1:
            problems.append("To apply keep() to one table, pass table=.")
        raise_problems(problems)

    def plan(self, table: Table) -> Step:
        if lost := [name for name in table.key if name.partition(".")[0] not in self._columns]:
            raise ConfigurationError(
                f"keep() leaves out {lost[0]!r}, the key of {table.name}. Add it; or, for events "
                f"with no key, put drop({lost[0]!r}) first."
            )
        if paths := sorted(n for n in self._columns - {*column_names(table)} if "." in n):
            raise ConfigurationError(f"keep() takes whole columns, not the path {paths[0]!r}.")
        return projection(table, lambda name: name if name in self._columns else None)


class rename(TableTransform):
    """Give columns new names, as in `rename({"customer": "buyer"})`."""

    def __init__(self, columns: Mapping[str, str], *, table: Tables = None) -> None:
        super().__init__(table)
        if not isinstance(columns, Mapping):
            raise ConfigurationError('rename() maps old names to new ones, as in {"old": "new"}.')
        self._names = dict(
            zip(wanted_columns(columns), wanted_columns(columns.values()), strict=True)
        )

    def verify(self, tables: list[Table]) -> None:
        for name in self._names:
            problems = [list(unknown_columns([name], table)) for table in tables]
            if all(problems):
                raise_problems([problem for (problem,) in problems[:3]])

    def plan(self, table: Table) -> Step:
        return projection(table, lambda name: self._names.get(name, name))


def projection(table: Table, new_name: Callable[[str], str | None]) -> Step:
    @lru_cache(maxsize=64)
    def renamings(names: tuple[str, ...]) -> list[tuple[str, str]]:
        old_names: dict[str, str] = {}
        for name in names:
            if (new := new_name(name)) and old_names.setdefault(new, name) != name:
                raise ConfigurationError(f"{table.name} would have two columns named {new!r}.")
        return list(old_names.items())

    def edit(row: dict[str, Any]) -> dict[str, Any]:
        return {new: row[old] for new, old in renamings(tuple(row))}

    edit(dict.fromkeys(column_names(table)))
    columns = tuple(replace(c, name=new) for c in table.columns if (new := new_name(c.name)))
    key = tuple(new_name(name) or name for name in table.key)
    return Step(
        reshaped(table, columns=columns, key=key), lambda event: edit_rows(event, edit, new_name)
    )
