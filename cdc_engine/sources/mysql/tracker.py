"""Keeps the schema in step with the log, so that each row is read with the columns it had then.

A definition comes from the statements in the log, from a table map with full metadata, or from
the catalog. The catalog describes now, so it is used only if the rest of the log shows that the
table has not changed since. Nothing is guessed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Final

from cdc_engine.errors import ConfigurationError, DecodeError
from cdc_engine.notices import SchemaChange
from cdc_engine.sources.base import Capture
from cdc_engine.sources.mysql import charsets, protocol, table_map
from cdc_engine.sources.mysql.catalog import NOT_CAPTURED, Catalog
from cdc_engine.sources.mysql.checks import cascade_problem
from cdc_engine.sources.mysql.decoder import Group
from cdc_engine.sources.mysql.definitions import PRIMARY, Definition, Schema
from cdc_engine.sources.mysql.failures import START_OVER
from cdc_engine.sources.mysql.positions import Place
from cdc_engine.sources.mysql.rows import LogLayout
from cdc_engine.sources.mysql.server import Server
from cdc_engine.sources.mysql.shapes import Shapes
from cdc_engine.sources.mysql.spool import Entry
from cdc_engine.sources.mysql.sql import statements
from cdc_engine.sources.mysql.sql.statements import (
    Alter,
    Create,
    Drop,
    Effect,
    MoveRows,
    OnDatabase,
    Rename,
    Thin,
    Truncate,
    Write,
)
from cdc_engine.sources.mysql.sql.tokens import Unsure
from cdc_engine.sources.mysql.table_map import TableMap
from cdc_engine.tables import Table, TableName

_LAYOUTS_KEPT: Final = 1024


def effects_in(entry: Entry, server: Server, catalog: Catalog) -> list[Effect]:
    """Of a statement in the log."""
    statement = protocol.statement(entry.kind, entry.body)
    charset = charsets.of_collation(statement.client_collation, server.mariadb) or "utf8mb4"
    raw = statement.text
    text = raw.decode() if raw.isascii() else catalog.texts.text(raw, charset)
    dialect = server.dialect._replace(sql_mode=statement.sql_mode)
    try:
        effects = statements.effects_of(text, statement.database, dialect, catalog.spell)
    except Unsure:
        return [Write(None)]
    default = charsets.of_collation(statement.server_collation, server.mariadb)
    return [
        OnDatabase(effect.name, effect.verb, default)
        if isinstance(effect, OnDatabase)
        and (effect.charset == "default" or (effect.verb != "ALTER" and not effect.charset))
        else effect
        for effect in effects
    ]


def reshaped_in(group: Group, server: Server, catalog: Catalog) -> Iterator[TableName]:
    """The tables whose columns a group may change. One with no name stands for its database."""
    entries = (entry for entry in group.entries or () if not entry.table_map)
    for effect in (effect for entry in entries for effect in effects_in(entry, server, catalog)):
        match effect:
            case Create(table, if_absent=False) | Drop(table):
                yield table
            case Rename(table, to):
                yield from (table, to)
            case Alter(table, change):
                keys = [*change.dropped_keys, *(key.name.lower() for key in change.added.keys)]
                if change.changes_columns or PRIMARY.lower() in keys:
                    yield table
            case OnDatabase(name, "DROP"):
                yield TableName(name, "")


class Tracker:
    def __init__(
        self, server: Server, catalog: Catalog, shapes: Shapes, capture: Capture, schema: Schema
    ) -> None:
        self.schema = schema
        self.capture = capture
        self._server = server
        self._catalog = catalog
        self._shapes = shapes
        self._layouts: dict[bytes, LogLayout] = {}
        self._searched_to = Place(0, 0, "")
        self._last_reshaped: dict[TableName, Place] = {}

    def captures(self, table: TableName) -> bool:
        table = self._catalog.spell(table)
        excluded = table.namespace in NOT_CAPTURED or table in self._catalog.no_tables
        return not excluded and self.capture.selection.matches(table)

    def layout(self, entry: Entry, group: Group) -> LogLayout:
        layout = self._layouts.get(entry.table_map)
        if layout is None:
            logged = parse_table_map(entry, self._server, self._catalog)
            definition = self._definition_for(logged, Place.of(group.file, group.end))
            if definition != self.schema.tables.get(logged.name):
                self._set(logged.name, definition)
            if len(self._layouts) >= _LAYOUTS_KEPT:
                self._layouts.clear()
            layout = self._layouts[entry.table_map] = self._shapes.for_log(logged, definition)
        return layout

    def follow(self, entry: Entry, group: Group) -> Iterator[Table | SchemaChange]:
        """Applies a statement. Gives the captured tables that it truncates, and other notices."""
        for effect in effects_in(entry, self._server, self._catalog):
            match effect:
                case Write(table):
                    self._refuse_write(table, group)
                case MoveRows(table, clause) if self.captures(table):
                    yield self._move_rows(table, clause)
                case Thin(table) if self.captures(table):
                    types, detail = self._known(table).types, {"clause": "ALTER IGNORE"}
                    yield SchemaChange(*table, types, types, "rewrite", detail, reload=True)
                case OnDatabase():
                    yield from self._on_database(effect)
                case Create():
                    self._create(effect, group)
                case Alter(table, change) if table in self.schema.tables or self.captures(table):
                    charset = self.schema.databases.get(table.namespace, "")
                    dialect = self._server.dialect
                    self._change(table, change.apply(self._known(table), charset, dialect))
                case Rename(table, to) if table != to:
                    yield from self._rename(table, to)
                case Drop(table) if table in self.schema.tables or not self._lists_all(table):
                    if self.captures(table):
                        yield SchemaChange(*table, self._known(table).types, {}, "drop")
                    self._set(table, None)
                case Truncate(table) if self.captures(table):
                    yield self._shapes.table(table, self._known(table))

    def _known(self, table: TableName) -> Definition:
        return self.schema.tables.get(table, Definition())

    def _rename(self, table: TableName, to: TableName) -> Iterator[SchemaChange]:
        moved, detail = self._known(table), {"from": str(table), "to": str(to)}
        self._set(table, None)
        self._change(to, moved)
        if self.captures(table):
            yield SchemaChange(*table, moved.types, {}, "rename", detail)
        if self.captures(to):  # It brings rows along that were never delivered under this name.
            yield SchemaChange(*to, {}, moved.types, "rename", detail, reload=True)

    def _definition_for(self, logged: TableMap, place: Place) -> Definition:
        name, text = logged.name, self._catalog.texts.text
        known = self._known(name)
        if fitted := logged.fitted(known, text):
            return fitted
        if logged.is_full:
            current = self._catalog.find(name) if self._server.mariadb else None
            hints = known._replace(columns=known.columns + (current.columns if current else ()))
            return logged.described(hints, text, self._server.mariadb)
        current = self._catalog.find(name)
        fitted = current and logged.fitted(current, text)
        if fitted and not self._is_reshaped_after(name, place):
            return fitted
        raise DecodeError(
            f"The columns that {name} had at {place} cannot be told with certainty: the log does "
            "not name them, and neither its statements nor the table as it is now explain the "
            "rows. Set binlog_row_metadata = FULL on the server so that this cannot recur, and "
            f"{START_OVER}."
        )

    def _is_reshaped_after(self, table: TableName, place: Place) -> bool:
        head = self._server.head()
        for group in self._server.history(max(place, self._searched_to), head):
            for name in reshaped_in(group, self._server, self._catalog):
                self._last_reshaped[name] = Place.of(group.file, group.end)
        self._searched_to = head
        names = (table, table._replace(name=""))
        return any(self._last_reshaped.get(name, place) > place for name in names)

    def _lists_all(self, table: TableName) -> bool:
        return table.namespace in self.schema.databases

    def _create(self, create: Create, group: Group) -> None:
        table = create.table
        if create.if_absent and table in self.schema.tables:
            return
        if create.filled:
            self._refuse_write(table, group)
        if create.if_absent and not self._lists_all(table):
            definition = Definition()  # The statement is logged even if the table was there.
        elif isinstance(create.content, TableName):
            definition = self._known(create.content)._replace(cascades=())
        else:
            charset = self.schema.databases.get(table.namespace, "")
            definition = create.definition(charset, self._server.dialect)
        self._change(table, definition)

    def _on_database(self, effect: OnDatabase) -> Iterable[SchemaChange]:
        name, schema = effect.name, self.schema
        databases = dict(schema.databases)
        if effect.verb == "DROP":
            databases.pop(name, None)
            kept = {t: known for t, known in schema.tables.items() if t.namespace != name}
            self.schema = Schema(kept, databases) if schema != Schema(kept, databases) else schema
            self._layouts.clear()
            gone = [t for t in schema.tables if t not in kept and self.captures(t)]
            return [SchemaChange(*t, schema.tables[t].types, {}, "drop") for t in gone]
        altered = effect.verb == "ALTER" and effect.charset and name in databases
        if altered or (effect.verb == "CREATE" and self._may_hold_captured(name)):
            self.schema = Schema(schema.tables, databases | {name: effect.charset})
        return ()

    def _may_hold_captured(self, database: str) -> bool:
        selection = self.capture.selection
        globs = [glob.partition(".")[0] for glob in selection.globs if "." in glob]
        return (
            selection.home in (None, database)
            or any(name.namespace == database for name in selection.names)
            or any(fnmatchcase(database, glob) for glob in globs)
        )

    def _change(self, table: TableName, definition: Definition) -> None:
        gains_cascade = len(definition.cascades) > len(self._known(table).cascades)
        if gains_cascade and self.captures(table) and not self._server.accepts_cascades:
            raise ConfigurationError(cascade_problem(table, definition.cascades))
        if self._lists_all(table) or self._may_hold_captured(table.namespace):
            self._set(table, definition)

    def _set(self, table: TableName, definition: Definition | None) -> None:
        if definition != self.schema.tables.get(table):
            self.schema = self.schema.with_table(table, definition)
            self._layouts.clear()

    def _refuse_write(self, table: TableName | None, group: Group) -> None:
        if table and not self.captures(table):
            if table.namespace in NOT_CAPTURED or not self._catalog.writes_elsewhere(table):
                return
            change = f"A write to {table}, which can change other tables,"
        else:
            change = f"A write to {table or 'tables that it does not name'}"
        raise DecodeError(
            f"{change} was logged at {group.file}:{group.start} as a statement, with no rows. "
            f"Keep binlog_format = ROW in every session, and {START_OVER}."
        )

    def _move_rows(self, table: TableName, clause: str) -> SchemaChange:
        if not self._server.options.allow_partition_changes:
            raise ConfigurationError(
                f"{clause} changed rows of {table}, and the server does not log which. Accept "
                "that with MySQLSource(url, allow_partition_changes=True). engine.snapshot() can "
                "then bring a copy up to date."
            )
        types = self._known(table).types
        return SchemaChange(*table, types, types, "partition", {"clause": clause})


def parse_table_map(entry: Entry, server: Server, catalog: Catalog) -> TableMap:
    try:
        logged = table_map.parse(entry.table_map, server.mariadb)
    except protocol.MALFORMED as error:
        name = table_map.name_in(entry.table_map)[0]
        if isinstance(error, table_map.UnknownType):
            raise DecodeError(
                f"{name} has a column of type {error}, which is old or not known. Leave the table "
                f"out of tables=, or rebuild it with ALTER TABLE ... FORCE and {START_OVER}."
            ) from None
        raise DecodeError(
            f"The log's description of {name} is malformed ({error}). To go on, {START_OVER}."
        ) from None
    logged.name = catalog.spell(logged.name)
    return logged
