"""PostgreSQL as a target. Every value goes in by COPY, which refuses what a cast would cut."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from functools import cached_property
from typing import Any, Final

import psycopg

from cdc_engine.errors import CDCError, ConfigurationError, OffsetStoreUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.offsets.postgres import PostgresStore
from cdc_engine.sinks.replication.kinds import Kind, as_text, postgres_kind
from cdc_engine.sinks.replication.postgres_peer import PostgresPeer, ensure_schema
from cdc_engine.sinks.replication.replica import Job, digest
from cdc_engine.sinks.replication.target import Field, Rows, SqlTarget, TargetTable
from cdc_engine.sources.postgres.connection import Connection, Server, literal, may_pass, quote
from cdc_engine.tables import OWN_NAMESPACE, TableName

_TYPES: Final = {
    "bool": "boolean",
    "float32": "real",
    "float64": "double precision",
    "bytes": "bytea",
    "uuid": "uuid",
    "date": "date",
    "duration": "interval",
    "datetime": "timestamp",
    "instant": "timestamptz",
    "json": "jsonb",
}
_INTEGERS: Final = {16: "smallint", 32: "integer", 64: "bigint", 65: "numeric(20)"}
_SETTINGS: Final = (
    "SET LOCAL TimeZone = UTC; SET LOCAL extra_float_digits = 3; SET LOCAL jit = off;"
    " SET LOCAL statement_timeout = 0; SET LOCAL row_security = off"
)
_AS_REPLICA: Final = "SET LOCAL session_replication_role = replica"
_COLUMNS: Final = """
SELECT attname::text, format_type(atttypid, atttypmod),
       CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) END,
       attnotnull, attgenerated <> '', attidentity <> 'a', relkind = 'p', c.oid
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
 WHERE nspname::text = %s AND relname::text = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# ON CONFLICT cannot use a key that also has a deferrable index.
_KEYS: Final = """
SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid
                AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) ORDER BY 1) AS names
  FROM pg_index WHERE indrelid = %s::oid AND indisunique AND indisvalid
   AND indpred IS NULL AND indexprs IS NULL
 GROUP BY 1 HAVING bool_and(indimmediate) ORDER BY bool_or(indisprimary) DESC
"""
_TRIGGERS: Final = """
SELECT 1 FROM pg_trigger WHERE tgenabled = 'O' AND (tgconstraint = 0 OR tgconstrrelid <> 0)
   AND tgrelid IN (SELECT {0}::regclass UNION SELECT relid FROM pg_partition_tree({0}))
"""


class _Store(PostgresStore):
    def __init__(self, server: Server, origin: Callable[[], str] | None) -> None:
        super().__init__(server)
        self._origin = origin
        self.is_replica = False

    def _connect(self, for_handlers: bool) -> Connection:
        connection = super()._connect(for_handlers)
        if for_handlers:
            self.is_replica = False
            with suppress(psycopg.errors.InsufficientPrivilege), connection.transaction():
                connection.rows(_AS_REPLICA)
                self.is_replica = True
        return connection

    def _begin(self, connection: Connection) -> None:
        tag = self._origin and self._take_origin(connection, literal(self._origin()))
        super()._begin(connection)
        connection.rows(f"{_SETTINGS}; {_AS_REPLICA if self.is_replica else ''}; {tag or ''}")

    def _take_origin(self, connection: Connection, origin: str) -> str:
        """Returns the statement that gives a transaction its time, which it would lack."""
        try:
            if not connection.value("SELECT pg_replication_origin_session_is_setup()"):
                connection.rows(
                    f"SELECT pg_replication_origin_create({origin})"
                    f" WHERE pg_replication_origin_oid({origin}) IS NULL"
                )
                connection.rows(f"SELECT pg_replication_origin_session_setup({origin})")
        except psycopg.errors.InsufficientPrivilege:
            names = ("create", "drop", "oid", "session_setup", "session_is_setup", "xact_setup")
            functions = ", ".join(f"pg_replication_origin_{name}" for name in names)
            raise ConfigurationError(
                "Two-way sync marks its writes with a replication origin. Run on the target: "
                f"GRANT EXECUTE ON FUNCTION {functions} TO {quote(connection.info.user)};"
            ) from None
        return "SELECT pg_replication_origin_xact_setup('0/0', now())"


