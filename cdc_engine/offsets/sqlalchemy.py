"""Positions in the database of a SQLAlchemy engine, in the same table as the other SQL stores.

Its connections leave the engine's pool and run in the driver's autocommit mode, so that the
store's own BEGIN and COMMIT mean the same on every driver and under every engine option.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from cdc_engine import urls
from cdc_engine.errors import CDCError, ConfigurationError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets import sqlite
from cdc_engine.offsets.base import Record
from cdc_engine.offsets.deadline import in_time
from cdc_engine.tables import OWN_NAMESPACE

try:
    import sqlalchemy as sa
except ImportError:
    raise ConfigurationError(
        'The SQLAlchemy store needs an extra: pip install ".[sqlalchemy]" in the checkout.'
    ) from None

_COLUMNS: Final = {
    "sqlite": sqlite.COLUMNS,
    "postgresql": "name text PRIMARY KEY, version text NOT NULL, state bytea NOT NULL",
    "mysql": "name VARBINARY(1280) PRIMARY KEY, version VARCHAR(255) CHARACTER SET utf8mb4"
    " COLLATE utf8mb4_bin NOT NULL, state LONGBLOB NOT NULL",
}
_REFUSALS: Final = {
    "permission denied|command denied|denied .* to database": (
        f"Let this user create, read and write the table {OWN_NAMESPACE}.offsets."
    ),
    "authentication failed|no password supplied|pg_hba|access denied|unknown database"
    '|(database|role) "[^"]*" does not exist': "Check the engine's URL.",
}
# As in PostgresStore: a frozen owner loses its locks, and a save survives a crash.
_POSTGRES_SETTINGS: Final = (
    "SELECT set_config('idle_in_transaction_session_timeout', '30s', true), CASE WHEN"
    " current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on',"
    " true) END"
)


class SQLAlchemyStore(sqlite.LeaseBesideFile[sa.Connection]):
    """On PostgreSQL, MySQL, MariaDB or SQLite. `Session(store.connection())` works too."""

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__()
        if not isinstance(engine, sa.Engine) or engine.dialect.is_async:
            raise ConfigurationError(
                "SQLAlchemyStore takes a synchronous engine, as from sqlalchemy.create_engine()."
            )
        self._engine = engine
        self._dialect = engine.dialect.name.replace("mariadb", "mysql")
        if self._dialect not in _COLUMNS:
            raise ConfigurationError(
                f"SQLAlchemyStore works on PostgreSQL, MySQL and SQLite, not on {self._dialect}."
            )
        database = engine.url.database or ""
        if self._dialect == "sqlite" and (
            not database or ":memory:" in database or engine.url.query.get("mode") == "memory"
        ):
            raise ConfigurationError("SQLite needs a file here. For tests, use MemoryStore().")
        if isinstance(engine.pool, sa.StaticPool | sa.SingletonThreadPool):
            raise ConfigurationError("The store needs connections of its own: drop poolclass=.")
        # One MySQL server has one table for all its databases.
        self._scope = database.replace("/", "//") + "/" if self._dialect == "mysql" else ""
        if self._dialect == "sqlite":
            self._use_file(Path(database.removeprefix("file:")))
        self._commits_lazily = False
        self._outer: sa.NestedTransaction | None = None

    def __repr__(self) -> str:
        return f"SQLAlchemyStore({urls.redact(self._engine.url.render_as_string(False))!r})"

    def read(self, key: str) -> Record | None:
        return super().read(self._scope + key)

    def delete(self, key: str) -> None:
        super().delete(self._scope + key)

    def end_call(self, keep: bool) -> None:
        connection, outer = self._shared, self._outer
        assert connection is not None and outer is not None
        if connection.invalidated:
            raise OffsetStoreUnavailable(f"{self!r} lost the connection of the handlers.")
        if connection.closed or not outer.is_active:
            raise ConfigurationError(sqlite.ENDED_BY_HANDLER)
        with self._explained():  # The savepoints of sessions that were left open.
            while (inner := connection.get_nested_transaction()) and inner is not outer:
                if keep and inner.is_active:
                    inner.commit()
                else:
                    inner.rollback()
        super().end_call(keep)

    def _swap(self, connection: Any, key: str, expected: str | None, record: Record) -> bool:
        if not self._commits_lazily or connection is self._shared:
            return super()._swap(connection, self._scope + key, expected, record)
        self._execute(connection, "BEGIN")
        self._execute(connection, _POSTGRES_SETTINGS)
        swapped = super()._swap(connection, self._scope + key, expected, record)
        self._execute(connection, "COMMIT")
        return swapped

    def _begin(self, connection: sa.Connection) -> None:
        if not connection.in_transaction():
            connection.begin()  # On SQLite, applications often have this event run BEGIN.
        if self._dialect != "sqlite":
            self._execute(connection, "BEGIN")
        elif not _driver(connection).in_transaction:
            self._execute(connection, "BEGIN IMMEDIATE")
        if self._dialect == "postgresql":
            self._execute(connection, _POSTGRES_SETTINGS)
        # Inside a savepoint, a Session commits and rolls back only a savepoint of its own.
        self._outer = connection.begin_nested()

    def commit(self, key: str, expected: str | None, record: Record) -> bool:
        with self._explained():
            assert self._outer is not None
            self._outer.commit()
        return super().commit(key, expected, record)

    def _execute(self, connection: Any, query: str, values: Sequence[Any] = ()) -> Any:
        if self._shared and connection is self._shared:
            return self._send(connection, query, values)
        try:
            return in_time(lambda: self._send(connection, query, values), connection.invalidate)
        except TimeoutError:
            self._own = None  # Closing it would wait for the call.
            raise

    def _send(self, connection: sa.Connection, query: str, values: Sequence[Any] = ()) -> Any:
        if self._dialect == "sqlite":
            query = query.format(sqlite.SQLiteStore.table)
        else:
            if self._dialect == "mysql" and query == self.insert_if_absent:
                query = "INSERT IGNORE INTO {} VALUES (?, ?, ?)"
            query = query.format(self.table).replace("?", "%s")
        cursor = _driver(connection).cursor()
        cursor.execute(query, tuple(values))
        return cursor

    def _connect(self, for_handlers: bool) -> sa.Connection:
        connection = in_time(self._open)
        if for_handlers:
            sa.event.listen(connection, "commit", _refuse_commit)
        return connection

    def _open(self) -> sa.Connection:
        connection = self._engine.connect()
        try:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.detach()
            driver = _driver(connection)
            if self._dialect == "sqlite":
                if getattr(driver, "autocommit", None) is False:  # It overrides the level.
                    driver.autocommit = True
                self._send(connection, "PRAGMA synchronous = EXTRA")
            elif self._dialect == "postgresql":
                if hasattr(driver, "prepare_threshold"):  # A pooler cannot follow psycopg's.
                    driver.prepare_threshold = None
                setting = self._send(connection, "SHOW synchronous_commit").fetchall()
                self._commits_lazily = setting[0][0] == "off"
            self._ensure_table(connection)
        except BaseException:
            connection.invalidate()
            raise
        return connection

    def _ensure_table(self, connection: sa.Connection) -> None:
        refused = self._engine.dialect.loaded_dbapi.Error

        def exists() -> bool:
            with suppress(refused):
                self._send(connection, "SELECT 1 FROM {} LIMIT 0").fetchall()
                return True
            return False

        if exists():
            return
        if self._dialect != "sqlite":
            with suppress(refused):  # It may exist, for a user who could not have created it.
                self._send(connection, f"CREATE SCHEMA IF NOT EXISTS {OWN_NAMESPACE}")
        options = "ENGINE=InnoDB ROW_FORMAT=DYNAMIC" if self._dialect == "mysql" else ""
        try:
            columns = _COLUMNS[self._dialect]
            self._send(connection, f"CREATE TABLE IF NOT EXISTS {{}} ({columns}) {options}")
        except refused as error:
            if "does not exist" in str(error):
                raise ConfigurationError(
                    f"{self!r} cannot create its schema. On a writable server, run: "
                    f"CREATE SCHEMA {OWN_NAMESPACE} AUTHORIZATION {self._engine.url.username};"
                ) from None
            if not exists():  # Or another process was faster.
                raise

    def _explain(self, error: Exception) -> CDCError:
        error = getattr(error, "orig", None) or error
        if self._dialect == "sqlite" and not isinstance(error, TimeoutError):
            return sqlite.explain(error, self, self.path)
        said = f"{self!r}: {' '.join(str(error).split())}"
        for pattern, fix in _REFUSALS.items():
            if re.search(pattern, said, re.IGNORECASE):
                return ConfigurationError(f"{said}. {fix}")
        driver = self._engine.dialect.loaded_dbapi
        passing = (driver.OperationalError, driver.InterfaceError, driver.InternalError)
        if isinstance(error, (*passing, OSError, sa.exc.TimeoutError)):
            return OffsetStoreUnavailable(said)
        return OffsetStoreError(said)


def _driver(connection: sa.Connection) -> Any:
    return connection.connection.dbapi_connection


def _refuse_commit(connection: sa.Connection) -> None:
    raise ConfigurationError(sqlite.ENDED_BY_HANDLER)
