"""A table's name and shape, built once and shared by all of its events."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from cdc_engine.commits import Commit
    from cdc_engine.debezium.fields import Modes, WireType
    from cdc_engine.debezium.format import Format

# The schema or database of the default offset store. It is never captured.
OWN_NAMESPACE = "cdc_engine"


class TableName(NamedTuple):
    namespace: str  # A schema on PostgreSQL; a database elsewhere.
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}"


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """The type as the source's SQL spells it, the same in snapshot and stream."""
    wire: WireType = field(repr=False, compare=False)
    optional: bool = field(default=True, compare=False)
    reload: Callable[[bytes], Any] | None = field(default=None, repr=False, compare=False)
    """Set where events keep the column's exact text: turns that text into the value again."""


@dataclass(eq=False)
class Table:
    """One shape of a table. A source makes a new one when the columns change."""

    name: TableName
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    topic: str
    old_rows_fix: str | None = None
    """What makes the server send whole old rows, or None if updates already tell what changed."""
    formats: dict[Modes, Format] = field(default_factory=dict, repr=False)
    make_format: Callable[[Commit, Table, Modes], Format] | None = field(default=None, repr=False)
    """Set by transforms that change the JSON forms: stands in for `Commit.format_for`."""
