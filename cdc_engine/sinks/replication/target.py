"""A SQL database as a target. Subclasses supply types, the catalog and bulk statements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from cdc_engine.errors import CDCError, OffsetStoreUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.offsets.base import SharedStore
from cdc_engine.offsets.sql import SqlStore
from cdc_engine.sinks.replication.kinds import Kind
from cdc_engine.sinks.replication.peers import Peer
from cdc_engine.sinks.replication.replica import Job, TargetError, digest
from cdc_engine.tables import TableName

Rows = Sequence[Sequence[Any]]


class Field(NamedTuple):
    """A column of the target."""

    name: str
    type: str
    kind: Kind
    required: bool = False
    generated: bool = False
    updatable: bool = True


@dataclass
class TargetTable:
    name: TableName
    fields: list[Field]
    keys: list[frozenset[str]]
    """The unique keys that an upsert can rely on, the primary one first."""
    only: str = ""
    """Keeps a statement off the tables that inherit from this one."""


class SqlTarget(ABC):
    driver_errors: ClassVar[tuple[type[Exception], ...]]
    folds_case: ClassVar[bool] = True
    store: SqlStore[Any]
    peer: Peer | None = None
    db: Any = None
    """The connection of the current call."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @abstractmethod
    def name_for(self, table: TableName) -> TableName: ...

    @abstractmethod
    def stale_name(self, digest: str) -> TableName: ...

    @abstractmethod
    def describe(self, table: TableName) -> TargetTable | None: ...

    @abstractmethod
    def type_for(self, kind: Kind, spelled: str, key_columns: int) -> str:
        """For a source's column. `key_columns` is the size of its key, or 0 if it is in none."""

    @abstractmethod
    def adapter(self, field: Field) -> Callable[[Any], Any]:
        """Turns any value into one that the driver takes, or raises `ValueError`."""

    @abstractmethod
    def insert(self, table: TableName, fields: Sequence[Field], rows: Rows) -> None: ...

    @abstractmethod
    def upsert(
        self, table: TargetTable, fields: Sequence[Field], key: Sequence[Field], rows: Rows
    ) -> None: ...

    @abstractmethod
    def delete(self, table: TargetTable, key: Sequence[Field], rows: Rows) -> None: ...

    @abstractmethod
    def delete_one_each(self, table: TargetTable, fields: Sequence[Field], rows: Rows) -> None:
        """For a table with no key: each row takes one of its equals away."""

    @abstractmethod
    def stage(self, table: TargetTable, fields: Sequence[Field], rows: Rows) -> TableName:
        """A temporary table with those columns and only those rows."""

    @abstractmethod
    def is_collision(self, error: Exception) -> bool: ...

    @abstractmethod
    def may_pass(self, error: Exception) -> bool: ...

    def store_for_claims(self) -> SharedStore:
        return self.store

    def ignores_case_of_tables(self) -> bool:
        return False

    def said(self, error: Exception) -> str:
        return str(error)

    def takes_as_it_is(self, kind: Kind) -> bool:
        """Whether values of that kind need no adapter for a column of the same kind."""
        return kind.family in ("int", "bytes", "bool")

    def check_text(self, field: Field) -> Callable[[str], None] | None:
        """Raises `ValueError` for JSON text that the column would alter."""
        return None

    def exact(self, field: Field, alias: str) -> str:
        """SQL for the column in a form that is equal only for the very same value."""
        return f"{alias}.{self.quote(field.name)}"

    def without_echoes(self, events: list[ChangeEvent]) -> list[ChangeEvent]:
        return events

    def prepare(self, table: TargetTable) -> None:
        """Before the first write to it."""
        return

    def drop(self) -> None:
        return

    def quote(self, *names: str) -> str:
        return ".".join('"' + name.replace('"', '""') + '"' for name in names)

    def listed(self, fields: Sequence[Field]) -> str:
        return ", ".join(self.quote(field.name) for field in fields)

    def sql(self, table: TargetTable) -> str:
        return table.only + self.quote(*table.name)

    def run(self, query: str, values: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
        cursor = self.db.cursor()
        cursor.execute(query, *([values] if values else []))
        return list(cursor.fetchall()) if cursor.description else []

    def stream(self, query: str) -> Iterator[tuple[Any, ...]]:
        yield from self.db.execute(query)

    def has_rows(self, table: TargetTable) -> bool:
        return bool(self.run(f"SELECT 1 FROM {self.sql(table)} LIMIT 1"))

    def clear(self, table: TargetTable) -> None:
        # Not TRUNCATE, which commits on MySQL, and on PostgreSQL blocks readers.
        self.run(f"DELETE FROM {self.sql(table)}")

    def create(self, table: TableName, types: dict[str, str], key: Sequence[str]) -> None:
        self.run(self._create_sql(table, types, key))

    def add_columns(self, table: TargetTable, types: dict[str, str]) -> None:
        for name, type in types.items():
            self.run(f"ALTER TABLE {self.quote(*table.name)} ADD {self.quote(name)} {type}")

    def create_stale(self, name: TableName, table: TargetTable, key: Sequence[Field]) -> None:
        """An empty table for keys of that one."""
        self.run(f"DROP TABLE IF EXISTS {self.quote(*name)}")
        self.create(name, {field.name: field.type for field in key}, [field.name for field in key])

    def drop_stale(self, stale: TargetTable) -> None:
        self.run(f"DROP TABLE {self.quote(*stale.name)}")

    def sweep(self, table: TargetTable, stale: TargetTable) -> None:
        key = self.listed(stale.fields)
        self.run(
            f"DELETE FROM {self.sql(table)} WHERE ({key}) IN (SELECT {key} FROM {self.sql(stale)})"
        )

    def attempt(self, write: Callable[[], None]) -> bool:
        """False, with nothing written, if a unique index refuses a row."""
        self.run("SAVEPOINT cdc_engine_attempt")
        try:
            write()
        except self.driver_errors as error:
            if not self.is_collision(error):
                raise
            self.run("ROLLBACK TO SAVEPOINT cdc_engine_attempt")
            return False
        self.run("RELEASE SAVEPOINT cdc_engine_attempt")
        return True

    def explain(self, error: Exception, table: TableName) -> CDCError:
        said = " ".join(self.said(error).split()).rstrip(".")
        if self.may_pass(error):
            return OffsetStoreUnavailable(f"The target is unavailable: {said}.")
        return TargetError(
            f"The target refuses a change to {table}: {said}. Alter the target so that it fits, "
            "or fix the value with a transform, and start again. Nothing is lost."
        )

    @contextmanager
    def explained(self, table: TableName) -> Iterator[None]:
        try:
            yield
        except self.driver_errors as error:
            raise self.explain(error, table) from None

    def connect(self) -> Any:
        """A connection outside the handlers' transaction."""
        with self.store._explained():
            return self.store._connect(for_handlers=True)

    def _create_sql(self, table: TableName, types: dict[str, str], key: Sequence[str]) -> str:
        parts = [f"{self.quote(name)} {type}" for name, type in types.items()]
        parts += [f"PRIMARY KEY ({', '.join(map(self.quote, key))})"] if key else []
        return f"CREATE TABLE {self.quote(*table)} ({', '.join(parts)})"

    def _flat_name(self, table: TableName) -> str:
        at_home = table.namespace == self.job.peer.home
        return table.name if at_home else f"{table.namespace}_{table.name}"

    def _stage_name(self, table: TargetTable, fields: Sequence[Field]) -> str:
        return f"cdc_stage_{digest(table.name, fields)}"

    def _on_conflict(self, fields: Sequence[Field], key: Sequence[Field]) -> str:
        names = [self.quote(field.name) for field in fields if field.updatable and field not in key]
        updates = ", ".join(f"{name} = excluded.{name}" for name in names)
        action = f"UPDATE SET {updates}" if updates else "NOTHING"
        return f"ON CONFLICT ({self.listed(key)}) DO {action}"
