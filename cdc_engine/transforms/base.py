"""What the ready-made transforms share: which tables they touch, and one plan for each shape.

They return a copy and never edit a row in place, since `before` and `after` can share values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.handlers import names
from cdc_engine.selection import Listing, Selection
from cdc_engine.tables import Table, TableName

Tables = str | Iterable[str] | None


class Step(NamedTuple):
    shape: Table
    apply: Callable[[ChangeEvent], ChangeEvent | None]
    """Gets a copy of the event that already has the new shape."""


class TableTransform:
    def __init__(self, table: Tables) -> None:
        self._patterns = () if table is None else names(table, "Tables")
        if table is not None and not self._patterns:
            raise ConfigurationError("table= is empty. Name a table, or leave it out for all.")
        self._selection = Selection(frozenset(), (), None)
        self._steps: WeakKeyDictionary[Table, Step | None] = WeakKeyDictionary()

    def __call__(self, event: ChangeEvent) -> ChangeEvent | None:
        try:
            step = self._steps[event.shape]
        except KeyError:
            step = self._steps[event.shape] = self._step_for(event.shape)
        if step is None:
            return event
        twin = event.replace()
        twin.shape, twin.transformed = step.shape, True
        return step.apply(twin)

    def check(self, tables: list[Table], listing: Listing) -> list[Table]:
        """For the engine, at start: raises for a wrong name, and returns the tables' new shapes."""
        self._selection = Selection.resolve(self._patterns, listing)
        self.verify([table for table in tables if self.covers(table.name)])
        return [step.shape if (step := self._step_for(table)) else table for table in tables]

    def covers(self, table: TableName) -> bool:
        return (
            not self._patterns
            or self._selection.matches(table)
            or any(
                fnmatchcase(name, p) for p in self._patterns for name in (table.name, str(table))
            )
        )

    def verify(self, tables: list[Table]) -> None:
        """Check the names against the covered tables as they are now."""

    def plan(self, table: Table) -> Step | None:
        raise NotImplementedError

    def _step_for(self, table: Table) -> Step | None:
        return self.plan(table) if self.covers(table.name) else None


def reshaped(table: Table, **changes: Any) -> Table:
    return replace(table, formats={}, **changes)


def column_names(table: Table) -> list[str]:
    return [column.name for column in table.columns]


def wanted_columns(given: Iterable[Any]) -> tuple[str, ...]:
    columns = names(given, "Columns")
    if not columns or not all(columns):
        raise ConfigurationError('Name at least one column, as in mask("phone").')
    return columns


def edit_rows(
    event: ChangeEvent,
    edit: Callable[[dict[str, Any]], dict[str, Any]],
    new_name: Callable[[str], str | None],
) -> ChangeEvent:
    """`new_name` is None for a column whose original value must be gone from the event."""
    if event.before is not None:
        event.before, event.exact_before = edit(event.before), _texts(event.exact_before, new_name)
    if event.after is not None:
        event.after, event.exact_after = edit(event.after), _texts(event.exact_after, new_name)
    if event.refetched:
        renamed = (new_name(name) or name for name in event.refetched)
        event.refetched = tuple(name for name in renamed if name in (event.after or ()))
    if event.detail is not None:
        event.detail = _without_values(event.detail)
    return event


def _texts(
    old: dict[str, bytes] | None, new_name: Callable[[str], str | None]
) -> dict[str, bytes] | None:
    return old and {new: text for name, text in old.items() if (new := new_name(name))}


def _without_values(detail: Any) -> Any:
    """MongoDB's detail holds the change as the server sent it. Only its field names may stay."""
    bare = type(detail)(dict.fromkeys(detail.key), b"\x05\0\0\0\0")
    bare.session, bare.key_as_before = detail.session, detail.key_as_before
    if sent := detail.description:
        bare.description = {**sent, "updatedFields": dict.fromkeys(sent["updatedFields"])}
    return bare
