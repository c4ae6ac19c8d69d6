"""What the events of one source transaction, or one snapshot chunk, have in common."""

from __future__ import annotations

import time
from enum import StrEnum
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

from cdc_engine.debezium.envelope import RowFormat
from cdc_engine.debezium.fields import Modes
from cdc_engine.debezium.format import Format
from cdc_engine.tables import Table

if TYPE_CHECKING:
    from cdc_engine.events import ChangeEvent

# Anything that JSON can hold. It is never changed once it has been handed on.
Json = Any


class Op(StrEnum):
    CREATE = "c"
    UPDATE = "u"
    DELETE = "d"
    READ = "r"
    TRUNCATE = "t"


class SourceInfo(SimpleNamespace):
    """Debezium's `source` block. Its fields depend on the database."""

    def __getitem__(self, name: str) -> Any:
        return self.__dict__[name]


class Commit:
    """Each source subclasses this. Its methods do no I/O, and any thread may call them."""

    source_schema: ClassVar[dict[str, Any]] = {}
    """The Connect schema of `source_of`."""

    snapshot_marks: dict[int, str] | None = None
    """Set by the runtime: which rows, by ordinal, begin or end a snapshot or one of its tables."""

    def __init__(self, committed_us: int) -> None:
        self.committed_us = committed_us
        self.read_ns = time.time_ns()

    @property
    def id(self) -> str:
        """Unique in the source, and the same on every redelivery."""
        raise NotImplementedError

    @property
    def transaction_id(self) -> str:
        """The id in Debezium's transaction metadata."""
        return self.id

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        """Debezium's `source` block, in its order."""
        raise NotImplementedError

    def source_block(self, event: ChangeEvent) -> dict[str, Any]:
        block = self.source_of(event)
        if self.snapshot_marks and event.ordinal in self.snapshot_marks:
            block["snapshot"] = self.snapshot_marks[event.ordinal]
        return block

    def position_after(self, ordinal: int) -> Json:
        """The position that resumes right behind this commit's item with that ordinal."""
        raise NotImplementedError

    def visible_in(self, view: Json) -> bool:
        """Whether the rows read under a `Chunk.view` surely include this commit."""
        return False

    def key_of(self, event: ChangeEvent) -> dict[str, Any]:
        row = event.after or event.before or {}
        return {name: row[name] for name in event.shape.key if name in row}

    def changed_by(self, event: ChangeEvent) -> frozenset[str] | None:
        before, after = event.before, event.after
        if before is None or after is None or not before.keys() >= after.keys():
            return None
        old_text, new_text = event.exact_before or {}, event.exact_after or {}
        return frozenset(
            name
            for name, value in after.items()
            if old_text.get(name) != new_text.get(name) or not same_value(before[name], value)
        )

    def update_description_of(self, event: ChangeEvent) -> Any:
        return None

    def format_for(self, table: Table, modes: Modes) -> Format:
        return RowFormat(table, modes, self.source_schema)


def same_value(left: Any, right: Any) -> bool:
    """Equality under which NaN is NaN, as it is in SQL."""
    return bool(left == right) or repr(left) == repr(right)
