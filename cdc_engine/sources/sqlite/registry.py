"""Who reads which tables, and keeping the triggers in step with that and with the schema.

All names share one change table. A shape is one set of triggers. Its generation stays the same for
as long as the table was never without triggers. Callers hold the transaction.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterable
from typing import Final, NamedTuple

import orjson

from cdc_engine.errors import ConfigurationError
from cdc_engine.sources.sqlite import catalog
from cdc_engine.sources.sqlite.catalog import Definition
from cdc_engine.sources.sqlite.connection import quote
from cdc_engine.sources.sqlite.triggers import CHANGES, EVENTS, RIVALS, Triggers, name_of
from cdc_engine.sources.unlogged import new_token

READERS: Final = "cdc_engine_readers"
SHAPES: Final = "cdc_engine_shapes"
FORMAT: Final = 1
# Further values of `op`: all before this row is pruned, and the table must be read again.
PRUNED: Final = "-"
RELOAD: Final = "s"

_TABLES: Final = {
    READERS: "name TEXT PRIMARY KEY, token TEXT, tables TEXT, handled INTEGER, expires REAL,"
    " format INTEGER",
    SHAPES: "id INTEGER PRIMARY KEY, name TEXT, generation TEXT, definition TEXT",
    CHANGES: "id INTEGER PRIMARY KEY, shape INTEGER, op TEXT, at REAL",
    RIVALS: "shape INTEGER, address",
}


class Shape(NamedTuple):
    id: int
    name: str
    generation: str
    definition: Definition


class Registry:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._execute = connection.execute

    def exists(self) -> bool:
        names = ", ".join(f"'{name}'" for name in _TABLES)
        found = self._execute(f"SELECT name FROM sqlite_master WHERE name IN ({names})").fetchall()
        return len(found) == len(_TABLES)

    def reader(self, name: str) -> tuple[str, list[str], int] | None:
        """Its token, its tables and the last change that it has handled."""
        if not self.exists():
            return None
        if self._execute(f"SELECT 1 FROM {READERS} WHERE format > {FORMAT}").fetchall():
            raise ConfigurationError("A newer cdc_engine made this change table. Upgrade this one.")
        query = f"SELECT token, tables, handled FROM {READERS} WHERE name = ?"
        rows = self._execute(query, [name]).fetchall()
        return (rows[0][0], orjson.loads(rows[0][1]), rows[0][2]) if rows else None

    def last_change(self) -> int:
        return int(self._execute(f"SELECT coalesce(max(id), 0) FROM {CHANGES}").fetchall()[0][0])

    def shape(self, id: int) -> Shape:
        return self._shapes("id = ?", id)[0]

    def current(self, table: str) -> Shape | None:
        """None unless all of its triggers are on the table."""
        names = [name for (name,) in self._triggers_on(table)]
        if not all(name_of(table, event) in names for event in EVENTS):
            return None
        return next(iter(self._shapes("name = ?", table)), None)

    def is_outdated(self, shape: Shape) -> bool:
        changed = catalog.definition(self._connection, shape.name) != shape.definition
        return changed or not self._fires_first(shape.name)

    def register(self, name: str, expires: float | None) -> tuple[str, int]:
        for table, columns in _TABLES.items():
            self._execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        self._execute(f"DELETE FROM {READERS} WHERE expires < ?", [time.time()])
        token, last = new_token(), self.last_change()
        row = [name, token, last, expires, FORMAT]
        self._execute(f"REPLACE INTO {READERS} VALUES (?, ?, '[]', ?, ?, ?)", row)
        return token, last

    def follow(self, name: str, tables: Iterable[str]) -> None:
        listed = orjson.dumps(sorted(tables)).decode()
        self._execute(f"UPDATE {READERS} SET tables = ? WHERE name = ?", [listed, name])
        self._remove_unwanted()
        for table in tables:
            shape = self.current(table)
            if shape is None:
                self.install(table, new_token())
            elif self.is_outdated(shape):
                # Since the migration, changes may have lacked a column or a replaced row, or come
                # out of order.
                now = catalog.definition(self._connection, table)
                inexact = not self._fires_first(table) or now.adds_to(shape.definition)
                id = self.install(table, shape.generation)
                if inexact:
                    query = f"INSERT INTO {CHANGES} (shape, op, at) VALUES (?, ?, julianday('now'))"
                    self._execute(query, [id, RELOAD])

    def install(self, table: str, generation: str) -> int:
        definition = catalog.definition(self._connection, table)
        stored = orjson.dumps(list(definition)).decode()
        query = f"INSERT INTO {SHAPES} VALUES (NULL, ?, ?, ?)"
        id = self._execute(query, [table, generation, stored]).lastrowid or 0
        width = len(self._execute(f"PRAGMA table_info({CHANGES})").fetchall()) - 4
        for slot in range(width, len(definition.columns)):
            for wide in (CHANGES, RIVALS):
                self._execute(f"ALTER TABLE {wide} ADD COLUMN v{slot}")
        self._drop_triggers(table)
        for statement in Triggers(table, definition, id).statements():
            self._execute(statement)
        return id

    def prune(self, name: str, handled: int, expires: float | None) -> None:
        query = f"UPDATE {READERS} SET handled = ?, expires = ? WHERE name = ?"
        self._execute(query, [handled, expires, name])
        if self._execute(f"DELETE FROM {READERS} WHERE expires < ?", [time.time()]).rowcount:
            self._remove_unwanted()
        self._delete_handled()

    def remove(self, name: str) -> None:
        if not self.exists():
            return
        self.reader(name)  # Refuses a newer format.
        self._execute(f"DELETE FROM {READERS} WHERE name = ? OR expires < ?", [name, time.time()])
        self._remove_unwanted()
        self._delete_handled()
        if not self._execute(f"SELECT 1 FROM {READERS}").fetchall():
            for table in _TABLES:
                self._execute(f"DROP TABLE {table}")

    def _delete_handled(self) -> None:
        (low,) = self._execute(f"SELECT min(handled) FROM {READERS}").fetchall()[0]
        if low and self._execute(f"DELETE FROM {CHANGES} WHERE id <= ?", [low]).rowcount:
            # An empty table would start its ids again.
            self._execute(f"INSERT INTO {CHANGES} (id, op) VALUES (?, ?)", [low, PRUNED])

    def _remove_unwanted(self) -> None:
        lists = self._execute(f"SELECT tables FROM {READERS}").fetchall()
        wanted = {table for (listed,) in lists for table in orjson.loads(listed)}
        for (table,) in self._execute(f"SELECT DISTINCT name FROM {SHAPES}").fetchall():
            if table not in wanted:
                self._drop_triggers(table)

    def _drop_triggers(self, table: str) -> None:
        for event in EVENTS:
            self._execute(f"DROP TRIGGER IF EXISTS {quote(name_of(table, event))}")

    def _fires_first(self, table: str) -> bool:
        """The newest trigger fires first. Another's writes must not be recorded before ours."""
        return bool(self._triggers_on(table)[-1][0].startswith("cdc_engine_"))

    def _triggers_on(self, table: str) -> list[tuple[str]]:
        query = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ?"
        return self._execute(f"{query} COLLATE NOCASE ORDER BY rowid", [table]).fetchall()

    def _shapes(self, condition: str, value: object) -> list[Shape]:
        query = f"SELECT * FROM {SHAPES} WHERE {condition} ORDER BY id DESC LIMIT 1"
        rows = self._execute(query, [value]).fetchall()
        return [
            Shape(id, name, generation, Definition(*orjson.loads(stored)))
            for id, name, generation, stored in rows
        ]
