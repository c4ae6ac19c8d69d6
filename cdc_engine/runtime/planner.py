"""Turns parcels into the handler calls that they need, in order. It calls no handler itself.

Whoever makes the calls asks for the next one only when the last has returned or been handed on, so
`frontier` is never past unfinished work. Plain and async handlers, the worker pool and `stream()`
all draw on this one sequence.
"""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic
from typing import Any, Final

from cdc_engine.commits import Op
from cdc_engine.errors import HandlerError
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import Message, SnapshotEvent, Transaction
from cdc_engine.runtime.handlers import name_of
from cdc_engine.runtime.parcels import Parcel, Place, earlier
from cdc_engine.runtime.plan import Plan
from cdc_engine.runtime.routes import Buffer, Route, Routes, Target
from cdc_engine.tables import TableName

Call = tuple[Target, Any]

# Batches are delivered early once they hold this much between them, whatever their `max_size`.
_BATCHED_BYTES: Final = 32 << 20
_TRUNCATE: Final = Op.TRUNCATE


class Planner:
    def __init__(self, plan: Plan, parcel: Parcel) -> None:
        self.routes = Routes(plan)
        self.parcel = parcel
        self.halted = False
        self.owned_until = 0.0
        self._check_late = plan.check_late
        self._transforms: Any = plan.settings.transforms
        self._order_by: Any = plan.settings.order_by
        self._lanes = plan.settings.concurrency
        self._batches = [b for b in self.routes.buffers if not b.target.is_transaction]
        self._transactions = [b for b in self.routes.buffers if b.target.is_transaction]
        self._commit: Any = None
        self._orders: dict[Any, int] = {}
        self._total_order = 0

    def calls(self) -> Iterator[Call]:
        """The rest of the parcel. Ends early, between two items, on a halt or a lapsed lease."""
        parcel = self.parcel
        items = parcel.items
        shape: Any = None
        routes: dict[Any, Route] = {}
        while parcel.done < len(items):
            if self.halted or monotonic() > self.owned_until:
                return
            item = items[parcel.done]
            if isinstance(item, ChangeEvent):
                if self._transactions and item.commit is not self._commit:
                    yield from self._begin(item.commit)
                if item.shape is not shape:
                    shape = item.shape
                    routes = self.routes.by_op(shape.name)
                route = routes[item.op]
                changed = None
                if route.filters_columns:
                    self._check_late(shape)
                    changed = item.changed
                event: ChangeEvent | None = item
                if self._transforms and route.targets:
                    event = self._transform(item)
                if event is not None:
                    if self._transforms:
                        route = routes[event.op]
                    if self._transactions:
                        self._number(event)
                    for target in route.targets:
                        if changed is not None and _is_filtered(target, changed):
                            continue
                        if item.in_snapshot and target.takes_reads and not item.must_replay:
                            continue
                        if not target.buffers:
                            yield target, event
                        elif self._lanes > 1 and event.op is _TRUNCATE:
                            yield from self._deliver_alone(target, event)
                        elif (full := self._hold(target, event)) is not None:
                            yield from self._release(full)
                    route.count += 1 if route.targets else 0
            else:
                yield from self._notice_calls(item)
            parcel.done += 1
        if not parcel.mid_transaction:
            yield from self._release_all(self._transactions)

    def batches(self, early: bool) -> Iterator[Call]:
        """The batches that are due, or all of them."""
        early = early or sum([buffer.size for buffer in self._batches]) > _BATCHED_BYTES
        now = monotonic()
        return self._release_all([b for b in self._batches if early or b.due <= now])

    def next_due(self, latest: float) -> float:
        return min([latest] + [buffer.due for buffer in self._batches if buffer.events])

    def holds_part_of_a_transaction(self) -> bool:
        return any(buffer.events for buffer in self._transactions)

    def forget_transaction(self) -> None:
        for buffer in self._transactions:
            _empty(buffer)

    def frontier(self) -> Place:
        """Safe from any thread, since it looks in the order in which an event moves on."""
        parcel = self.parcel
        place = Place(parcel, parcel.done)
        for buffer in self.routes.buffers:
            place = earlier(place, buffer.first)
        return place

    def order_key(self, event: ChangeEvent) -> Any:
        if self._order_by is None:
            return event.shape.name, repr(event.key)
        try:
            key = self._order_by(event)
            hash(key)
        except Exception as error:
            raise _failure("order_by", self._order_by, event, error) from error
        return key

    def lane(self, event: ChangeEvent) -> int:
        return hash(self.order_key(event)) % self._lanes

    def _transform(self, event: ChangeEvent) -> ChangeEvent | None:
        event.transformed = True
        for transform in self._transforms:
            try:
                result: Any = transform(event)
                if result is None:
                    return None
                if not isinstance(result, ChangeEvent):
                    raise TypeError(f"it must return the event or None, not {type(result)}")
            except Exception as error:
                raise _failure("The transform", transform, event, error) from error
            event = result
        return event

    def _begin(self, commit: Any) -> Iterator[Call]:
        # After a reconnect, the rest of a transaction comes with another object.
        if self._commit is None or commit.id != self._commit.id:
            yield from self._release_all(self._transactions)
            self._orders, self._total_order = {}, 0
        self._commit = commit

    def _number(self, event: ChangeEvent) -> None:
        self._total_order += 1
        order = self._orders[event.shape.name] = self._orders.get(event.shape.name, 0) + 1
        event.transaction = {
            "id": event.commit.transaction_id,
            "total_order": self._total_order,
            "data_collection_order": order,
        }

    def _hold(self, target: Target, event: ChangeEvent) -> Buffer | None:
        """Add the event to its buffer, and return the buffer if that fills it."""
        buffer = target.buffers[self.lane(event) if len(target.buffers) > 1 else 0]
        if not buffer.events:
            buffer.first = Place(self.parcel, self.parcel.done)
            buffer.due = monotonic() + target.handler.max_wait
        buffer.events.append(event)
        buffer.size += event.size
        if target.is_transaction and buffer.size > target.handler.max_bytes:
            raise HandlerError(
                f"Transaction {event.commit.transaction_id} takes more than max_bytes="
                f"{target.handler.max_bytes} of {target.handler.name}. Raise max_bytes, or use "
                "on_batch, which needs no whole transaction in memory.",
                handler=target.function,
            )
        return buffer if len(buffer.events) == target.max_size else None

    def _deliver_alone(self, target: Target, event: ChangeEvent) -> Iterator[Call]:
        """A truncate concerns every lane, so it goes between their batches."""
        if target.is_transaction:
            self._hold(target, event)
        else:
            yield from self._release_all(target.buffers)
            yield target, [event]

    def _release(self, buffer: Buffer) -> Iterator[Call]:
        target = buffer.target
        yield target, Transaction(buffer.events) if target.is_transaction else buffer.events
        _empty(buffer)

    def _release_all(self, buffers: list[Buffer]) -> Iterator[Call]:
        for buffer in buffers:
            if buffer.events:
                yield from self._release(buffer)

    def _notice_calls(self, notice: Any) -> Iterator[Call]:
        if isinstance(notice, Message):
            targets = self.routes.for_message(notice.prefix)
        else:
            kind = "snapshot" if isinstance(notice, SnapshotEvent) else "schema"
            targets = self.routes.for_table(kind, TableName(notice.namespace, notice.table))
            if targets:
                yield from self.batches(True)
        for target in targets:
            yield target, notice


def _is_filtered(target: Target, changed: frozenset[str]) -> bool:
    return bool(target.columns) and changed.isdisjoint(target.columns)


def _empty(buffer: Buffer) -> None:
    buffer.events = []
    buffer.size = 0
    buffer.first = None


def _failure(role: str, function: Any, event: ChangeEvent, error: Exception) -> HandlerError:
    # The event is left out: it may still hold what a later transform would have masked.
    what = f"{role} {name_of(function)} failed on {event.shape.name} (event {event.id})"
    return HandlerError(f"{what}: {type(error).__name__}: {error}", handler=function)
