"""The position in Django's database, where handlers' ORM writes can commit with it.

The lease and plain saves use the database's built-in store. Only the handlers' transaction is
Django's: an `atomic` block on the dispatching thread that stays open over several calls.
"""

from __future__ import annotations

import copy
import sqlite3
import threading
from contextlib import closing, suppress
from typing import Any, cast

from django import db
from django.db import connections, transaction

from cdc_engine.contrib.django.databases import DjangoSource
from cdc_engine.errors import CDCError, ConfigurationError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import Record
from cdc_engine.offsets.sql import SqlStore, _apart
from cdc_engine.sources.base import Source


class DjangoStore(SqlStore[Any]):
    def __init__(self, alias: str) -> None:
        super().__init__()
        self.alias = alias
        self._database = DjangoSource(alias)
        self._built_in: tuple[Source, SqlStore[Any]] | None = None
        self._blocks: list[transaction.Atomic] = []
        self._refuse = self.admit

    def __repr__(self) -> str:
        return f"DjangoStore({self.alias!r})"

    def __copy__(self) -> DjangoStore:
        return DjangoStore(self.alias)

    @property
    def acting(self) -> DjangoStore:
        """Itself, or its twin while this context replays dead letters."""
        original, twin = _apart.get()
        return twin if original is self else self

    @property
    def is_dispatching(self) -> bool:
        return self.admit is not self._refuse

    def read(self, key: str) -> Record | None:
        return self._store().read(key)

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        return self._store().swap(key, expected, record)

    def delete(self, key: str) -> None:
        self._store().delete(key)

    def close(self) -> None:
        if self._built_in:
            self._built_in[1].close()

    def connection(self) -> Any:
        """Inside a handler: Django's connection, whose writes now commit with the position."""
        if self.acting is not self:
            return self.acting.connection()
        self.admit()
        database = connections[self.alias]
        if not self.in_savepoint and len(database.atomic_blocks) != len(self._blocks):
            raise ConfigurationError(
                "The position cannot join an atomic() block that is already open. Decorate the "
                "handler with @exactly_once."
            )
        if not self.in_transaction:
            with self._explained():
                self._enter()
                self.in_transaction = True
                if database.vendor == "postgresql":
                    # A frozen owner must not hold its row locks against the next one for ever.
                    _Joined(self.alias).rows(
                        "SET LOCAL idle_in_transaction_session_timeout = '30s'"
                    )
                elif database.vendor == "sqlite":
                    # A transaction that begins by reading cannot wait for the write lock later.
                    _Joined(self.alias).rows(f"DELETE FROM {self._store().table} WHERE 0")
        self.begin_call()
        return database

    def joined(self) -> Any:
        if not self.in_transaction:
            return self
        twin: Any = copy.copy(self._store())
        twin._lock, twin._own, twin._explain = threading.RLock(), _Joined(self.alias), self._explain
        return twin

    def begin_call(self) -> None:
        """While the transaction is open, every handler's writes are part of it."""
        if self.in_transaction and not self.in_savepoint:
            with self._explained():
                self._enter()
            self.in_savepoint = True

    def end_call(self, keep: bool) -> None:
        self.in_savepoint = False
        try:
            self._leave(keep)
        finally:
            database = connections[self.alias]
            if database.needs_rollback or database.closed_in_transaction:
                raise OffsetStoreUnavailable(
                    f"{self!r}: the handlers' transaction was lost, to a deadlock or a broken "
                    "connection. Its events are delivered again."
                )

    def commit(self, key: str, expected: str | None, record: Record) -> bool:
        with self._explained():
            if not self._store()._swap(_Joined(self.alias), key, expected, record):
                return False
            # Marked robust: an `on_commit` callback that raised would pass for a failed commit.
            callbacks: list[Any] = connections[self.alias].run_on_commit
            callbacks[:] = [(savepoints, call, True) for savepoints, call, _ in callbacks]
            self._leave(keep=True)
        self.in_transaction = False
        return True

    def abandon(self) -> None:
        while self._blocks:
            with suppress(db.Error):
                self._leave(keep=False)
        super().abandon()
        if not connections[self.alias].in_atomic_block:
            with suppress(db.Error):
                connections[self.alias].close()

    def _enter(self) -> None:
        block = transaction.atomic(self.alias)
        block.__enter__()
        self._blocks.append(block)

    def _leave(self, keep: bool) -> None:
        self._blocks.pop().__exit__(None if keep else Exception, None, None)

    def _store(self) -> SqlStore[Any]:
        with self._lock:
            source = self._database.current()
            if self._built_in is None or self._built_in[0] is not source:
                self.close()
                self._built_in = source, cast(SqlStore[Any], source.default_store())
            return self._built_in[1]

    def _connect(self, for_handlers: bool) -> Any:
        raise NotImplementedError("Its connections are the built-in store's and Django's.")

    def _explain(self, error: Exception) -> CDCError:
        passing = db.OperationalError, db.InterfaceError, db.InternalError, sqlite3.OperationalError
        may_pass = isinstance(error, (*passing, transaction.TransactionManagementError))
        return (OffsetStoreUnavailable if may_pass else OffsetStoreError)(f"{self!r}: {error}")


class _Joined:
    """Django's connection, with what the built-in stores use of their drivers'."""

    def __init__(self, alias: str) -> None:
        self._alias = alias

    def cursor(self) -> Any:
        database = connections[self._alias]
        # SQLite's store writes ? for a value, which Django's cursor does not take.
        return (database.connection if database.vendor == "sqlite" else database).cursor()

    def rows(self, query: str) -> None:
        with closing(self.cursor()) as cursor:
            cursor.execute(query)

    def transaction(self) -> Any:
        return transaction.atomic(self._alias)
