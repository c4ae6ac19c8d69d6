"""MySQL or MariaDB as a target.

DDL commits the open transaction there, so it runs on another connection. Columns that we create
compare text by its bytes: otherwise the keys "a" and "A" would be one row.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Final, NoReturn

import pymysql
from pymysql.cursors import SSCursor

from cdc_engine.errors import ConfigurationError, OffsetStoreUnavailable, SourceUnavailable
from cdc_engine.offsets.base import STORE_TIMEOUT
from cdc_engine.offsets.mysql import Connection, MySQLStore
from cdc_engine.sinks.replication.kinds import NUMBERS, Kind, as_text, mysql_kind
from cdc_engine.sinks.replication.peers import Peer
from cdc_engine.sinks.replication.replica import Job, TargetError
from cdc_engine.sinks.replication.target import Field, Rows, SqlTarget, TargetTable
from cdc_engine.sources.mysql import failures
from cdc_engine.sources.mysql.address import Address
from cdc_engine.sources.mysql.connection import quoted
from cdc_engine.tables import OWN_NAMESPACE, TableName
from cdc_engine.values import load_json

_TYPES: Final = {
    "bool": "BOOLEAN",
    "money": "DECIMAL(25, 6)",
    "float32": "DOUBLE",
    "float64": "DOUBLE",
    "uuid": "CHAR(36)",
    "date": "DATE",
    "time": "TIME(6)",
    "datetime": "DATETIME(6)",
    "instant": "DATETIME(6)",
    "json": "JSON",
}
_INTEGERS: Final = {16: "SMALLINT", 32: "INT", 64: "BIGINT"}
_SESSION: Final = (
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES',"
    " time_zone = '+00:00', foreign_key_checks = 0, explicit_defaults_for_timestamp = 1,"
    " sql_safe_updates = 0, sql_notes = 1"
)
_OF_TABLE: Final = "WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s"
_COLUMNS: Final = f"""
SELECT COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE = 'NO', GENERATION_EXPRESSION <> ''
  FROM information_schema.COLUMNS {_OF_TABLE} ORDER BY ORDINAL_POSITION
"""
_KEYS: Final = f"""
SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS {_OF_TABLE} AND NOT NON_UNIQUE
 ORDER BY INDEX_NAME <> 'PRIMARY'
