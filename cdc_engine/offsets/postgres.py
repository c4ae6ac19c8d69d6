"""Positions in a PostgreSQL table. It keeps no session state, so it works through a pooler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

import psycopg

from cdc_engine.errors import (
    CDCError,
    ConfigurationError,
    OffsetStoreError,
    OffsetStoreUnavailable,
    SourceUnavailable,
)
from cdc_engine.offsets.base import STORE_TIMEOUT, Record
from cdc_engine.offsets.sql import SqlStore, refuse_to_end
from cdc_engine.sources.postgres.connection import (
    Connection,
    Server,
    give_up_after,
    may_pass,
    quote,
)

_CREATE_TABLE: Final = (
    "CREATE TABLE IF NOT EXISTS cdc_engine.offsets"
    " (name text PRIMARY KEY, version text NOT NULL, state bytea NOT NULL)"
)
_SURVEY: Final = """
SELECT n.oid IS NOT NULL, c.oid IS NOT NULL,
       coalesce(has_schema_privilege(n.oid, CASE WHEN c.oid IS NULL THEN 'CREATE' ELSE 'USAGE' END),
                has_database_privilege(current_database(), 'CREATE'))
       AND coalesce(has_table_privilege(c.oid, 'UPDATE'), true),
       current_setting('transaction_read_only')::bool, current_setting('synchronous_commit') = 'off'
  FROM (SELECT) one LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = 'cdc_engine'
  LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = 'offsets'
"""
_ELSEWHERE: Final = 'Or keep the position elsewhere, as with offsets="sqlite:///offsets.db".'
# A frozen owner's open transaction must not hold its row locks against the next owner for ever.
_IDLE_IN_TRANSACTION: Final = "30s"


class PostgresStore(SqlStore[Connection]):
    """Keeps the table `cdc_engine.offsets`. Further keyword arguments go to libpq."""

    def __init__(
        self, url: str | Server, *, password: str | Callable[[], str] | None = None, **libpq: Any
    ) -> None:
        super().__init__()
        self._server = url if isinstance(url, Server) else Server(url, password, **libpq)
        self._commits_lazily = False

    def __repr__(self) -> str:
        return f"PostgresStore({self._server.shown!r})"

    def _connect(self, for_handlers: bool) -> Connection:
        connection = self._server.connect(fallback_application_name="cdc_engine offsets")
        try:
            if for_handlers:
                self._server.watch(connection)
                vars(connection).update(commit=refuse_to_end, rollback=refuse_to_end)
            else:
                connection.on_silence = give_up_after(STORE_TIMEOUT)
                self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: Connection) -> None:
        has_schema, has_table, allowed, read_only, self._commits_lazily = connection.rows(_SURVEY)[
            0
        ]
        role = quote(connection.info.user)
        if read_only:
            raise ConfigurationError(
                f"{self._server.shown} is read-only, so it cannot hold the position. Pass offsets= "
                f"the URL of a database that this role can write to. {_ELSEWHERE}"
            )
        if not allowed:
            grant = f"CREATE SCHEMA cdc_engine AUTHORIZATION {role};"
            if has_schema:
                grant = (
                    f"GRANT USAGE, CREATE ON SCHEMA cdc_engine TO {role}; GRANT SELECT, INSERT, "
                    f"UPDATE, DELETE ON ALL TABLES IN SCHEMA cdc_engine TO {role};"
                )
            raise ConfigurationError(
                f"The role cannot store its position. Run: {grant} {_ELSEWHERE}"
            )
        if not has_table:
            with connection.transaction():
                connection.rows("SELECT pg_advisory_xact_lock(hashtext('cdc_engine.offsets'))")
                if not has_schema:
                    connection.rows("CREATE SCHEMA IF NOT EXISTS cdc_engine")
                connection.rows(_CREATE_TABLE)

    def _begin(self, connection: Connection) -> None:
        connection.rows(
            f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_IN_TRANSACTION}'"
        )

    def _swap(self, connection: Connection, key: str, expected: str | None, record: Record) -> bool:
        if not self._commits_lazily:
            return super()._swap(connection, key, expected, record)
        # The server is told of a position once it is saved, so the save must survive a crash.
        with connection.transaction():
            connection.rows("SET LOCAL synchronous_commit = on")
            return super()._swap(connection, key, expected, record)

    def _explain(self, error: Exception) -> CDCError:
        said = f"{self!r}: {' '.join(str(error).split())}"
        if isinstance(error, SourceUnavailable) or (
            isinstance(error, psycopg.Error)
            and (may_pass(error) or error.sqlstate in ("23505", "25006", "42P06", "42P07"))
        ):
            return OffsetStoreUnavailable(said)
        return OffsetStoreError(said)


class SourceStore(PostgresStore):
    """The default store, in the source's own database."""

    def __init__(self, server: Server, publication: str | None) -> None:
        super().__init__(server)
        self._publication = publication
        self._checked = False

    def _prepare(self, connection: Connection) -> None:
        query = "SELECT pubname::text FROM pg_publication WHERE puballtables AND pubname <> %s"
        if not self._checked and (other := connection.value(query, [self._publication or ""])):
            raise ConfigurationError(
                f"The publication {other!r} is for all tables, so a table for our position would "
                "reach its subscribers and could stop them. If that is harmless, pass this "
                f"database's URL as offsets= too. {_ELSEWHERE}"
            )
        super()._prepare(connection)
        self._checked = True
