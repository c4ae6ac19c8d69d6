"""What polling needs from each kind of database."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

from cdc_engine.commits import Commit, Json
from cdc_engine.events import ChangeEvent
from cdc_engine.selection import Listing
from cdc_engine.sources.unlogged import Origin
from cdc_engine.tables import Table, TableName


class Relation(ABC):
    """One shape of a table or view."""

    table: Table

    @abstractmethod
    def rows(self, clauses: str, commit: Commit) -> Iterator[ChangeEvent]:
        """`clauses` start with WHERE. The caller reads to the end."""

    @abstractmethod
    def column(self, name: str) -> str:
        """SQL for a column."""

    @abstractmethod
    def to_json(self, event: ChangeEvent, name: str) -> Json:
        """A column's value, for a cursor."""

    @abstractmethod
    def literal(self, name: str, value: Json) -> str:
        """SQL for a value of that column."""

    def is_past(self, name: str) -> str:
        """SQL for: that timestamp is not in the future. It is null for what is no timestamp."""
        return f"{self.column(name)} <= CURRENT_TIMESTAMP(6)"

    def has_no_time(self, name: str) -> str:
        return f"{self.column(name)} IS NULL"


class Database(ABC):
    origin: Origin

    @abstractmethod
    def list_tables(self) -> Listing: ...

    @abstractmethod
    def relation(self, table: TableName) -> Relation: ...

    @abstractmethod
    def close(self) -> None: ...

    def explained(self) -> AbstractContextManager[None]:
        """Turns the driver's errors into ours."""
        return nullcontext()
