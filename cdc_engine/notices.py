"""What handlers can receive besides single row changes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from cdc_engine.commits import Commit
from cdc_engine.events import ChangeEvent


@dataclass(frozen=True)
class SnapshotEvent:
    """A table's snapshot begins or ends.

    Rows that no event has touched between the two are gone from the source, unless the snapshot
    is `partial`. A snapshot that resumes by key does not begin again.
    """

    namespace: str
    table: str
    phase: Literal["begin", "end"]
    partial: bool = False


@dataclass(frozen=True)
class SchemaChange:
    """A table's columns changed. `before` and `after` map each column's name to its type.

    `table` is empty where the change concerns a whole database.
    """

    namespace: str
    table: str
    before: dict[str, str]
    after: dict[str, str]
    kind: str = "alter"
    """`"alter"`, or what else befell the table, such as `"drop"`, `"rename"` or `"rewrite"`."""
    detail: dict[str, Any] = field(default_factory=dict)
    reload: bool = False
    """The table now has rows that the log does not show, so it is snapshotted again."""
    commit: Commit | None = field(default=None, repr=False, compare=False)
    ordinal: int = field(default=0, repr=False, compare=False)

    @property
    def added(self) -> list[str]:
        return [name for name in self.after if name not in self.before]

    @property
    def removed(self) -> list[str]:
        return [name for name in self.before if name not in self.after]


@dataclass(frozen=True)
class Message:
    """A message that the application wrote to the log."""

    prefix: str
    content: bytes
    transactional: bool
    commit: Commit = field(repr=False, compare=False)
    ordinal: int = field(repr=False, compare=False)

    @property
    def id(self) -> str:
        """An idempotency key, like `ChangeEvent.id`."""
        return f"{self.commit.id}:{self.ordinal}"


class Transaction(list[ChangeEvent]):
    """The events of one source transaction or snapshot chunk, with Debezium's metadata."""

    @property
    def id(self) -> str:
        return self[0].commit.transaction_id

    @property
    def ts_ms(self) -> int:
        return self[0].commit.committed_us // 1000

    @property
    def events(self) -> list[ChangeEvent]:
        return self

    @property
    def event_count(self) -> int:
        return len(self)

    @property
    def data_collections(self) -> list[dict[str, Any]]:
        counts: dict[str, int] = {}
        for event in self:
            name = str(event.shape.name)
            counts[name] = counts.get(name, 0) + 1
        return [{"data_collection": name, "event_count": n} for name, n in counts.items()]
