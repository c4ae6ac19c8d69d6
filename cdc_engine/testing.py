"""Test handlers with no database: build events, and deliver them as the engine would."""

from __future__ import annotations

import asyncio
import copy
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from inspect import isawaitable
from typing import Any, Final
from uuid import UUID

from cdc_engine.commits import Commit, Op
from cdc_engine.debezium import fields, temporal
from cdc_engine.debezium.connect import DEBEZIUM_VERSION, source_schema
from cdc_engine.engine import Engine
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import Message, SchemaChange, SnapshotEvent
from cdc_engine.runtime.handlers import Handler
from cdc_engine.runtime.parcels import Parcel
from cdc_engine.runtime.plan import Plan
from cdc_engine.runtime.planner import Call, Planner
from cdc_engine.runtime.state import Checkpoint
from cdc_engine.selection import Listing, Selection
from cdc_engine.tables import Column, Table, TableName

__all__ = ["adeliver", "deliver", "event"]

Deliverable = ChangeEvent | SnapshotEvent | SchemaChange | Message

_COLUMN_TYPES: Final[dict[type, tuple[str, fields.WireType]]] = {
    bool: ("boolean", fields.BOOLEAN),
    int: ("bigint", fields.INT64),
    float: ("double precision", fields.FLOAT64),
    Decimal: ("numeric", fields.decimal(None, None)),
    bytes: ("bytea", fields.binary),
    UUID: ("uuid", fields.UUID),
    dict: ("jsonb", fields.JSON),
    list: ("jsonb", fields.JSON),
    date: ("date", temporal.calendar_date),
    datetime: ("timestamp", temporal.timestamp(6)),
    time_of_day: ("time", temporal.time_of_day(6)),
    timedelta: ("interval", temporal.INTERVAL),
}
# Whether each operation has a row before and after. An update may lack its old row.
_ROWS: Final = {
    (False, True): "cru",
    (True, True): "u",
    (True, False): "d",
    (False, False): "t",
}
_ordinals: Final = itertools.count(1)


def event(
    table: str | type,
    op: str | None = None,
    *,
    before: Mapping[str, Any] | None = None,
    after: Mapping[str, Any] | None = None,
    key: str | Iterable[str] = "id",
) -> ChangeEvent:
    """An event for a table such as `"orders"` or `"billing.invoices"`, or for a Django model.

    Without `op`, the rows tell it: `after` alone is a create, `before` alone a delete.
    """
    possible = _ROWS[before is not None, after is not None]
    if op is None and possible != "t":
        op = possible[0]
    if op not in list(possible):
        raise ConfigurationError(
            f"op={op!r} does not fit these rows. Pass after= for c and r, after= and perhaps "
            'before= for u, before= for d, and op="t" with neither for a truncate.'
        )
    if not isinstance(table, str):
        options = table._meta  # type: ignore[attr-defined]
        table, key = options.db_table, options.pk.column if key == "id" else key
    namespace, _, bare = str(table).rpartition(".")
    name = TableName(namespace or "public", bare)
    samples = {
        **(before or {}),
        **{c: v for c, v in (after or {}).items() if v is not None or c not in (before or {})},
    }
    columns = tuple(itertools.starmap(_column, samples.items()))
    shape = Table(name, columns, (key,) if isinstance(key, str) else tuple(key), f"test.{name}")
    old, new = (None if row is None else dict(row) for row in (before, after))
    return ChangeEvent(Op(op), old, new, shape, _TestCommit(), next(_ordinals), 0, 0)


def deliver(engine: Engine, *events: Deliverable) -> None:
    """Send the events, as one transaction, through the engine's filters, transforms and handlers.

    What a handler raises is raised here, and `on_error` is not asked.
    """
    runner = None
    try:
        for target, argument in _calls(engine, events):
            if target.is_async and _is_in_a_loop():
                raise ConfigurationError("In async code, use `await adeliver(engine, ...)`.")
            if isawaitable(result := target.function(argument)):
                runner = runner or asyncio.Runner(loop_factory=asyncio.new_event_loop)
                runner.run(_finish(result))
    finally:
        if runner:
            runner.close()


async def adeliver(engine: Engine, *events: Deliverable) -> None:
    """`deliver`, with async handlers on this loop and plain ones on a thread."""
    for target, argument in _calls(engine, events):
        if target.is_async:
            await target.function(argument)
        else:
            await _finish(await asyncio.to_thread(target.function, argument))


async def _finish(result: Any) -> None:
    if isawaitable(result):
        await result


def _is_in_a_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _calls(engine: Engine, events: Iterable[Deliverable]) -> Iterator[Call]:
    commit, items = _TestCommit(), []
    for item in events:
        if not isinstance(item, Deliverable):
            raise ConfigurationError(f"Pass events one by one, not a {type(item).__name__}.")
        if isinstance(item, ChangeEvent):
            item = copy.deepcopy(item)  # Transforms edit rows in place.
            item.commit = commit if isinstance(item.commit, _TestCommit) else item.commit
        items.append(item)
    plan = _PlanWithoutSource(engine._settings, engine._handlers)
    planner = Planner(plan, Parcel(items, 0, Checkpoint(), Checkpoint()))
    planner.owned_until = float("inf")
    yield from planner.calls()
    yield from planner.batches(True)


class _PlanWithoutSource(Plan):
    """With no list of tables to resolve names against, it matches each table as it comes."""

    def handlers_for(self, table: TableName) -> list[Handler]:
        if not any(_means(pattern, table) for pattern in self.patterns):
            return []
        return [h for h in self.handlers if any(_means(p, table) for p in h.tables or ["*"])]


def _means(pattern: str, table: TableName) -> bool:
    try:
        return Selection.resolve([pattern], Listing([table])).matches(table)
    except ConfigurationError:
        return False


def _column(name: str, sample: Any) -> Column:
    if isinstance(sample, datetime) and sample.tzinfo:
        return Column(name, "timestamptz", temporal.zoned_timestamp(6))
    return Column(name, *_COLUMN_TYPES.get(type(sample), ("text", fields.STRING)))


class _TestCommit(Commit):
    """All share one id, so that an event keeps its own in whichever transaction it is delivered."""

    source_schema = source_schema(
        "test", fields.member("schema", "string", False), fields.member("table", "string", False)
    )

    def __init__(self) -> None:
        super().__init__(time.time_ns() // 1000)
        self._number = next(_ordinals)

    @property
    def id(self) -> str:
        return "test"

    @property
    def transaction_id(self) -> str:
        return f"test-{self._number}"

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        return {
            "version": DEBEZIUM_VERSION,
            "connector": "test",
            "name": "test",
            "ts_ms": self.committed_us // 1000,
            "snapshot": "true" if event.op is Op.READ else "false",
            "db": "test",
            "sequence": None,
            "ts_us": self.committed_us,
            "ts_ns": self.committed_us * 1000,
            "schema": event.shape.name.namespace,
            "table": event.table,
        }
