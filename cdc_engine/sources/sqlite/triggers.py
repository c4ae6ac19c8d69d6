"""The triggers of one table.

They copy each value into an untyped column of the change table, so it stays exactly what it was.
A row's `op` is c or d, or b and then u for the two sides of an update.

A trigger that names a column would make DROP COLUMN fail. So each name is read in a subquery, and
an outer table of the same alias supplies `GONE` once the column no longer exists.

REPLACE deletes rows without firing a trigger. So the rows that a write could collide with are set
aside before it, and those that are gone after it become deletes.
"""

from __future__ import annotations

from typing import Final

from cdc_engine.sources.sqlite.catalog import Definition
from cdc_engine.sources.sqlite.connection import quote

CHANGES: Final = "cdc_engine_changes"
RIVALS: Final = "cdc_engine_rivals"
GONE: Final = b"\0cdc_engine: no such column"
EVENTS: Final = ("BEFORE INSERT", "AFTER INSERT", "BEFORE UPDATE", "AFTER UPDATE", "AFTER DELETE")


def name_of(table: str, event: str) -> str:
    return f"cdc_engine_{event.lower().replace(' ', '_')}_{table}"


class Triggers:
    def __init__(self, table: str, definition: Definition, shape: int) -> None:
        self._name = table
        self._table = quote(table)
        self._definition = definition
        self._shape = shape
        self._columns = [quote(name) for name in definition.names]
        self._slots = ", ".join(f"v{index}" for index in range(len(self._columns)))
        self._identity = ["_rowid_"] if definition.has_rowid else [*map(quote, definition.key)]

    def statements(self) -> list[str]:
        forget = f"DELETE FROM {RIVALS} WHERE shape = {self._shape}"
        update = [self._record("b", "old"), self._record("u", "new")]
        bodies = [
            [forget, self._set_aside("1")],
            [self._record_replaced(), self._record("c", "new")],
            [forget, self._set_aside(f"NOT {self._is('hit', self._of('old'))}")],
            [self._record_replaced(), *update],
            # With recursive_triggers on, this one does fire for a replaced row.
            [f"{forget} AND {self._is('old', self._rival())}", self._record("d", "old")],
        ]
        return [
            f"CREATE TRIGGER {quote(name_of(self._name, event))} {event} ON {self._table}"
            f" BEGIN {'; '.join(body)}; END"
            for event, body in zip(EVENTS, bodies, strict=True)
        ]

    def _record(self, op: str, row: str) -> str:
        values = ", ".join(f"(SELECT {row}.{column})" for column in self._columns)
        return (
            f"INSERT INTO {CHANGES} (shape, op, at, {self._slots})"
            f" SELECT {self._shape}, '{op}', julianday('now'), {values}"
            f" FROM {self._stand_in(row)}"
        )

    def _set_aside(self, condition: str) -> str:
        collisions = [
            " AND ".join(
                f"r.{quote(name)} = new.{quote(name)} COLLATE {quote(collation)}"
                for name, collation in index
            )
            for index in self._definition.unique
        ]
        collisions += [self._computed_collision(*index) for index in self._definition.computed]
        collisions += ["r._rowid_ = new._rowid_"] if self._definition.has_rowid else []
        source = f"FROM {self._table} AS r WHERE"
        found = " UNION ALL ".join(
            f"SELECT {', '.join(self._of('r'))} {source} {each}" for each in collisions
        )
        same = self._is("r", self._of("hit"))
        values = ", ".join(f"(SELECT r.{column} {source} {same})" for column in self._columns)
        return (
            f"INSERT INTO {RIVALS} (shape, address, {self._slots})"
            f" SELECT {self._shape}, {self._of('hit')[0]}, {values}"
            # NATURAL, so that an index's bare name of a dropped column is not ambiguous.
            f" FROM {self._stand_in('r')} NATURAL LEFT JOIN {self._stand_in('new', 'NULL')},"
            f" {self._table} AS hit"
            f" WHERE ({', '.join(self._of('hit'))}) IN ({found}) AND {condition}"
        )

    def _computed_collision(self, terms: list[list[str]], condition: str) -> str:
        """In the index's own words, so that the search can use it."""
        new = ", ".join(f"new.{column} AS {column}" for column in self._columns)
        equal = [
            f"({term}) COLLATE {quote(collation)}"
            f" = (SELECT {term} FROM (SELECT {new}) WHERE {condition})"
            for term, collation in terms
        ]
        return " AND ".join([f"({condition})", *equal])

    def _record_replaced(self) -> str:
        still_there = f"SELECT 1 FROM {self._table} AS r WHERE {self._is('r', self._rival())}"
        return (
            f"INSERT INTO {CHANGES} (shape, op, at, {self._slots})"
            f" SELECT shape, 'd', julianday('now'), {self._slots} FROM {RIVALS}"
            f" WHERE shape = {self._shape}"
            f" AND ({self._is('new', self._rival())} OR NOT EXISTS ({still_there}));"
            f" DELETE FROM {RIVALS} WHERE shape = {self._shape}"
        )

    def _stand_in(self, alias: str, value: str = f"x'{GONE.hex()}'") -> str:
        return f"(SELECT {', '.join(f'{value} AS {c}' for c in self._columns)}) AS {alias}"

    def _of(self, row: str) -> list[str]:
        return [f"{row}.{column}" for column in self._identity]

    def _rival(self) -> list[str]:
        if self._definition.has_rowid:
            return [f"{RIVALS}.address"]
        return [f"{RIVALS}.v{self._columns.index(column)}" for column in self._identity]

    def _is(self, row: str, other: list[str]) -> str:
        return f"({', '.join(self._of(row))}) = ({', '.join(other)})"
