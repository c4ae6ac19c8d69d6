"""Positions in a table on a MySQL or MariaDB server."""

from __future__ import annotations

from ssl import SSLContext
from typing import TYPE_CHECKING, Any, Final

import pymysql
from pymysql.constants import CLIENT

from cdc_engine.errors import (
    CDCError,
    ConfigurationError,
    OffsetStoreError,
    OffsetStoreUnavailable,
    SourceUnavailable,
)
from cdc_engine.offsets.base import STORE_TIMEOUT, Record
from cdc_engine.offsets.sql import SqlStore, refuse_to_end
from cdc_engine.sources.mysql import failures
from cdc_engine.sources.mysql.address import Address, Password
from cdc_engine.tables import OWN_NAMESPACE

if TYPE_CHECKING:
    Connection = pymysql.Connection[Any]
else:
    Connection = pymysql.Connection

_COLUMNS: Final = (
    "name VARBINARY(1280) PRIMARY KEY, version VARCHAR(255) CHARACTER SET utf8mb4"
    " COLLATE utf8mb4_bin NOT NULL, state LONGBLOB NOT NULL"
)
_READ_ONLY: Final = (1290, 1792, 1836)
_NO_SAVEPOINT: Final = 1305
_TOO_LARGE: Final = 1153
# Below STORE_TIMEOUT, so that the server gives up first and no write outlives its call.
_LOCK_WAITS: Final = "SET innodb_lock_wait_timeout = 4, lock_wait_timeout = 4"


class MySQLStore(SqlStore[Connection]):
    """Keeps the table `cdc_engine.offsets`.

    The whole server shares that table, so names are kept apart by the URL's database.
    """

    insert_if_absent = "INSERT IGNORE INTO {} VALUES (?, ?, ?)"

    def __init__(
        self, url: str, *, password: Password | None = None, ssl: SSLContext | None = None
    ) -> None:
        super().__init__()
        self._address = Address(url, password, ssl)
        self._scope = (self._address.database or "").replace("/", "//") + "/"
        self._has_written = False

    def __repr__(self) -> str:
        return f"MySQLStore({self._address.shown!r})"

    def read(self, key: str) -> Record | None:
        return super().read(self._scope + key)

    def delete(self, key: str) -> None:
        super().delete(self._scope + key)

    def _swap(self, connection: Connection, key: str, expected: str | None, record: Record) -> bool:
        swapped = super()._swap(connection, self._scope + key, expected, record)
        self._has_written = True
        return swapped

    def _execute(self, connection: Any, query: str, values: Any = ()) -> Any:
        # The store's own statements time out. A handler's take as long as they need.
        connection._read_timeout = STORE_TIMEOUT
        try:
            return super()._execute(connection, query, values)
        finally:
            connection._read_timeout = None

    def _connect(self, for_handlers: bool) -> Connection:
        connection = self._address.login(STORE_TIMEOUT, client_flag=CLIENT.FOUND_ROWS)
        try:
            if for_handlers:
                for method in ("begin", "commit", "rollback"):
                    setattr(connection, method, refuse_to_end)
            else:
                self._execute(connection, _LOCK_WAITS)
            self._ensure_table(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _ensure_table(self, connection: Connection) -> None:
        try:
            self._execute(connection, "SELECT 1 FROM {} LIMIT 0")
        except pymysql.Error as error:
            if error.args[0] not in failures.NO_SUCH_TABLE:
                raise
            self._execute(connection, f"CREATE DATABASE IF NOT EXISTS {OWN_NAMESPACE}")
            options = "ENGINE=InnoDB ROW_FORMAT=DYNAMIC"
            self._execute(connection, f"CREATE TABLE IF NOT EXISTS {{}} ({_COLUMNS}) {options}")

    def _explain(self, error: Exception) -> CDCError:
        failure = failures.from_driver(error, self._address)
        code = failure.code if isinstance(failure, failures.Refused) else 0
        if isinstance(failure, SourceUnavailable):
            return OffsetStoreUnavailable(f"{self!r}: {failure}")
        if code == _NO_SAVEPOINT:
            return OffsetStoreUnavailable(
                "The transaction of store.connection() ended inside a handler. A deadlock does "
                "that, and so do COMMIT, ROLLBACK and DDL, which handlers must not run there."
            )
        if code in _READ_ONLY and self._has_written:  # A failover makes the old primary read-only.
            return OffsetStoreUnavailable(f"{self!r}: {failure}")
        if code in _READ_ONLY:
            return ConfigurationError(
                f"{self._address} is read-only, so the position cannot be kept there. Pass "
                "offsets= the URL of its primary, or another store."
            )
        if code == 1142 or (code == 1044 and f"'{OWN_NAMESPACE}'" in str(error)):
            return ConfigurationError(
                f"This user cannot keep its position in {self.table}. Run: GRANT CREATE, SELECT, "
                f"INSERT, UPDATE, DELETE ON {OWN_NAMESPACE}.* TO '{self._address.user}'; "
                "or pass offsets= another store."
            )
        if code == _TOO_LARGE:
            return ConfigurationError(f"{failure} Raise max_allowed_packet on the server.")
        if code and code not in failures.LOGIN_FIXES:
            return OffsetStoreError(f"{self!r} cannot be used: {failure}")
        return failure