class PostgresTarget(SqlTarget):
    driver_errors = (psycopg.Error,)
    folds_case = False
    store: _Store
    peer: PostgresPeer

    def __init__(self, url: str, job: Job) -> None:
        super().__init__(job)
        server = Server(url)
        self.peer = PostgresPeer(server)
        self.store = _Store(server, (lambda: self._origin) if job.two_way else None)

    def name_for(self, table: TableName) -> TableName:
        at_home = table.namespace == self.job.peer.home
        return TableName("public", table.name) if at_home else table

    def stale_name(self, digest: str) -> TableName:
        return TableName(OWN_NAMESPACE, f"stale_{digest}")

    def describe(self, table: TableName) -> TargetTable | None:
        if not (rows := self.run(_COLUMNS, list(table))):
            return None
        fields = [
            Field(name, type, postgres_kind(base or type), *flags)
            for name, type, base, *flags, _, _ in rows
        ]
        partitioned, oid = rows[0][-2:]
        keys = [frozenset(key) for (key,) in self.run(_KEYS, [oid])]
        return TargetTable(table, fields, keys, "" if partitioned else "ONLY ")

    def type_for(self, kind: Kind, spelled: str, key_columns: int) -> str:
        if spelled and isinstance(self.job.peer, PostgresPeer):
            self.job.peer.copy_types([spelled], self.peer)
            return spelled
        if kind.family == "int":
            return next(type for bits, type in _INTEGERS.items() if bits >= (kind.size or 0))
        if kind.family == "decimal":
            return f"numeric({kind.size}, {kind.scale})" if kind.size else "numeric"
        return _TYPES.get(kind.family, "text")

    def takes_as_it_is(self, kind: Kind) -> bool:
        # MySQL lets bytes that are no text into a text column.
        return kind.family != "text" or self.job.source.kind == "postgresql"

    def adapter(self, field: Field) -> Callable[[Any], Any]:
        def adapt(value: Any) -> Any:
            if isinstance(value, bytes) and field.kind.family != "bytes":
                raise ValueError("it is no text")
            if isinstance(value, str) and field.kind.family == "bytes":
                return value.encode()
            if isinstance(value, str | bytes | int | float | Decimal | date | time):
                return value
            is_array = isinstance(value, list) and field.type.endswith("]")
            return value if is_array else as_text(value)

        return adapt

    def exact(self, field: Field, alias: str) -> str:
        return f'{alias}.{quote(field.name)}::text COLLATE "C"'

    def without_echoes(self, events: list[ChangeEvent]) -> list[ChangeEvent]:
        if not self.job.two_way:
            return events
        kept, commit, is_echo = [], None, False
        from_target = _origin_prefix(self.peer.identity)
        for event in events:
            if event.commit is not commit:
                commit, is_echo = event.commit, (event.source.origin or "").startswith(from_target)
            if not is_echo:
                kept.append(event)
        return kept

    def prepare(self, table: TargetTable) -> None:
        if not self.store.is_replica and self.run(_TRIGGERS.format(literal(quote(*table.name)))):
            raise ConfigurationError(
                f"The target's {table.name} has triggers or foreign keys, which must not fire for "
                "copied rows. Run there: GRANT SET ON PARAMETER session_replication_role TO "
                f"{quote(self.db.info.user)}; (from PostgreSQL 15), or connect as a superuser."
            )

    def create(self, table: TableName, types: dict[str, str], key: Sequence[str]) -> None:
        ensure_schema(self.db, table.namespace)
        super().create(table, types, key)
        if not key:  # Or nothing could be deleted from it once it is published.
            self.run(f"ALTER TABLE {quote(*table)} REPLICA IDENTITY FULL")

    def insert(self, table: TableName, fields: Sequence[Field], rows: Rows) -> None:
        statement = f"COPY {quote(*table)} ({self.listed(fields)}) FROM STDIN"
        with self.db.cursor().copy(statement) as copy:
            write = copy.write_row
            for row in rows:
                write(row)

    def upsert(
        self, table: TargetTable, fields: Sequence[Field], key: Sequence[Field], rows: Rows
    ) -> None:
        self.run(
            f"INSERT INTO {quote(*table.name)} ({self.listed(fields)}) OVERRIDING SYSTEM VALUE"
            f" TABLE {quote(*self.stage(table, fields, rows))} {self._on_conflict(fields, key)}"
        )

    def delete(self, table: TargetTable, key: Sequence[Field], rows: Rows) -> None:
        same = " AND ".join(f"t.{quote(field.name)} = s.{quote(field.name)}" for field in key)
        # A temporary table has no statistics. The limit tells the planner how small it is.
        keys = f"TABLE {quote(*self.stage(table, key, rows))} LIMIT {len(rows)}"
        self.run(f"DELETE FROM {self.sql(table)} t USING ({keys}) s WHERE {same}")

    def delete_one_each(self, table: TargetTable, fields: Sequence[Field], rows: Rows) -> None:
        stage = quote(*self.stage(table, fields, rows))
        text = f"ROW({', '.join(f't.{quote(field.name)}' for field in fields)})::text"
        self.run(
            f"DELETE FROM {self.sql(table)} WHERE (tableoid, ctid) IN (SELECT part, place FROM ("
            " SELECT t.tableoid, t.ctid, s.copies, row_number() OVER (PARTITION BY s.text)"
            f" FROM {self.sql(table)} t"
            f" JOIN (SELECT {text}, count(*) FROM {stage} t GROUP BY 1) s(text, copies)"
            f" ON {text} = s.text) equals(part, place, copies, n) WHERE n <= copies)"
        )

    def stage(self, table: TargetTable, fields: Sequence[Field], rows: Rows) -> TableName:
        name = TableName("pg_temp", self._stage_name(table, fields))
        self.run(
            f"CREATE TEMP TABLE IF NOT EXISTS {quote(*name)} ON COMMIT DELETE ROWS AS SELECT"
            f" {self.listed(fields)} FROM {self.sql(table)} WITH NO DATA;"
            f" DELETE FROM {quote(*name)}"
        )
        self.insert(name, fields, rows)
        return name

    def stream(self, query: str) -> Iterator[tuple[Any, ...]]:
        with self.db.transaction(), self.db.cursor("cdc_engine") as cursor:
            self.run(_SETTINGS)
            yield from cursor.execute(query)

    def is_collision(self, error: Exception) -> bool:
        return isinstance(error, psycopg.errors.UniqueViolation | psycopg.errors.ExclusionViolation)

    def may_pass(self, error: Exception) -> bool:
        return isinstance(error, psycopg.Error) and may_pass(error)

    def said(self, error: Exception) -> str:
        assert isinstance(error, psycopg.Error)
        column = (error.diag.context or "").partition(", column ")[2].partition(":")[0]
        said = error.diag.message_primary or str(error)
        return f"{said} (column {column})" if column else said

    def explain(self, error: Exception, table: TableName) -> CDCError:
        # The log does not show that an enum has a new label.
        source = self.job.peer
        if isinstance(error, psycopg.errors.InvalidTextRepresentation) and isinstance(
            source, PostgresPeer
        ):
            with self.job.reader() as reader:
                types = [column.type for column in reader.describe(table).columns]
            if source.copy_types(types, self.peer):
                return OffsetStoreUnavailable(f"Added an enum's new label for {table}; going on.")
        return super().explain(error, table)

    def drop(self) -> None:
        if self.job.two_way:
            with self.peer.connect() as connection:
                connection.rows(
                    "SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin"
                    " WHERE roname = %s",
                    [self._origin],
                )

    @cached_property
    def _origin(self) -> str:
        """Says where a change came from. The rest keeps it unique among a server's databases."""
        return _origin_prefix(self.job.peer.identity) + digest(self.peer.identity, self.job.name)


def _origin_prefix(identity: str) -> str:
    return f"cdc_engine_{digest(identity)}_"
