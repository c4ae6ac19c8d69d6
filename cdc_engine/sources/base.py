"""What a database must provide. Snapshots, retries and acknowledgements are the runtime's.

A `Source` holds options and opens no connection. A `Reader` is one connected attempt: the runtime
uses it from one thread at a time, and after any error closes it and asks for a new one.

    first start:  list_tables, check, check_unclaimed, create, open, track, scan..., read...
    later:        list_tables, check, open, track, read...

Positions, marks, cursors and views are JSON values that only the source understands. A position
includes the server's identity. A reader raises `SourceUnavailable` for what may pass by itself, and
another `CDCError` for what will not: never a driver's own error.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final, Literal

from cdc_engine.commits import Json
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import Message, SchemaChange
from cdc_engine.offsets.base import OffsetStore
from cdc_engine.selection import Listing, Selection
from cdc_engine.tables import Table, TableName

# A batch or chunk ends once its events' sizes pass this. Small ones stay in the CPU's cache.
BATCH_BYTES: Final = 1 << 20
# What one value costs as a Python object, for estimating `ChangeEvent.size`.
VALUE_BYTES: Final = 100

# The log missed changes to a table; rows came or went by DDL, so it is read again; or neither.
Drift = Literal["gap", "reload", "harmless"]

Item = ChangeEvent | Message | SchemaChange


@dataclass(frozen=True)
class Context:
    """What a reader knows of its engine."""

    name: str
    topic_prefix: str
    ephemeral: bool = False
    """Leave nothing on the server after `close`, and share nothing with other processes."""
    exclusive: bool = False
    """The engine holds a fenced lease, so any other reader under this name is a stale one."""
    messages: bool = False
    """A handler wants `Message` items."""
    transactions: bool = False
    """A handler wants whole transactions."""
    transforms: bool = False
    """Transforms will edit the rows, so a key must be in a row for them to mask it."""
    stopping: threading.Event = field(default_factory=threading.Event)
    """Once set, whatever waits gives up soon with `SourceUnavailable`."""
    report: Callable[[str], None] = lambda reason: None
    """Tells the user why a call is waiting, in the log and in `status()`."""


@dataclass(frozen=True)
class Capture:
    """What to capture."""

    selection: Selection
    """Filters the log, which can name tables that are gone by now or not yet listed."""
    tables: Sequence[TableName]
    """The selected tables that exist."""
    snapshots: frozenset[TableName]
    """Those among them that may be scanned, and so must be readable."""


@dataclass
class Batch:
    """Committed changes in commit order, already visible to new queries, with `after` whole.

    A key change is a delete and a create. Each item has a commit and an ordinal, so the runtime
    can stop behind any of them. A transaction may span batches and keeps one `Commit` object.
    A batch with no items moves the position while the captured tables are quiet.
    """

    items: list[Item]
    position: Json
    """Resumes right behind this batch."""
    size: int
    """The sum of the items' sizes."""
    mid_transaction: bool = False
    """Also true from opening inside a transaction until its end has come again."""


@dataclass
class Chunk:
    """Rows of one table as `op="r"` events that share one `Commit`, in the server's key order."""

    events: list[ChangeEvent]
    size: int
    cursor_after: Callable[[int], Json] | None
    """The cursor behind the event at an index, whatever handlers did to it. None with no key."""
    view: Json = None
    """Tells `Commit.visible_in` what the rows include. None: nothing that will be streamed."""
    inexact: str | None = None
    """Set if the rows may include commits that `view` does not show: says what would fix that."""


@dataclass(frozen=True)
class Scan:
    """Which rows of a table to read."""

    table: TableName
    after: Json = None
    """A cursor, or None for the first row."""
    where: Mapping[str, Any] | None = None
    """Only rows whose columns equal these JSON values, or one of a list's. Never SQL."""
    fresh: bool = False
    """Read each chunk only when it is asked for, as of then. It must include every commit that
    `read` has returned. No lock or transaction stays open between chunks. Only tables with a key.
    """
    as_stored: bool = False
    """In the order of storage, and so with no cursor, where the source can."""


class Reader(ABC):
    @abstractmethod
    def list_tables(self) -> Listing: ...

    @abstractmethod
    def check(self, capture: Capture) -> None:
        """Raise one `ConfigurationError` with every fault and its fix. Change nothing."""

    @abstractmethod
    def describe(self, table: TableName) -> Table:
        """The table as it is now."""

    def columns_now(self, table: TableName) -> Table:
        """For checking `columns=`. It may look at rows, where there is no catalog to describe."""
        return self.describe(table)

    def advice(self) -> list[str]:
        """Risks that are no fault yet, such as short log retention, each with its fix."""
        return []

    def check_unclaimed(self) -> None:
        """No state is stored: raise `PositionLost` if the server shows that there was one."""
        return

    @abstractmethod
    def create(self, capture: Capture, start_at: Any) -> Json:
        """Set up, replacing what an earlier `create` left, and return the first position.

        That is `start_at` if given, else now. If `capture.snapshots` is not empty, this reader's
        scans then cover at least everything before the position.
        """

    @abstractmethod
    def open(self, capture: Capture, position: Json) -> None:
        """Make `read` continue from there, or raise `PositionLost`. Scans may come first."""

    def track(self, capture: Capture, known: Mapping[TableName, Json]) -> Mapping[TableName, Json]:
        """Follow these tables from now on. Called after `open` and then every few seconds.

        Returns a token for each table. One that differs from the `known` one goes to `drift`.
        """
        return dict.fromkeys(capture.tables)

    def drift(self, table: TableName, known: Json, token: Json) -> Drift:
        """What it means that the table's token has changed."""
        return "gap"

    @abstractmethod
    def read(self, timeout: float) -> Batch | None:
        """The next batch as soon as there is one, or None after about `timeout` seconds."""

    def keep_alive(self) -> None:
        """Called several times a second while `read` is not."""
        return

    def confirm(self, position: Json) -> None:
        """That position is stored: the server may discard the log before it."""
        return

    @abstractmethod
    def mark(self) -> Json:
        """A point in the log behind every commit that has returned or is visible."""

    @abstractmethod
    def reached(self, mark: Json) -> bool:
        """Whether `read` has returned everything before the mark. Polled between reads."""

    @abstractmethod
    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        """The rows, with the same values as in the stream.

        Scans that are not `fresh` should share one view until `end_scans`. A view includes every
        commit that `read` has returned, and all that any earlier view did. An empty table still
        gives one chunk, with no events, if there is a view to tell.
        """

    def end_scans(self) -> None:
        """Release the shared view."""
        return

    @abstractmethod
    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        """For streamed events of one table: does each key sort after the cursor, on the server?"""

    def lag_bytes(self, position: Json) -> int | None:
        """How much log lies behind that position, where the server can tell."""
        return None

    def drop(self) -> None:
        """Remove what `create` made on the server."""
        return

    @abstractmethod
    def close(self) -> None:
        """Never raises and never waits long."""


class Source(ABC):
    """A database and its options. Its `repr` shows no password."""

    kind: ClassVar[str]
    """Stored with the position, so that one database never reads another's."""
    has_snapshots: ClassVar[bool] = True
    has_transactions: ClassVar[bool] = True

    @abstractmethod
    def connect(self, context: Context) -> Reader: ...

    @abstractmethod
    def default_store(self) -> OffsetStore:
        """A store on the source server. It connects on first use."""

    def describe_position(self, position: Json) -> str:
        """The position for people, in a form that `start_at` takes."""
        return str(position)
