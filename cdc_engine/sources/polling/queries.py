"""The queries on one table or view. A cursor is a row's values in the columns that order them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from cdc_engine.commits import Commit, Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.base import BATCH_BYTES
from cdc_engine.sources.polling.database import Relation
from cdc_engine.sources.unlogged import sorts_after

_FIRST_PAGE_ROWS: Final = 16
_NO_OLD_ROWS: Final = "Polling cannot see old rows. Use the log or triggers."


@dataclass(frozen=True)
class Rules:
    timestamp: str | None
    increasing: str | None
    key: tuple[str, ...]
    deleted: str | None
    window: float
    interval: float


@dataclass
class Page:
    events: list[ChangeEvent]
    cursors: list[Json]
    is_last: bool


class Queries:
    def __init__(self, relation: Relation, rules: Rules) -> None:
        self._relation = relation
        self._rules = rules
        self._limit = _FIRST_PAGE_ROWS
        table = relation.table
        increasing = (rules.increasing,) if rules.increasing else ()
        key = rules.key or table.key or increasing
        self.table = replace(table, key=key, old_rows_fix=_NO_OLD_ROWS, formats={})
        self.order = list(dict.fromkeys(filter(None, [rules.timestamp, *increasing, *key])))
        names = [column.name for column in table.columns]
        for name in filter(None, [*self.order, rules.deleted]):
            if name not in names:
                raise ConfigurationError(
                    f"{table.name} has no column {name!r} to poll by. It has {', '.join(names)}. "
                    "If it is not to be polled, name the others in tables=."
                )
        if not key:
            raise ConfigurationError(f'{table.name} has no primary key. Pass one, as in key="id".')

    def refuse_nulls(self) -> None:
        """No comparison finds such a row, so its changes would be missed."""
        relation, name = self._relation, self.order[0]
        is_time = name == self._rules.timestamp
        test = relation.has_no_time(name) if is_time else f"{relation.column(name)} IS NULL"
        if list(relation.rows(f"WHERE {test} LIMIT 1", Commit(0))):
            raise ConfigurationError(
                f"{self.table.name}.{name} has a row with no {'timestamp' if is_time else 'value'}."
                " Fill it in, and make the column NOT NULL. For a number, use increasing=."
            )

    def newest(self) -> Json:
        """None if there is no row. One from the future would hide every change before its time."""
        relation, timestamp = self._relation, self._rules.timestamp
        order = ", ".join(f"{relation.column(name)} DESC" for name in self.order)
        where = relation.is_past(timestamp) if timestamp else "1 = 1"
        rows = list(relation.rows(f"WHERE {where} ORDER BY {order} LIMIT 1", Commit(0)))
        return [relation.to_json(rows[0], name) for name in self.order] if rows else None

    def up_to(self, cursor: Json) -> str:
        if cursor is None:
            return "1 = 0"
        first = self.order[0]
        in_range = f"{self._relation.column(first)} <= {self._relation.literal(first, cursor[0])}"
        return f"{in_range} AND NOT {self._after(self.order, cursor)}"

    def equalities(self, where: Mapping[str, Any]) -> Iterator[str]:
        for name, wanted in where.items():
            column, literal = self._relation.column(name), self._relation.literal
            tests = [
                f"{column} IS NULL" if value is None else f"{column} = {literal(name, value)}"
                for value in (wanted if isinstance(wanted, list) else [wanted])
            ]
            yield f"({' OR '.join(tests) or '1 = 0'})"

    def page(self, by: Sequence[str], after: Json, where: Sequence[str], commit: Commit) -> Page:
        relation, limit = self._relation, self._limit
        resumes = after is not None and len(after) == len(by)
        condition = " AND ".join([*where, self._after(by, after) if resumes else "1 = 1"])
        order = ", ".join(map(relation.column, by))
        page, size, count = Page([], [], False), 0, 0
        for event in relation.rows(f"WHERE {condition} ORDER BY {order} LIMIT {limit}", commit):
            count += 1
            if size < 2 * BATCH_BYTES:  # The rest is asked for again.
                event.shape = self.table
                page.events.append(event)
                page.cursors.append([relation.to_json(event, name) for name in by])
                size += event.size
        page.is_last = count < limit and count == len(page.events)
        if not page.is_last:
            self._limit = max(1, min(8 * limit, len(page.events) * BATCH_BYTES // size))
        return page

    def _after(self, by: Sequence[str], cursor: Json) -> str:
        values = [self._relation.literal(*pair) for pair in zip(by, cursor, strict=True)]
        return sorts_after([*map(self._relation.column, by)], values)
