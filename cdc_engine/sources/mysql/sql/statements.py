"""Which tables a logged statement affects, and how."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from cdc_engine.sources.mysql.definitions import Definition
from cdc_engine.sources.mysql.sql import elements
from cdc_engine.sources.mysql.sql.tables import Alteration, doubting_labels
from cdc_engine.sources.mysql.sql.tokens import Dialect, Tokens, Unsure
from cdc_engine.tables import TableName

_WRITTEN_BY_SERVER: Final = re.compile(r"CREATE [A-Z ]*TABLE [^\n]* \(\n  [`\"]")
_DEEPEST_JOIN: Final = 64
_WRITE_MODIFIERS: Final = ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO")


@dataclass(frozen=True)
class Create:
    table: TableName
    if_absent: bool
    content: Alteration | TableName
    """Its elements, or the table that it is LIKE."""
    written_by_server: bool = False
    filled: bool = False
    """It is filled by a query whose rows are not logged."""

    def definition(self, database_charset: str, dialect: Dialect) -> Definition:
        assert isinstance(self.content, Alteration)
        empty = Definition(charset=database_charset, sure=True)
        table = self.content.apply(empty, database_charset, dialect)
        return doubting_labels(table) if self.written_by_server else table


@dataclass(frozen=True)
class Alter:
    table: TableName
    alteration: Alteration


@dataclass(frozen=True)
class Rename:
    table: TableName
    to: TableName


@dataclass(frozen=True)
class Drop:
    table: TableName


@dataclass(frozen=True)
class Truncate:
    table: TableName


@dataclass(frozen=True)
class MoveRows:
    """Rows come or go with a partition or tablespace."""

    table: TableName
    clause: str


@dataclass(frozen=True)
class Thin:
    """ALTER IGNORE deletes the rows that do not fit the new definition, and logs none of them."""

    table: TableName


@dataclass(frozen=True)
class Write:
    """Rows change, and only the statement is logged. With no table, it may be any."""

    table: TableName | None


@dataclass(frozen=True)
class OnDatabase:
    name: str
    verb: str  # CREATE, CREATE IF NOT EXISTS, ALTER or DROP.
    charset: str = ""


Effect = Create | Alter | Rename | Drop | Truncate | MoveRows | Thin | Write | OnDatabase


def effects_of(
    text: str,
    database: str,
    dialect: Dialect,
    spell: Callable[[TableName], TableName] = lambda name: name,
) -> list[Effect]:
    """In the order in which they happen. Raises `Unsure` if not even the tables can be told."""
    return list(_Parser(text, database, dialect, spell).effects())


class _Parser:
    def __init__(
        self, text: str, database: str, dialect: Dialect, spell: Callable[[TableName], TableName]
    ) -> None:
        self._text = text
        self._tokens = Tokens.of(text, dialect)
        self._database = database
        self._dialect = dialect
        self._spell = spell

    def effects(self) -> Iterator[Effect]:
        tokens = self._tokens
        if tokens.accept("SET STATEMENT"):
            while not tokens.accept("FOR"):
                tokens.skip()
        if tokens.accept("WITH", "ANALYZE FORMAT"):
            while not tokens.at("UPDATE", "DELETE", "SELECT", "INSERT"):
                tokens.skip()
        if tokens.at("ANALYZE UPDATE", "ANALYZE DELETE", "ANALYZE INSERT", "ANALYZE REPLACE"):
            tokens.skip()
        match tokens.take().keyword if tokens else "":
            case "CREATE":
                yield from self._create()
            case "ALTER":
                yield from self._alter()
            case "DROP":
                yield from self._drop()
            case "RENAME" if tokens.accept("TABLE", "TABLES"):
                tokens.accept("IF EXISTS")
                for pair in tokens.items():
                    old = self._table(pair)
                    while not pair.accept("TO"):
                        pair.skip()
                    yield Rename(old, self._table(pair))
            case "TRUNCATE":
                tokens.accept("TABLE")
                yield Truncate(self._table(tokens))
            case "INSERT" | "REPLACE":
                self._skip_modifiers()
                yield Write(self._table(tokens))
            case "LOAD":
                while not tokens.accept("INTO TABLE"):
                    tokens.skip()
                yield Write(self._table(tokens))
            case "UPDATE" | "DELETE" as verb:
                self._skip_modifiers()
                yield from map(Write, self._joined_tables(tokens, verb == "UPDATE"))
            case "SELECT" | "DO" | "CALL":  # A stored function that writes.
                yield Write(None)

    def _named(self, parts: list[str]) -> TableName:
        return self._spell(TableName(*[self._database, *parts][-2:]))

    def _table(self, tokens: Tokens) -> TableName:
        tokens.accept(".")
        return self._named(tokens.dotted())

    def _skip_modifiers(self) -> None:
        while self._tokens.accept(*_WRITE_MODIFIERS):
            pass

    def _joined_tables(
        self, tokens: Tokens, expecting: bool, depth: int = 0
    ) -> Iterator[TableName]:
        if depth > _DEEPEST_JOIN:
            raise Unsure("its joins are nested too deeply")
        in_list, has_join = expecting, False
        while tokens and not tokens.at("SET", "WHERE", "SELECT", "ORDER BY", "RETURNING"):
            if expecting and tokens.at("("):
                yield from self._joined_tables(tokens.parenthesized(), True, depth + 1)
                expecting = False
            elif expecting and not tokens.at("SELECT"):
                if tokens.peek().kind in ("word", "name"):
                    parts = [tokens.name()]
                    while not tokens.at(". *") and tokens.accept("."):
                        parts.append(tokens.name())
                    yield self._named(parts)
                expecting = False
            elif has_join and tokens.accept("USING"):
                tokens.skip()  # It lists columns.
            elif word := tokens.accept("FROM", "JOIN", "STRAIGHT_JOIN", "USING"):
                expecting = in_list = True
                has_join = has_join or word.endswith("JOIN")
            elif tokens.accept(","):
                expecting = in_list
            else:
                tokens.skip()

    def _create(self) -> Iterator[Effect]:
        tokens = self._tokens
        replaces = tokens.accept("OR REPLACE")
        kind = tokens.accept("TABLE", "DATABASE", "SCHEMA", "UNIQUE INDEX")
        if_absent = bool(tokens.accept("IF NOT EXISTS"))
        if kind == "TABLE":
            table = self._table(tokens)
            if replaces:
                yield Drop(table)
            yield self._create_table(table, if_absent)
        elif kind == "UNIQUE INDEX":
            name, alteration = tokens.name(), Alteration()
            while not tokens.accept("ON"):
                tokens.skip()
            table = self._table(tokens)
            alteration.added.keys.append(elements.key(tokens, name))
            yield Alter(table, alteration)
        elif kind:
            name = tokens.name()
            if replaces:
                yield self._on_database(name, "DROP")
            yield self._on_database(name, "CREATE IF NOT EXISTS" if if_absent else "CREATE")

    def _create_table(self, table: TableName, if_absent: bool) -> Create:
        tokens, content = self._tokens, Alteration()
        if tokens.accept("LIKE", "( LIKE"):
            return Create(table, if_absent, self._table(tokens))
        try:
            content.read_elements(tokens.parenthesized(), self._dialect)
            elements.table_options(tokens, content.added)
        except Unsure:
            content.unsure = True
        again = Tokens.of(self._text, self._dialect)
        while content.unsure and again and not again.at("SELECT"):
            again.take()
        filled = content.unsure and bool(again)
        return Create(table, if_absent, content, bool(_WRITTEN_BY_SERVER.match(self._text)), filled)

    def _alter(self) -> Iterator[Effect]:
        tokens = self._tokens
        if tokens.accept("DATABASE", "SCHEMA"):
            unnamed = tokens.at("DEFAULT", "CHARACTER", "CHAR", "CHARSET", "COLLATE", "READ")
            yield self._on_database(self._database if unnamed else tokens.name(), "ALTER")
            return
        ignores = False
        while word := tokens.accept("ONLINE", "IGNORE"):
            ignores = ignores or word == "IGNORE"
        if not tokens.accept("TABLE"):
            return
        tokens.accept("IF EXISTS")
        table, alteration = self._table(tokens), Alteration()
        if tokens.accept("NOWAIT", "WAIT") == "WAIT":
            tokens.skip()
        alteration.read_clauses(tokens, self._dialect)
        yield Alter(table, alteration)
        if ignores:
            yield Thin(table)
        if alteration.moves_rows:
            yield MoveRows(table, alteration.moves_rows)
        if alteration.other_table:
            yield MoveRows(self._named(alteration.other_table), alteration.moves_rows)
        if alteration.new_name:
            yield Rename(table, self._named(alteration.new_name))

    def _drop(self) -> Iterator[Effect]:
        tokens = self._tokens
        kind = tokens.accept("TABLE", "TABLES", "DATABASE", "SCHEMA", "INDEX")
        tokens.accept("IF EXISTS")
        if kind.startswith("TABLE"):
            yield from (Drop(self._table(item)) for item in tokens.items())
        elif kind == "INDEX":
            alteration = Alteration(dropped_keys=[tokens.name().lower()])
            tokens.accept("ON")
            yield Alter(self._table(tokens), alteration)
        elif kind:
            yield self._on_database(tokens.name(), "DROP")

    def _on_database(self, name: str, verb: str) -> OnDatabase:
        options = elements.Elements()
        elements.table_options(self._tokens, options)
        return OnDatabase(self._spell(TableName(name, "")).namespace, verb, options.charset)


def definition_from(text: str, dialect: Dialect) -> Definition:
    """Of the text that SHOW CREATE TABLE gives."""
    match effects_of(text, "", dialect):
        case [Create() as create]:
            return create.definition("", dialect)
    return Definition()
