"""Keeps SQLite's triggers through migrations, inside the migration's own transaction.

Django alters a table by filling `new__NAME`, dropping the old one with its triggers, and renaming.
"""

from __future__ import annotations

import re
from typing import Any, Final

from django.db.backends.sqlite3.schema import DatabaseSchemaEditor

from cdc_engine.sources.sqlite.registry import Registry, Shape

_STATEMENT: Final = re.compile(r'(DROP|ALTER) TABLE "([^"]+)"(?: RENAME TO "([^"]+)")?')
_INDEX: Final = re.compile(r'(CREATE UNIQUE|DROP) INDEX (?:IF EXISTS )?"([^"]+)"(?: ON "([^"]+)")?')


def follow_migrations(connection: Any, **signal: Any) -> None:
    if connection.vendor == "sqlite" and not issubclass(connection.SchemaEditorClass, _Following):
        bases = _Following, connection.SchemaEditorClass
        is_stock = connection.SchemaEditorClass is DatabaseSchemaEditor
        connection.SchemaEditorClass = _Following if is_stock else type("SchemaEditor", bases, {})


class _Following(DatabaseSchemaEditor):
    _dropped: Shape | None = None

    def execute(self, sql: Any, params: Any = ()) -> None:
        match = _STATEMENT.match(str(sql)) or _INDEX.match(str(sql))
        registry = Registry(self.connection.connection)
        if self.collect_sql or not match or not registry.exists():
            return super().execute(sql, params)
        verb, table, new_name = match.groups()
        if match.re is _INDEX:
            verb, table, new_name = "ALTER", match[3] or self._table_of(match[2]), None
        shape = registry.current(table)
        if shape and registry.is_outdated(shape):
            shape = None  # Something else changed it first. That is for the engine to find.
        super().execute(sql, params)
        dropped, self._dropped = self._dropped, shape if verb == "DROP" else None
        if dropped and (table, new_name) == (f"new__{dropped.name}", dropped.name):
            registry.install(dropped.name, dropped.generation)
        elif shape and verb == "ALTER" and not new_name:
            registry.install(table, shape.generation)

    def _table_of(self, index: str) -> str:
        query = "SELECT coalesce(max(tbl_name), '') FROM sqlite_master WHERE name = ?"
        return str(self.connection.connection.execute(query, [index]).fetchall()[0][0])
