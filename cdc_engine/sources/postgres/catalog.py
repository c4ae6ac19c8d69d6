"""What the system catalogs say about tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple

from cdc_engine.errors import SourceUnavailable
from cdc_engine.selection import Listing
from cdc_engine.sources.postgres.connection import Connection, literal, quote
from cdc_engine.tables import TableName

_LISTING: Final = r"""
WITH published AS MATERIALIZED (
    SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = %(publication)s)
SELECT n.nspname::text, c.relname::text,
       CASE WHEN %(publication)s::name IS NOT NULL THEN p.tablename IS NOT NULL
            ELSE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND NOT c.relispartition
                 AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass
                                    AND objid = c.oid AND deptype = 'e') END
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN published p ON (p.schemaname, p.tablename) = (n.nspname, c.relname)
 WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
   AND n.nspname NOT LIKE 'pg\_%%' AND n.nspname <> 'information_schema'
"""
_TABLE: Final = """
SELECT c.oid, n.nspname::text, c.relname::text, c.relkind = 'p', c.relreplident::text,
       coalesce(pg_partition_root(c.oid)::oid, c.oid), coalesce(NOT i.indimmediate, false),
       ARRAY(SELECT ARRAY[k.attnum::text, s.nspname::text]
               FROM unnest(i.indkey::int2[], i.indclass::oid[]) WITH ORDINALITY k(attnum, class, n)
               JOIN pg_opclass o ON o.oid = k.class JOIN pg_namespace s ON s.oid = o.opcnamespace
              ORDER BY k.n)
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN pg_index i ON i.indrelid = c.oid
   AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END
 WHERE {}
"""
_COLUMNS: Final = """
SELECT attname::text, attnum, atttypid, atttypmod, attnotnull, attgenerated::text,
       format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation::text
  FROM pg_attribute WHERE attrelid = %s::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class ColumnInfo(NamedTuple):
    name: str
    number: int
    type_oid: int
    typmod: int
    not_null: bool
    generated: str
    type: str
    collation: str | None

    def typed(self, text: str) -> str:
        """SQL for that text as a value of this column."""
        collate = f" COLLATE {self.collation}" if self.collation else ""
        return f"{literal(text)}::{self.type}{collate}"


@dataclass(frozen=True)
class TableInfo:
    oid: int
    name: TableName
    partitioned: bool
    identity: str
    root: int
    deferrable: bool
    columns: list[ColumnInfo]
    key: list[ColumnInfo]
    operator_schemas: list[str]
    """Of each key column. An extension's type compares rightly only by its own operators."""

    @property
    def sql(self) -> str:
        """For FROM. An inheritance parent's children are tables of their own."""
        return quote(*self.name) if self.partitioned else f"ONLY {quote(*self.name)}"

    @cached_property
    def _by_name(self) -> dict[str, ColumnInfo]:
        return {column.name: column for column in self.columns}

    def same_column(self, name: str, index: int, names_then: list[str]) -> ColumnInfo | None:
        """Today's column for one that the log names, also if it was renamed since."""
        if by_name := self._by_name.get(name):
            return by_name
        # A position is certain only if no column before it was ever dropped or left out.
        earlier = self.columns[: index + 1]
        certain = [c.number for c in earlier if not c.generated] == list(range(1, index + 2))
        if not certain or earlier[-1].name in names_then:
            return None
        return earlier[-1] if [c.name for c in earlier[:-1]] == names_then[:index] else None

    def equals(self, column: ColumnInfo, value: str) -> str:
        if column not in self.key:
            return f"{quote(column.name)} = {value}"
        return self._compare(self.key.index(column), "=", quote(column.name), value)

    def key_after(self, left: list[str], right: list[str]) -> str:
        """SQL for: this key sorts after that one."""
        if set(self.operator_schemas) == {"pg_catalog"}:
            return f"({', '.join(left)}) > ({', '.join(right)})"
        condition = self._compare(len(left) - 1, ">", left[-1], right[-1])
        for i in reversed(range(len(left) - 1)):
            above, not_below = (self._compare(i, op, left[i], right[i]) for op in (">", ">="))
            condition = f"({not_below} AND ({above} OR {condition}))"
        return condition

    def _compare(self, index: int, operator: str, left: str, right: str) -> str:
        return f"{left} OPERATOR({quote(self.operator_schemas[index])}.{operator}) {right}"


def list_tables(connection: Connection, publication: str | None, schema: str | None) -> Listing:
    """With a publication that the user gave, globs match only what it has."""
    rows = connection.rows(_LISTING, {"publication": publication})
    tables = [TableName(namespace, name) for namespace, name, usual in rows if usual]
    others = [TableName(namespace, name) for namespace, name, usual in rows if not usual]
    return Listing(tables, others, preferred=schema)


def table_by_oid(connection: Connection, oid: int) -> TableInfo | None:
    return _table(connection, "c.oid = %s::oid", [oid])


def table_by_name(connection: Connection, name: TableName) -> TableInfo:
    table = _table(connection, "n.nspname = %s AND c.relname = %s", list(name))
    if table is None:
        raise SourceUnavailable(f"{name} has just been dropped or renamed.")
    return table


def name_arrays(tables: Iterable[TableName]) -> list[list[str]]:
    """Parameters for `unnest(%s::name[], %s::name[])`."""
    names = list(tables)
    return [[table.namespace for table in names], [table.name for table in names]]


def _table(connection: Connection, condition: str, values: list[object]) -> TableInfo | None:
    rows = connection.rows(_TABLE.format(condition), values)
    if not rows:
        return None
    oid, namespace, name, partitioned, identity, root, deferrable, key = rows[0]
    columns = [ColumnInfo(*row) for row in connection.rows(_COLUMNS, [oid])]
    by_number = {str(column.number): column for column in columns}
    key = key if all(number in by_number for number, _ in key) else []
    return TableInfo(
        oid,
        TableName(namespace, name),
        partitioned,
        identity,
        root,
        deferrable,
        columns,
        [by_number[number] for number, _ in key],
        [schema for _, schema in key],
    )