"""
_KEY_CHARACTERS: Final = 720  # Of InnoDB's 3,072 bytes, this leaves room for a few numbers.
_SHORT_TEXT: Final = 255
_STATEMENT_CHARACTERS: Final = 250_000
_DUPLICATE, _NULL_KEY, _TRUNCATED = 1062, 1048, 1265
_LONG_NUMBER: Final = re.compile(r"[\d.]{16}|\d[eE]")


class MySQLPeer(Peer):
    def __init__(self, address: Address) -> None:
        self._address = address
        self.home = address.database

    def _identify(self) -> str:
        with self._cursor() as cursor:
            cursor.execute("SELECT @@hostname, @@port, DATABASE()")
            return "/".join(map(str, cursor.fetchone()))

    def stored(self, namespace: str, key: str) -> bytes | None:
        with self._cursor() as cursor:
            try:
                name = f"{namespace.replace('/', '//')}/{key}"
                cursor.execute("SELECT state FROM cdc_engine.offsets WHERE name = %s", [name])
            except pymysql.Error as error:
                if error.args[0] not in (*failures.NO_SUCH_TABLE, *failures.DENIED):
                    raise
                return None
            return next((bytes(state) for (state,) in cursor), None)

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            with closing(self._address.login(STORE_TIMEOUT)) as connection:
                yield connection.cursor()
        except pymysql.Error as error:
            raise failures.from_driver(error, self._address) from None


class _Store(MySQLStore):
    longest_statement = 0

    def _connect(self, for_handlers: bool) -> Connection:
        connection = super()._connect(for_handlers)
        if for_handlers:
            self._execute(connection, _SESSION)
            self._execute(connection, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            query = "SELECT @@max_allowed_packet"
            self.longest_statement = self._execute(connection, query).fetchone()[0]
        return connection


class MySQLTarget(SqlTarget):
    driver_errors = (pymysql.Error,)
    store: _Store

    def __init__(self, url: str, job: Job) -> None:
        super().__init__(job)
        self._address = Address(url)
        if not self._address.database:
            raise ConfigurationError("Name the target's database, as in mysql://user@host/copy.")
        self._database = self._address.database
        self.peer = MySQLPeer(self._address)
        self.store = _Store(url)

    def quote(self, *names: str) -> str:
        return ".".join(map(quoted, names))

    def name_for(self, table: TableName) -> TableName:
        return TableName(self._database, self._flat_name(table))

    def stale_name(self, digest: str) -> TableName:
        return TableName(OWN_NAMESPACE, f"stale_{digest}")

    def describe(self, table: TableName) -> TargetTable | None:
        if not (rows := self.run(_COLUMNS, list(table))):
            return None
        fields = [
            Field(name, type, mysql_kind(type), bool(required), bool(generated))
            for name, type, required, generated in rows
        ]
        keys: dict[str, set[str]] = {}
        for index, column in self.run(_KEYS, list(table)):
            keys.setdefault(index, set()).add(column)
        return TargetTable(table, fields, list(map(frozenset, keys.values())))

    def type_for(self, kind: Kind, spelled: str, key_columns: int) -> str:
        family, size, scale, _ = kind
        from_mysql = spelled and self.job.source.kind == "mysql"
        if from_mysql and family not in ("text", "uuid", "bytes"):
            return spelled
        if family == "int":
            return next(type for bits, type in _INTEGERS.items() if bits >= (size or 0))
        if family == "decimal":
            fits = size and scale is not None and 0 <= scale <= min(size, 30) and size <= 65
            return f"DECIMAL({size}, {scale})" if fits else "DECIMAL(65, 30)"
        if family in _TYPES and not (key_columns and family == "json"):
            return _TYPES[family]
        varying, unbounded = (
            ("VARBINARY", "LONGBLOB") if family == "bytes" else ("VARCHAR", "LONGTEXT")
        )
        if key_columns:
            return f"{varying}({min(size or _KEY_CHARACTERS, _KEY_CHARACTERS // key_columns)})"
        if from_mysql and family == "bytes" and not re.search("binary|blob", spelled):
            return spelled  # A geometry.
        return f"{varying}({size})" if size and size <= _SHORT_TEXT else unbounded

    def adapter(self, field: Field) -> Callable[[Any], Any]:
        return _adapt_number if field.kind.family in NUMBERS else _adapt

    def check_text(self, field: Field) -> Callable[[str], None] | None:
        return _check_json if field.kind.family == "json" else None

    def exact(self, field: Field, alias: str) -> str:
        column = f"{alias}.{quoted(field.name)}"
        # A FLOAT's own text has only six digits.
        return f"CAST({column}{' + 0e0' * (field.kind.family == 'float32')} AS BINARY)"

    def prepare(self, table: TargetTable) -> None:
        query = f"SELECT ENGINE FROM information_schema.TABLES {_OF_TABLE}"
        if self.run(query, list(table.name))[0][0] in ("MyISAM", "Aria", "MEMORY"):
            raise ConfigurationError(
                f"The target's {table.name} has no transactions. Run there: ALTER TABLE "
                f"{self.sql(table)} ENGINE = InnoDB;"
            )

    def create(self, table: TableName, types: dict[str, str], key: Sequence[str]) -> None:
        options = f"ENGINE = InnoDB ROW_FORMAT = DYNAMIC COLLATE {self._binary_collation}"
        self._define(f"{self._create_sql(table, types, key)} {options}")

    def add_columns(self, table: TargetTable, types: dict[str, str]) -> None:
        columns = ", ".join(f"ADD {quoted(name)} {type}" for name, type in types.items())
        self._alter(f"ALTER TABLE {self.sql(table)} {columns}", table.name)

    def create_stale(self, name: TableName, table: TargetTable, key: Sequence[Field]) -> None:
        if not (stale := self.describe(name)):
            columns = self.listed(key)
            self._define(
                f"CREATE TABLE {quoted(name)} (PRIMARY KEY ({columns})) ENGINE = InnoDB"
                f" SELECT {columns} FROM {self.sql(table)} LIMIT 0"
            )
        elif {(f.name, f.kind) for f in stale.fields} == {(f.name, f.kind) for f in key}:
            self.clear(stale)
        else:
            self._alter(f"DROP TABLE {quoted(name)}", table.name)

    def drop_stale(self, stale: TargetTable) -> None:
        self.clear(stale)  # It stays, since DROP would take effect before the sweep is committed.

    def sweep(self, table: TargetTable, stale: TargetTable) -> None:
        self._delete_matches(table, stale.name, stale.fields)

    def insert(self, table: TableName, fields: Sequence[Field], rows: Rows) -> None:
        self._insert(table, fields, rows, "")

    def upsert(
        self, table: TargetTable, fields: Sequence[Field], key: Sequence[Field], rows: Rows
    ) -> None:
        # This clause fires for any unique index, so it is made to fail unless the key is the same.
        names = [quoted(field.name) for field in key]
        same = " AND ".join(f"CAST({n} AS BINARY) = CAST(VALUES({n}) AS BINARY)" for n in names)
        updates = [f"{names[0]} = IF({same}, {names[0]}, NULL)"]
        updates += [f"{quoted(f.name)} = VALUES({quoted(f.name)})" for f in fields if f not in key]
        self._insert(table.name, fields, rows, f" ON DUPLICATE KEY UPDATE {', '.join(updates)}")

    def delete(self, table: TargetTable, key: Sequence[Field], rows: Rows) -> None:
        self._delete_matches(table, self.stage(table, key, rows), key)

    def delete_one_each(self, table: TargetTable, fields: Sequence[Field], rows: Rows) -> None:
        for row in rows:
            stage = quoted(self.stage(table, fields, [row]))
            forms = ", ".join(self.exact(field, "s") for field in fields)
            wanted = self.run(f"SELECT {forms} FROM {stage} s")[0]
            same = " AND ".join(
                f"{self.exact(field, self.sql(table))} <=> {self._literal(value)}"
                for field, value in zip(fields, wanted, strict=True)
            )
            self.run(f"DELETE FROM {self.sql(table)} WHERE {same} LIMIT 1")

    def stage(self, table: TargetTable, fields: Sequence[Field], rows: Rows) -> TableName:
        name = TableName(self._database, self._stage_name(table, fields))
        try:
            self.run(f"DELETE FROM {quoted(name)}")
        except pymysql.Error as error:
            if error.args[0] not in failures.NO_SUCH_TABLE:
                raise
            empty = f"SELECT {self.listed(fields)} FROM {self.sql(table)} LIMIT 0"
            self.run(f"CREATE TEMPORARY TABLE {quoted(name)} ENGINE = InnoDB {empty}")
        self.insert(name, fields, rows)
        return name

    def stream(self, query: str) -> Iterator[tuple[Any, ...]]:
        with self.db.cursor(SSCursor) as cursor:
            cursor.execute(query)
            yield from cursor

    def ignores_case_of_tables(self) -> bool:
        return bool(self.run("SELECT @@lower_case_table_names")[0][0])

    def is_collision(self, error: Exception) -> bool:
        return error.args[0] in (_DUPLICATE, _NULL_KEY)

    def may_pass(self, error: Exception) -> bool:
        return isinstance(failures.from_driver(error, self._address), SourceUnavailable)

    def said(self, error: Exception) -> str:
        return str(error.args[-1])

    @property
    def _binary_collation(self) -> str:
        return "utf8mb4_nopad_bin" if "MariaDB" in self.db.server_version else "utf8mb4_0900_bin"

    def _define(self, statement: str) -> None:
        with closing(self.connect()) as connection:
            connection.cursor().execute(statement)

    def _alter(self, statement: str, table: TableName) -> NoReturn:
        """It would wait for our own transaction, so that is given up and made again."""
        self.store.abandon()
        self._define(statement)
        raise OffsetStoreUnavailable(f"Reconnecting after a change to the columns of {table}.")

    def _delete_matches(self, table: TargetTable, keys: TableName, key: Sequence[Field]) -> None:
        same = " AND ".join(
            f"t.{quoted(f.name)} = s.{quoted(f.name)}"
            f" AND {self.exact(f, 't')} = {self.exact(f, 's')}"
            for f in key
        )
        self.run(f"DELETE t FROM {quoted(keys)} s JOIN {self.sql(table)} t ON {same}")

    def _literal(self, value: Any) -> str:
        return (
            f"_binary X'{value.hex()}'" if isinstance(value, bytes) else str(self.db.escape(value))
        )

    def _insert(self, table: TableName, fields: Sequence[Field], rows: Rows, ending: str) -> None:
        start = f"INSERT INTO {quoted(table)} ({self.listed(fields)}) VALUES "
        pending: list[str] = []
        size = 0
        for row in rows:
            text = f"({','.join(map(self._literal, row))})"
            if pending and size + len(text) > _STATEMENT_CHARACTERS:
                self._send(start + ",".join(pending) + ending)
                pending, size = [], 0
            pending.append(text)
            size += len(text)
        self._send(start + ",".join(pending) + ending)

    def _send(self, statement: str) -> None:
        if (size := len(statement.encode())) >= self.store.longest_statement:
            raise TargetError(
                f"A row takes {size:,} bytes as SQL. Raise max_allowed_packet on the target."
            )
        cursor = self.db.cursor()
        cursor.execute(statement)
        # Even in strict mode, some values are cut with only a note.
        for _, code, message in self.db.show_warnings() if cursor.warning_count else ():
            if code == _TRUNCATED:
                raise pymysql.DataError(code, message)


def _adapt(value: Any) -> Any:
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value if isinstance(value, str | bytes | int) else as_text(value)


def _adapt_number(value: Any) -> Any:
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        raise ValueError(f"MySQL has no {value}")
    return value if isinstance(value, float) else _adapt(value)


def _check_json(text: str) -> None:
    pending = [load_json(text.encode())] if _LONG_NUMBER.search(text) else []
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, Decimal) or (type(value) is int and not -(2**63) <= value < 2**64):
            raise ValueError("a number in it would be rounded")
