"""What the SQL stores share: one table of records, and the transaction that handlers can join.

Handlers get a connection of their own, so that their open transaction never delays the lease.
Each handler call that asks for it runs under a savepoint, so a failed call leaves nothing behind.
"""

from __future__ import annotations

import copy
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, ClassVar, Generic, Self, TypeVar

from cdc_engine.errors import CDCError, ConfigurationError, OffsetStoreError
from cdc_engine.offsets.base import Record, SharedStore

Connection = TypeVar("Connection")

# A store, and the twin that stands in for it in this context.
_apart: ContextVar[tuple[Any, Any]] = ContextVar("apart", default=(None, None))


class SqlStore(SharedStore, Generic[Connection]):
    """Records live in a table with the columns `name`, `version` and `state`."""

    table: ClassVar[str] = "cdc_engine.offsets"
    placeholder: ClassVar[str] = "%s"
    insert_if_absent: ClassVar[str] = "INSERT INTO {} VALUES (?, ?, ?) ON CONFLICT DO NOTHING"

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._own: Connection | None = None
        self._shared: Connection | None = None
        self.in_transaction = False
        self.in_savepoint = False
        self.admit: Callable[[], None] = _refuse
        """For the engine: raises unless the caller may join the transaction."""

    @abstractmethod
    def _connect(self, for_handlers: bool) -> Connection:
        """A DB-API connection in autocommit mode, with the table created."""

    @abstractmethod
    def _explain(self, error: Exception) -> CDCError:
        """A driver's error as `OffsetStoreUnavailable`, or as another error with its fix."""

    def _begin(self, connection: Connection) -> None:
        self._execute(connection, "BEGIN")

    def _execute(self, connection: Any, query: str, values: Sequence[Any] = ()) -> Any:
        cursor = connection.cursor()
        cursor.execute(query.format(self.table).replace("?", self.placeholder), values)
        return cursor

    def read(self, key: str) -> Record | None:
        with self._own_connection() as connection:
            query = "SELECT state, version FROM {} WHERE name = ?"
            rows = self._execute(connection, query, [key]).fetchall()
        return Record(bytes(rows[0][0]), rows[0][1]) if rows else None

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        with self._own_connection() as connection:
            return self._swap(connection, key, expected, record)

    def delete(self, key: str) -> None:
        with self._own_connection() as connection:
            self._execute(connection, "DELETE FROM {} WHERE name = ?", [key])

    def close(self) -> None:
        with self._lock:
            _close(self._own)
            self._own = None

    def connection(self) -> Connection:
        """Inside a handler: a connection whose writes commit together with the position.

        Ask for it in every call, and leave committing and rolling back to the engine.
        """
        original, twin = _apart.get()
        if original is self:
            stand_in: Connection = twin.connection()
            return stand_in
        self.admit()
        with self._explained():
            if self._shared is None:
                self._shared = self._connect(for_handlers=True)
            self._ensure_transaction(self._shared)
            if not self.in_savepoint:
                self._execute(self._shared, "SAVEPOINT cdc_engine_call")
                self.in_savepoint = True
        return self._shared

    @contextmanager
    def apart(self) -> Iterator[Self]:
        """For replays: in this context, `connection()` joins the yielded twin's transaction."""
        twin = copy.copy(self)
        SqlStore.__init__(twin)
        twin.admit = lambda: None
        token = _apart.set((self, twin))
        try:
            yield twin
        finally:
            _apart.reset(token)
            twin.abandon()
            twin.close()

    def joined(self) -> Self:
        """For `on_error`: this store, inside the handlers' transaction if they use one."""
        if self._shared is None:
            return self
        with self._explained():
            self._ensure_transaction(self._shared)
        twin = copy.copy(self)
        twin._lock, twin._own = threading.RLock(), self._shared
        return twin

    def end_call(self, keep: bool) -> None:
        """For the engine: keep or undo the writes of the handler call that just ended."""
        with self._explained():
            if not keep:
                self._execute(self._shared, "ROLLBACK TO SAVEPOINT cdc_engine_call")
            self._execute(self._shared, "RELEASE SAVEPOINT cdc_engine_call")
        self.in_savepoint = False

    def commit(self, key: str, expected: str | None, record: Record) -> bool:
        """For the engine: `swap` inside the handlers' transaction, and commit only if it held."""
        with self._explained():
            assert self._shared is not None
            if not self._swap(self._shared, key, expected, record):
                return False
            self._execute(self._shared, "COMMIT")
        self.in_transaction = False
        return True

    def abandon(self) -> None:
        """For the engine: drop the handlers' connection, and with it all uncommitted writes."""
        self.admit = _refuse
        _close(self._shared)
        self._shared = None
        self.in_transaction = self.in_savepoint = False

    def _ensure_transaction(self, connection: Connection) -> None:
        if not self.in_transaction:
            self.in_transaction = True
            self._begin(connection)

    def _swap(self, connection: Connection, key: str, expected: str | None, record: Record) -> bool:
        if expected is None:
            query, values = self.insert_if_absent, [key, record.version, record.value]
        else:
            query = "UPDATE {} SET version = ?, state = ? WHERE name = ? AND version = ?"
            values = [record.version, record.value, key, expected]
        return bool(self._execute(connection, query, values).rowcount == 1)

    @contextmanager
    def _own_connection(self) -> Iterator[Connection]:
        with self._lock, self._explained():
            if self._own is None:
                self._own = self._connect(for_handlers=False)
            try:
                yield self._own
            except BaseException:
                self.close()
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (ConfigurationError, OffsetStoreError):
            raise
        except Exception as error:
            raise self._explain(error) from None


def _refuse() -> None:
    raise ConfigurationError(
        "store.connection() works only inside a handler of a running engine that was given this "
        "store as offsets=. Give each engine a store object of its own."
    )


def refuse_to_end(*arguments: object) -> None:
    """Stands in for a handler connection's `commit` and `rollback`."""
    raise ConfigurationError(
        "A handler may not commit or roll back store.connection(), also not by a with block: the "
        "engine commits it together with the position."
    )


def _close(connection: Any) -> None:
    with suppress(Exception):
        connection.close()
