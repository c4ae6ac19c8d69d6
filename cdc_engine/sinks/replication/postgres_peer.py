"""A PostgreSQL database's identity, and the types that its users have defined."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

import psycopg

from cdc_engine.sinks.replication.peers import Peer
from cdc_engine.sources.postgres.connection import Connection, Server, explained, literal, quote

_TYPE: Final = """
SELECT t.oid, n.nspname::text, format_type(t.oid, NULL), t.typtype::text,
       CASE WHEN t.typoutput = 'array_out'::regproc THEN format_type(t.typelem, NULL)
            ELSE (SELECT format_type(rngtypid, NULL) FROM pg_range WHERE rngmultitypid = t.oid) END,
       (SELECT extname::text FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
         WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e'),
       CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod)
            ELSE (SELECT format_type(rngsubtype, NULL) FROM pg_range WHERE rngtypid = t.oid) END
  FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace WHERE t.oid = to_regtype(%s)
"""
_LABELS: Final = (
    "SELECT enumlabel::text FROM pg_enum WHERE enumtypid = to_regtype(%s) ORDER BY enumsortorder"
)
_MEMBERS: Final = """
SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute JOIN pg_type t
    ON attrelid = typrelid WHERE t.oid = %s::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class PostgresPeer(Peer):
    home = "public"

    def __init__(self, server: Server) -> None:
        self._server = server

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Under this search path, the names of types are qualified as they are in events."""
        with explained(), self._server.connect() as connection:
            self._server.watch(connection)
            connection.rows("BEGIN; SET LOCAL search_path = pg_catalog")
            yield connection

    def _identify(self) -> str:
        with self.connect() as connection:
            query = "SELECT system_identifier || '/' || current_database() FROM pg_control_system()"
            return str(connection.value(query))

    def stored(self, namespace: str, key: str) -> bytes | None:
        unreadable = (psycopg.errors.UndefinedTable, psycopg.errors.InsufficientPrivilege)
        state: bytes | None = None
        with self.connect() as connection, suppress(*unreadable), connection.transaction():
            state = connection.value("SELECT state FROM cdc_engine.offsets WHERE name = %s", [key])
        return state

    def base_type(self, type: str) -> str:
        if not _is_users(type):
            return type
        with self.connect() as connection:
            while (rows := connection.rows(_TYPE, [type])) and rows[0][3] == "d":
                type = rows[0][6]
        return type

    def copy_types(self, types: list[str], target: PostgresPeer) -> bool:
        """Create in the target those that it lacks, and new labels. True if there were any."""
        if not (wanted := list(filter(_is_users, types))):
            return False
        with self.connect() as source, target.connect() as connection:
            return any([_copy_type(type, source, connection) for type in wanted])  # noqa: C419


def _is_users(type: str) -> bool:
    return "." in type  # Only built-in types have no schema.


def _copy_type(type: str, source: Connection, target: Connection) -> bool:
    """A domain comes without its constraints, as a table does."""
    rows = source.rows(_TYPE, [type])
    if not rows or rows[0][1] == "pg_catalog":
        return False
    oid, schema, name, kind, element, extension, base = rows[0]
    members = source.rows(_MEMBERS, [oid])
    parts = filter(None, [element, base, *(member for _, member in members)])
    changed = any([_copy_type(part, source, target) for part in parts])  # noqa: C419
    labels = [label for (label,) in source.rows(_LABELS, [name])]
    if target.rows(_TYPE, [name]):
        return _add_labels(name, labels, target) or changed
    if extension:
        statement = f"EXTENSION {quote(extension)} SCHEMA {quote(schema)} CASCADE"
    elif kind == "d":
        statement = f"DOMAIN {name} AS {base}"
    elif kind == "r":
        statement = f"TYPE {name} AS RANGE (subtype = {base})"
    elif kind == "e":
        statement = f"TYPE {name} AS ENUM ({', '.join(map(literal, labels))})"
    elif kind == "c":
        statement = f"TYPE {name} AS ({', '.join(f'{quote(n)} {t}' for n, t in members)})"
    else:
        return changed  # The table's definition will then name what is missing.
    ensure_schema(target, schema)
    target.rows(f"CREATE {statement}")
    return True


def _add_labels(type: str, labels: list[str], target: Connection) -> bool:
    known = {label for (label,) in target.rows(_LABELS, [type])}
    for index, label in reversed(list(enumerate(labels))) if known else ():
        if label not in known:
            place = "".join(f" BEFORE {literal(later)}" for later in labels[index + 1 :][:1])
            target.rows(f"ALTER TYPE {type} ADD VALUE {literal(label)}{place}")
    return bool(known) and not known.issuperset(labels)


def ensure_schema(connection: Connection, schema: str) -> None:
    """IF NOT EXISTS would need the right to create one."""
    if not connection.value("SELECT true FROM pg_namespace WHERE nspname = %s", [schema]):
        connection.rows(f"CREATE SCHEMA {quote(schema)}")
