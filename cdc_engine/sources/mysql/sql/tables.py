"""What CREATE TABLE and ALTER TABLE make of a table's definition."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count
from typing import Final

from cdc_engine.sources.mysql.charsets import UTF8
from cdc_engine.sources.mysql.definitions import BLOBS, PRIMARY, TEXTS, Definition, Key, Spec
from cdc_engine.sources.mysql.sql import elements
from cdc_engine.sources.mysql.sql.elements import Declared, Elements
from cdc_engine.sources.mysql.sql.tokens import Dialect, Tokens, Unsure

_MOVES_ROWS: Final = (
    *("DROP PARTITION", "TRUNCATE PARTITION", "EXCHANGE PARTITION", "CONVERT PARTITION"),
    *("CONVERT TABLE", "IMPORT TABLESPACE", "IMPORT PARTITION"),
    *("DISCARD TABLESPACE", "DISCARD PARTITION"),
)
# The rest of the statement is a list of other things than clauses.
_ENDS_CLAUSES: Final = (
    "ORDER BY",
    *(f"{verb} PARTITION" for verb in ("ADD", "REORGANIZE", "REBUILD", "COALESCE")),
    *(f"{verb} PARTITION" for verb in ("ANALYZE", "CHECK", "OPTIMIZE", "REPAIR")),
)
_NOT_ASCII: Final = ("ucs2", "utf16", "utf16le", "utf32")
_NO_LOSS_IN_CATALOG: Final = ("latin1", "ascii", "utf8mb3", "ucs2")


@dataclass
class Edit:
    """Adds a column, or replaces the one named `old`."""

    old: str | None
    new: Declared
    optional: bool = False
    """IF EXISTS or IF NOT EXISTS."""


@dataclass
class Alteration:
    """The clauses of one statement. They name the columns as they were before it."""

    edits: list[Edit] = field(default_factory=list)
    dropped: dict[str, bool] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    added: Elements = field(default_factory=Elements)
    dropped_keys: list[str] = field(default_factory=list)
    dropped_references: list[str] = field(default_factory=list)
    renamed_keys: dict[str, str] = field(default_factory=dict)
    converts: bool = False
    new_name: list[str] | None = None
    moves_rows: str = ""
    """The clause that adds or removes rows without logging them."""
    other_table: list[str] | None = None
    """The table that those rows come from or go to."""
    unsure: bool = False

    @property
    def changes_columns(self) -> bool:
        return bool(self.edits or self.dropped or self.renamed or self.converts or self.unsure)

    def read_clauses(self, tokens: Tokens, dialect: Dialect) -> None:
        for clause in tokens.items():
            if clause.at(*_ENDS_CLAUSES):
                break
            try:
                self._clause(clause, dialect)
            except Unsure:
                self.unsure = True

    def read_elements(self, tokens: Tokens, dialect: Dialect, optional: bool = False) -> None:
        for item in tokens.items():
            if not elements.constraint(item, self.added):
                self.edits.append(Edit(None, elements.column(item, self.added, dialect), optional))

    def _clause(self, tokens: Tokens, dialect: Dialect) -> None:
        if clause := tokens.accept(*_MOVES_ROWS):
            self.moves_rows = clause
            while tokens and clause != "CONVERT TABLE" and not tokens.accept("TABLE"):
                tokens.skip()
            self.other_table = tokens.dotted() if tokens else None
        elif tokens.at("ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING"):
            raise Unsure("hidden columns change")
        elif tokens.accept("ADD"):
            tokens.accept("COLUMN")
            optional = bool(tokens.accept("IF NOT EXISTS"))
            added = tokens.parenthesized() if tokens.at("(") else tokens
            self.read_elements(added, dialect, optional)
        elif verb := tokens.accept("CHANGE", "MODIFY"):
            tokens.accept("COLUMN")
            optional = bool(tokens.accept("IF EXISTS"))
            old = tokens.dotted()[-1] if verb == "CHANGE" else None
            new = elements.column(tokens, self.added, dialect)
            self.edits.append(Edit((old or new.spec.name).lower(), new, optional))
        elif tokens.accept("DROP"):
            self._drop(tokens)
        elif tokens.accept("RENAME"):
            self._rename(tokens)
        elif not tokens.at("ALTER"):
            self.converts |= bool(tokens.accept("CONVERT TO"))
            elements.table_options(tokens, self.added)

    def _drop(self, tokens: Tokens) -> None:
        if tokens.accept("PRIMARY KEY"):
            self.dropped_keys.append(PRIMARY.lower())
        elif not tokens.at("CHECK", "PERIOD FOR", "PERIOD IF"):
            kind = tokens.accept("COLUMN", "INDEX", "KEY", "FOREIGN KEY", "CONSTRAINT")
            optional = bool(tokens.accept("IF EXISTS"))
            name = tokens.dotted()[-1].lower()
            if kind in ("", "COLUMN"):
                self.dropped[name] = optional
            if kind in ("INDEX", "KEY", "CONSTRAINT"):
                self.dropped_keys.append(name)
            if kind in ("FOREIGN KEY", "CONSTRAINT"):
                self.dropped_references.append(name)

    def _rename(self, tokens: Tokens) -> None:
        if kind := tokens.accept("COLUMN", "INDEX", "KEY"):
            tokens.accept("IF EXISTS")
            old = tokens.name().lower()
            tokens.accept("TO")
            (self.renamed if kind == "COLUMN" else self.renamed_keys)[old] = tokens.name()
        else:
            tokens.accept("TO", "AS", "=")
            self.new_name = tokens.dotted()

    def apply(self, table: Definition, database_charset: str, dialect: Dialect) -> Definition:
        """The table afterwards. One that is not `sure` keeps its old columns."""
        cascades = [name for name in table.cascades if name.lower() not in self.dropped_references]
        if set(self.dropped_references) - set(map(str.lower, table.cascades)) and "" in cascades:
            cascades.remove("")  # The server made up its name.
        table = table._replace(cascades=(*cascades, *self.added.cascades))
        charset = self.added.charset or table.charset
        charset = database_charset if charset == "default" else charset
        try:
            if self.unsure or not table.sure:
                raise Unsure("the starting point is not known")
            columns, successors = self._columns(table, charset, dialect)
            keys = self._keys(table, columns, successors, dialect)
        except Unsure:
            return table._replace(sure=False)
        primary = next((key.columns for key in keys if key.name == PRIMARY), ())
        columns = [
            spec._replace(nullable=False) if spec.name in primary else spec for spec in columns
        ]
        # The server reorders them now, which decides which may later serve as the primary key.
        required = {spec.name for spec in columns if not spec.nullable}
        keys = tuple(sorted(keys, key=lambda key: not required.issuperset(key.columns)))
        return table._replace(columns=tuple(columns), keys=keys, charset=charset)

    def _columns(
        self, table: Definition, charset: str, dialect: Dialect
    ) -> tuple[list[Spec], dict[str, str]]:
        """The new columns, and the new name of each old one that stays."""
        old = {spec.name.lower(): spec for spec in table.columns}
        if any(name not in old and not optional for name, optional in self.dropped.items()):
            raise Unsure("a dropped column is not known")
        edits = [edit for edit in self.edits if not edit.optional or _applies(edit, old)]
        replaced = {edit.old: edit.new.in_table(charset) for edit in edits if edit.old}
        if not replaced.keys() <= old.keys() - self.dropped.keys():
            raise Unsure("a changed column is not known")
        if len(replaced) < sum(bool(edit.old) for edit in edits):
            raise Unsure("a column is changed twice")
        if self.converts and any(edit.new.spec.charset for edit in edits):
            raise Unsure("servers differ on which character set wins")
        kept = {}
        for name, spec in old.items():
            if self.converts and spec.charset:
                spec = _converted(spec, charset, dialect)
            if name not in self.dropped:
                kept[name] = replaced.get(name) or spec._replace(
                    name=self.renamed.get(name, spec.name)
                )
        columns = list(kept.values())
        for edit in edits:
            spec, after = edit.new.in_table(charset), edit.new.after
            if edit.old and after is None:
                continue
            if edit.old:
                columns.remove(spec)
            names = ["", *(column.name.lower() for column in columns)]
            if spec.name.lower() in names or (after or "").lower() not in names:
                raise Unsure("a column's place is not known")
            columns.insert(len(columns) if after is None else names.index(after.lower()), spec)
        return columns, {name: spec.name for name, spec in kept.items()}

    def _keys(
        self, table: Definition, columns: list[Spec], successors: dict[str, str], dialect: Dialect
    ) -> tuple[Key, ...]:
        specs = {spec.name.lower(): spec for spec in columns}
        names = {name: spec.name for name, spec in specs.items()} | {"": ""}
        keys: dict[str, Key] = {}
        periods = self.added.periods
        # A key follows a renamed column, unless a new one with the old name comes before it.
        old_names = {new: old for old, new in successors.items()}
        heirs = {old_names.get(c.name, c.name.lower()): c.name for c in columns[::-1]} | {"": ""}
        points = {spec.name for spec in columns if spec.type == "point"}  # Keys take a prefix.
        for key in table.keys:
            parts = [heirs.get(part.lower()) for part in key.columns]
            if any(parts) and key.name.lower() not in self.dropped_keys:
                name = self.renamed_keys.get(key.name.lower(), key.name)
                kept = tuple(part for part in parts if part is not None)
                keys[name.lower()] = Key(
                    name, kept, key.whole and points.isdisjoint(kept), key.hashed
                )
        for key in self.added.keys:
            named = [c for part in key.columns for c in periods.get(part.lower(), [part])]
            if not named or any(part.lower() not in names for part in named):
                raise Unsure("a key's column is not known")
            spelled = tuple(names[part.lower()] for part in named)
            numbered = (spelled[0] + (f"_{n}" if n > 1 else "") for n in count(1))
            name = key.name or next(name for name in numbered if name.lower() not in keys)
            types = {specs[part.lower()].type for part in spelled if part}
            too_long = key.whole and not types.isdisjoint((*TEXTS, *BLOBS, "json"))
            hashed = dialect.mariadb and (key.hashed or too_long)
            whole = key.whole and points.isdisjoint(spelled)
            keys.setdefault(name.lower(), Key(name, spelled, whole, hashed))
        return tuple(keys.values())


def _converted(spec: Spec, charset: str, dialect: Dialect) -> Spec:
    if dialect.mariadb and spec.labels:  # It keeps their bytes, which may then mean other text.
        both = {spec.charset, charset}
        plain = "".join(spec.labels).isascii() and both.isdisjoint(_NOT_ASCII)
        same = plain or both <= set(UTF8) or len(both) == 1
        spec = spec._replace(labels_in_doubt=spec.labels_in_doubt or not same)
    return elements.with_charset(spec, charset)


def _applies(edit: Edit, old: dict[str, Spec]) -> bool:
    return edit.old in old if edit.old else edit.new.spec.name.lower() not in old


def doubting_labels(table: Definition) -> Definition:
    """For a definition that the server wrote itself, where "?" replaces characters like emoji."""
    columns = (
        spec._replace(labels_in_doubt=True)
        if "?" in "".join(spec.labels) and spec.charset not in _NO_LOSS_IN_CATALOG
        else spec
        for spec in table.columns
    )
    return table._replace(columns=tuple(columns))
