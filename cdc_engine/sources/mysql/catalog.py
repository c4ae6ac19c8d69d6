"""The tables as they are now."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Final

from cdc_engine.errors import ConfigurationError, SourceUnavailable
from cdc_engine.selection import Listing
from cdc_engine.sources.mysql import charsets, failures
from cdc_engine.sources.mysql.charsets import Charsets
from cdc_engine.sources.mysql.connection import Connection, quoted, text_literal
from cdc_engine.sources.mysql.definitions import Definition, Schema, Spec
from cdc_engine.sources.mysql.failures import LockTimeout, Refused
from cdc_engine.sources.mysql.rows import text_fields
from cdc_engine.sources.mysql.server import Server
from cdc_engine.sources.mysql.sql.statements import definition_from
from cdc_engine.tables import OWN_NAMESPACE, TableName

NOT_CAPTURED: Final = ("mysql", "sys", "information_schema", "performance_schema", OWN_NAMESPACE)
# Tables beside the captured ones are followed too, since a migration may swap one of them in.
_NEIGHBOURS: Final = 200
_NEXT_ID: Final = re.compile(r" AUTO_INCREMENT=\d+(?= DEFAULT CHARSET)")

_parsed = lru_cache(maxsize=1024)(definition_from)


def _about(table: TableName, schema: str = "TABLE_SCHEMA", name: str = "TABLE_NAME") -> str:
    return f"{schema} = {text_literal(table.namespace)} AND {name} = {text_literal(table.name)}"


class Catalog:
    def __init__(self, server: Server) -> None:
        self.texts = Charsets(self._query_patiently)
        self.no_tables: frozenset[TableName] = frozenset()
        """Views and sequences, as of the last listing."""
        self._server = server
        self._query = server.control.query
        self._folds_case = server.settings["lower_case_table_names"] != "0"
        self._spellings: dict[TableName, TableName] = {}

    def listing(self) -> Listing:
        excluded = ", ".join(f"'{name}'" for name in NOT_CAPTURED)
        rows = self._query(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES"
            f" WHERE TABLE_SCHEMA NOT IN ({excluded})"
        )
        is_table = {TableName(*row[:2]): row[2] not in ("VIEW", "SEQUENCE") for row in rows}
        self.no_tables = frozenset(name for name, real in is_table.items() if not real)
        if self._folds_case:
            self._spellings = {_lower(name): name for name in is_table}
        home = self._server.address.database and self._server.control.value("SELECT DATABASE()")
        return Listing([n for n, real in is_table.items() if real], [*self.no_tables], home, home)

    def spell(self, name: TableName) -> TableName:
        """A name from the log as the listing spells it."""
        return self._spellings.get(_lower(name), _lower(name)) if self._folds_case else name

    def text_of(self, table: TableName, connection: Connection | None = None) -> str:
        rows = (connection or self._server.control).query(f"SHOW CREATE TABLE {quoted(table)}")
        return _NEXT_ID.sub("", rows[0][1])

    def find(self, table: TableName, connection: Connection | None = None) -> Definition | None:
        """None if there is no such table."""
        try:
            definition = _parsed(self.text_of(table, connection), self._server.dialect)
            if not self._server.mariadb:
                return definition
            columns = (self._true_labels(table, spec) for spec in definition.columns)
            return definition._replace(columns=tuple(columns))
        except Refused as error:
            if error.code in failures.NO_SUCH_TABLE:
                return None
            raise self.explained(error, table) from None

    def definition(self, table: TableName, connection: Connection | None = None) -> Definition:
        definition = self.find(table, connection)
        if definition is None:
            raise SourceUnavailable(f"{table} was dropped or renamed just now.")
        if not definition.sure:
            raise ConfigurationError(
                f"{table} is no plain table, or has a column of a type that is not known. "
                "Leave it out of tables=."
            )
        return definition

    def view_definition(self, view: TableName) -> Definition:
        """That of a table with the view's columns."""
        rows = self._query(
            "SELECT COLUMN_NAME, COLUMN_TYPE, COALESCE(CHARACTER_SET_NAME, '')"
            f" FROM information_schema.COLUMNS WHERE {_about(view)} ORDER BY ORDINAL_POSITION"
        )
        columns = ", ".join(
            f"{quoted(name)} {type}" + (charset and f" CHARACTER SET {charset}")
            for name, type, charset in rows
        )
        return _parsed(f"CREATE TABLE `view` ({columns})", self._server.dialect)

    def explained(self, error: Refused, table: TableName) -> Refused:
        if error.code not in failures.DENIED:
            return error
        return Refused(f"{table} cannot be read. Run: {self.grant('SELECT', quoted(table))}")

    def grant(self, privileges: str, on: str) -> str:
        user, _, host = self._server.control.value("SELECT CURRENT_USER()").rpartition("@")
        return f"GRANT {privileges} ON {on} TO {quoted(user)}@{quoted(host)};"

    def schema(self, captured: Collection[TableName]) -> Schema:
        listing = self.listing()
        namespaces = {name.namespace for name in captured} | {listing.home}
        tables = {name: Definition() for name in listing.tables if name.namespace in namespaces}
        for name in [name for name in tables if name not in captured][:_NEIGHBOURS]:
            with suppress(Refused, LockTimeout):
                tables[name] = self.find(name) or Definition()
        tables |= {name: self.definition(name) for name in captured}
        rows = self._query(
            "SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME FROM information_schema.SCHEMATA"
        )
        return Schema(tables, {n: charsets.named_by(c) for n, c in rows if n in namespaces})

    def creation_times(self, tables: Iterable[TableName]) -> dict[TableName, str]:
        columns = "TABLE_SCHEMA, TABLE_NAME, CREATE_TIME FROM information_schema.TABLES"
        rows = [row for t in tables for row in self._query(f"SELECT {columns} WHERE {_about(t)}")]
        return {TableName(namespace, name): time for namespace, name, time in rows}

    def collations(self, table: TableName) -> dict[str, str]:
        columns = "COLUMN_NAME, COLLATION_NAME FROM information_schema.COLUMNS"
        return {row[0]: row[1] for row in self._query(f"SELECT {columns} WHERE {_about(table)}")}

    def writes_elsewhere(self, table: TableName) -> bool:
        """Whether a write to it can change other tables, as far as this user can see."""
        about = _about(table, "EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE")
        triggers = f"SELECT 1 FROM information_schema.TRIGGERS WHERE {about} LIMIT 1"
        return table in self.no_tables or bool(self._query(triggers))

    def _true_labels(self, table: TableName, spec: Spec) -> Spec:
        """MariaDB lets a query assign numbers to a copy of the column, which shows its labels."""
        if not spec.labels_in_doubt:
            return spec
        number = "1 << n" if spec.type == "set" else "n + 1"
        rows = self._server.control.rows(
            "SET STATEMENT max_recursive_iterations = 65536 FOR WITH RECURSIVE labels (n, label) AS"
            f" (SELECT CAST(0 AS UNSIGNED), t.{quoted(spec.name)} FROM (SELECT 1) one"
            f" LEFT JOIN {quoted(table)} t ON FALSE UNION ALL"
            f" SELECT n + 1, {number} FROM labels WHERE n < {len(spec.labels)})"
            " SELECT label FROM labels WHERE n > 0 ORDER BY n"
        )
        raws = [text_fields(row)[0] or b"" for row in rows]
        labels = tuple(self.texts.text(raw, spec.charset) for raw in raws)
        return spec._replace(labels=labels, labels_in_doubt=False)

    def _query_patiently(self, sql: str) -> list[list[str]]:
        with self._server.connect() as connection:
            return connection.query(sql)


def _lower(name: TableName) -> TableName:
    return TableName(name.namespace.lower(), name.name.lower())
