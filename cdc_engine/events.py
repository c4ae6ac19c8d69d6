"""What handlers receive. Compiled by mypyc, since one event is built for every row."""

from __future__ import annotations

import copy
from typing import Any, Final

import orjson

from cdc_engine.commits import Commit, Op, SourceInfo
from cdc_engine.debezium.connect import SharedSchema
from cdc_engine.debezium.fields import DEFAULT_MODES, modes_of
from cdc_engine.debezium.format import Format
from cdc_engine.tables import Table

Row = dict[str, Any]

_UPDATE: Final = Op.UPDATE


class ChangeEvent:
    """One change to one row, with Debezium's fields.

    `key`, `changed` and the JSON forms are derived from `before` and `after` when asked for, so
    what a transform removed or masked there is gone from them too.
    """

    # What few events need has a default here, which keeps the constructor short.
    refetched: tuple[str, ...] = ()
    transaction: dict[str, Any] | None = None
    exact_before: dict[str, bytes] | None = None
    exact_after: dict[str, bytes] | None = None
    detail: Any = None  # The source's own, for its `Commit` and `Format`.
    transformed: bool = False
    in_snapshot: bool = False  # A snapshot row already showed the result of this change.
    must_replay: bool = False  # But rows delivered before a crash may not have.
    _topic: str | None = None

    def __init__(
        self,
        op: Op,
        before: Row | None,
        after: Row | None,
        shape: Table,
        commit: Commit,
        ordinal: int,
        offset: int,
        size: int,
    ) -> None:
        self.op = op
        self.before = before
        self.after = after
        self.shape = shape
        self.commit = commit
        self.ordinal = ordinal  # Grows within the commit; the same on every redelivery.
        self.offset = offset  # Where the log holds this row, for `source`.
        self.size = size  # About how many bytes of memory the event takes.

    @property
    def table(self) -> str:
        return self.shape.name.name

    @property
    def topic(self) -> str:
        return self._topic or self.shape.topic

    @topic.setter
    def topic(self, topic: str) -> None:
        self._topic = topic

    @property
    def key(self) -> Row:
        """The key columns. Empty for a truncate and for a table with no key."""
        return self.commit.key_of(self)

    @property
    def id(self) -> str:
        """An idempotency key: the same on every redelivery of a streamed change."""
        return f"{self.commit.id}:{self.ordinal}"

    @property
    def ts_ms(self) -> int:
        """When the engine read the change. `source.ts_ms` is when it was committed."""
        return self.commit.read_ns // 1_000_000

    @property
    def source(self) -> SourceInfo:
        return SourceInfo(**self.commit.source_block(self))

    @property
    def changed(self) -> frozenset[str] | None:
        """The columns that an update changed, or None where that cannot be known."""
        return self.commit.changed_by(self) if self.op is _UPDATE else None

    @property
    def update_description(self) -> Any:
        """What the source says that an update did, or None where it says nothing."""
        return self.commit.update_description_of(self)

    def replace(self, **changes: Any) -> ChangeEvent:
        """A copy with some fields replaced, as in `event.replace(after=row)`."""
        twin = ChangeEvent(
            self.op,
            self.before,
            self.after,
            self.shape,
            self.commit,
            self.ordinal,
            self.offset,
            self.size,
        )
        twin.refetched = self.refetched
        twin.transaction = self.transaction
        twin.exact_before = self.exact_before
        twin.exact_after = self.exact_after
        twin.detail = self.detail
        twin.transformed = self.transformed
        twin.in_snapshot = self.in_snapshot
        twin.must_replay = self.must_replay
        twin._topic = self._topic
        for name, value in changes.items():
            if not hasattr(twin, name):
                raise TypeError(f"ChangeEvent has no field {name!r}")
            setattr(twin, name, Op(value) if name == "op" else value)
        return twin

    def to_dict(self, *, schema: bool = False, **modes: str) -> Any:
        """Debezium's envelope. `modes` are `decimal=`, `time=` and `binary=`."""
        value = self._format(modes).value(self, schema)
        if text := _shared_schema(value):
            value["schema"] = orjson.loads(text)  # The caller's own copy.
        return value

    def to_json(self, *, schema: bool = False, **modes: str) -> bytes:
        value = self._format(modes).value(self, schema)
        if text := _shared_schema(value):
            value["schema"] = orjson.Fragment(text)
        return orjson.dumps(value)

    def key_json(self, *, schema: bool = False, **modes: str) -> bytes | None:
        """Debezium's key, or None where Debezium writes a null key."""
        key = self._format(modes).key(self, schema)
        return None if key is None else orjson.dumps(key)

    def _format(self, options: dict[str, str]) -> Format:
        modes = modes_of(options) if options else DEFAULT_MODES
        formats = self.shape.formats
        found = formats.get(modes)
        if found is None:
            make, shape = self.shape.make_format, self.shape
            found = (
                make(self.commit, shape, modes) if make else self.commit.format_for(shape, modes)
            )
            formats[modes] = found
        return found

    def __copy__(self) -> ChangeEvent:
        return self.replace()

    def __deepcopy__(self, memo: dict[int, Any]) -> ChangeEvent:
        before, after = copy.deepcopy((self.before, self.after), memo)
        return self.replace(before=before, after=after)

    def __repr__(self) -> str:
        return (
            f"ChangeEvent(op={self.op.value!r}, table={str(self.shape.name)!r}, "
            f"before={self.before!r}, after={self.after!r})"
        )


def _shared_schema(value: Any) -> bytes | None:
    schema = value.get("schema") if isinstance(value, dict) else None
    return schema.json if isinstance(schema, SharedSchema) else None
