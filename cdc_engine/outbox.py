"""The transactional outbox: write a message with the change it announces, and relay it later."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, Final, TypeVar

import orjson

from cdc_engine.commits import Op
from cdc_engine.debezium import fields
from cdc_engine.debezium.envelope import as_it_is
from cdc_engine.debezium.format import Format
from cdc_engine.engine import Engine
from cdc_engine.errors import ConfigurationError, DecodeError, raise_problems
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import Message
from cdc_engine.runtime.plan import unknown_columns
from cdc_engine.runtime.status import logger
from cdc_engine.sources import source_from_url
from cdc_engine.sources.base import Source
from cdc_engine.tables import Column, Table, TableName
from cdc_engine.transforms.base import Step, TableTransform, reshaped
from cdc_engine.transforms.wire import (
    Headers,
    field_schema,
    header_value,
    with_form,
    with_inferred_schema,
)
from cdc_engine.values import dump_json, load_json

__all__ = ["Outbox", "OutboxMessage", "Relay"]

_COLUMNS: Final = ("id", "aggregatetype", "aggregateid", "type", "payload")
_IDENTIFIER: Final = r'(?:\w+|"[\w -]+"|`[\w -]+`)'
_LOG_PREFIX: Final = "outbox"


@dataclass(frozen=True)
class OutboxMessage:
    id: str
    """The same on every redelivery."""
    aggregate_type: str
    aggregate_id: str
    type: str | None
    payload: Any
    topic: str


OnEvent = TypeVar("OnEvent", bound=Callable[[OutboxMessage], object])


class Outbox(TableTransform):
    """Writes messages. As a transform it routes them, like Debezium's EventRouter.

    With `table=None`, messages go straight into PostgreSQL's log. `columns` maps Debezium's column
    names to the table's own. `headers` maps further headers to the columns that they carry.
    """

    def __init__(
        self,
        table: str | None = "outbox",
        *,
        columns: Mapping[str, str] | None = None,
        topic: str | Callable[[str], str] = "outbox.event.{}",
        headers: Mapping[str, str] | None = None,
        expand_json: bool = True,
    ) -> None:
        super().__init__(table)
        if unknown := [name for name in columns or () if name not in _COLUMNS]:
            raise ConfigurationError(f"columns= maps some of {_COLUMNS}, not {unknown[0]!r}.")
        self.table = table
        self._columns = {name: name for name in _COLUMNS} | dict(columns or {})
        self._topic = topic if callable(topic) else lambda kind: topic.replace("{}", kind)
        self._headers = dict(headers or {})
        self._expand_json = expand_json

    def row(
        self, aggregate_type: str, aggregate_id: Any, type: str, payload: Any
    ) -> dict[str, str]:
        """A message as a row or document, for those who insert it themselves."""
        values = _ordered_id(), aggregate_type, str(aggregate_id), type, dump_json(payload).decode()
        return dict(zip(self._columns.values(), values, strict=True))

    def send(
        self, connection: Any, aggregate_type: str, aggregate_id: Any, type: str, payload: Any
    ) -> str:
        """Write a message in the connection's open transaction, and return its id.

        It takes a DB-API connection or cursor, Django's, or SQLAlchemy's connection or session.
        """
        if inspect.iscoroutinefunction(getattr(connection, "execute", None)):
            raise ConfigurationError("That connection is async. Use await outbox.send_async(...).")
        row = self.row(aggregate_type, aggregate_id, type, payload)
        if hasattr(connection, "cursor"):
            with closing(connection.cursor()) as cursor:
                self._execute(cursor, row)
        else:
            self._execute(connection, row)
        return row[self._columns["id"]]

    async def send_async(
        self, connection: Any, aggregate_type: str, aggregate_id: Any, type: str, payload: Any
    ) -> str:
        """`send` for the async connections of psycopg and SQLAlchemy."""
        row = self.row(aggregate_type, aggregate_id, type, payload)
        await self._execute(connection, row)
        return row[self._columns["id"]]

    def _execute(self, executor: Any, row: dict[str, str]) -> Any:
        if self.table is None:
            values = [_LOG_PREFIX, dump_json(row).decode()]
            statement = "SELECT pg_logical_emit_message(true, CAST({} AS text), CAST({} AS text))"
        else:
            for name in (self.table, *row):
                if not re.fullmatch(rf"{_IDENTIFIER}(\.{_IDENTIFIER})?", name):
                    raise ConfigurationError(f"Cannot write to {name!r}: it is no plain SQL name.")
            values = list(row.values())
            marks = ", ".join(["{}"] * len(row))
            statement = f"INSERT INTO {self.table} ({', '.join(row)}) VALUES ({marks})"
        if not hasattr(executor, "scalars"):
            mark = "?" if isinstance(executor, sqlite3.Cursor) else "%s"
            return executor.execute(statement.replace("{}", mark), values)
        from sqlalchemy import text

        named = {f"p{index}": value for index, value in enumerate(values)}
        return executor.execute(text(statement.format(*(f":{name}" for name in named))), named)

    def reads_as_stored(self, table: TableName) -> bool:
        """For the engine: the order of random ids says nothing about that of the waiting rows."""
        return self.covers(table)

    def covers(self, table: TableName) -> bool:
        return table == self._log_shape.name if self.table is None else super().covers(table)

    def plan(self, table: Table) -> Step:
        needed = [column for name, column in self._columns.items() if name != "type"]
        raise_problems(list(unknown_columns([*needed, *self._headers.values()], table)))
        key, payload = self._columns["aggregateid"], self._columns["payload"]
        shape = with_form(
            reshaped(table, key=(key,)),
            layer=lambda inner: _Payload(inner, key, payload, self._expand_json),
            headers=self._headers_of,
        )
        return Step(shape, self._route)

    def _route(self, event: ChangeEvent) -> ChangeEvent | None:
        if event.op is Op.UPDATE:
            logger.warning("A row of the outbox %s was updated, which sends nothing.", event.table)
        if event.op not in (Op.CREATE, Op.READ) or event.after is None:
            return None
        row, names = event.after, self._columns
        if "_id" in row:
            row = event.after = {names["id"]: row["_id"], **row}
        if row.get(names["aggregatetype"]) is None:
            raise DecodeError(f"A message has no {names['aggregatetype']}, and so no topic.")
        if event.detail is not None:  # MongoDB takes a key's fields from here.
            event.detail = type(event.detail)({names["aggregateid"]: None}, event.detail.change)
        event.topic = self._topic(str(row[names["aggregatetype"]]))
        return event

    def _headers_of(self, event: ChangeEvent) -> Headers:
        row, columns = event.after or {}, {"id": self._columns["id"], **self._headers}
        return [(header, header_value(row.get(column))) for header, column in columns.items()]

    def message(self, event: ChangeEvent) -> OutboxMessage:
        """The message in an event that this outbox has routed."""
        row = event.after or {}
        id, kind, aggregate, type, payload = map(row.get, self._columns.values())
        if self._expand_json and self._columns["payload"] not in (event.exact_after or ()):
            payload = _expanded(payload)
        return OutboxMessage(str(id), str(kind), str(aggregate), type, payload, event.topic)

    @functools.cached_property
    def _log_shape(self) -> Table:
        columns = tuple(Column(name, "text", fields.STRING) for name in self._columns.values())
        return Table(TableName("", _LOG_PREFIX), columns, (), _LOG_PREFIX)

    def _event_in(self, message: Message) -> ChangeEvent:
        try:
            row = dict(load_json(message.content))
        except (ValueError, TypeError):
            raise DecodeError(f"The outbox message {message.id} is no JSON object.") from None
        size = len(message.content)
        return ChangeEvent(
            Op.CREATE, None, row, self._log_shape, message.commit, message.ordinal, 0, size
        )


class Relay(Engine):
    """An engine that delivers an outbox's messages, in order for each aggregate."""

    def __init__(self, source: str | Source, outbox: Outbox | None = None, **options: Any) -> None:
        self._outbox = outbox or Outbox()
        given = options.pop("transforms", ())
        self._steps = [*([given] if callable(given) else given), self._outbox]
        source = source_from_url(source) if isinstance(source, str) else source
        if self._outbox.table is None and source.kind != "postgresql":
            raise ConfigurationError("Only PostgreSQL's log can stand in for a table. Name one.")
        super().__init__(source, transforms=self._steps, **options)

    def on_event(
        self, *aggregate_types: str, type: str | None = None
    ) -> Callable[[OnEvent], OnEvent]:
        """One message a call, of those aggregate types or of any, and of that `type` or of any."""
        if not all(isinstance(kind, str) for kind in aggregate_types):
            raise ConfigurationError('Write @relay.on_event() or @relay.on_event("order").')

        def decorate(handler: OnEvent) -> OnEvent:
            @functools.wraps(handler)
            def deliver(event: ChangeEvent) -> object:
                message = self._outbox.message(event)
                wanted = not aggregate_types or message.aggregate_type in aggregate_types
                return handler(message) if wanted and type in (None, message.type) else None

            if self._outbox.table is None:
                self._on_logged(handler, deliver)
            else:
                self.on_change(self._outbox.table, ops="cr")(deliver)
            return handler

        return decorate

    def forward(self, sink: Callable[[list[ChangeEvent]], object]) -> None:
        """Hand every message to a sink."""
        if self._outbox.table is None:
            self._on_logged(sink, lambda event: sink([event]))
        else:
            self.on_batch(self._outbox.table, ops="cr")(sink)

    def _on_logged(self, named_after: Any, deliver: Callable[[ChangeEvent], object]) -> None:
        @functools.wraps(named_after, updated=())
        def receive(message: Message) -> object:
            event: ChangeEvent | None = self._outbox._event_in(message)
            for transform in self._steps:
                event = event and transform(event)
            return event and deliver(event)

        self.on_message(_LOG_PREFIX)(receive)


class _Payload(Format):
    """The aggregate's id as the key, and the payload as the value."""

    def __init__(self, inner: Format, key: str, payload: str, expand_json: bool) -> None:
        self._inner = inner
        self._key = key
        self._payload = payload
        self._expand_json = expand_json

    def value(self, event: ChangeEvent, schema: bool) -> Any:
        if not self._expand_json:
            return self._column(event, self._payload, schema)
        text = self._column(event, self._payload, False)
        payload = expanded = _expanded(text)
        try:
            orjson.dumps(expanded)
        except TypeError:  # It has a number that only its own text can hold.
            payload = orjson.Fragment(text)
        return with_inferred_schema(expanded, payload) if schema and text is not None else payload

    def key(self, event: ChangeEvent, schema: bool) -> Any:
        return self._column(event, self._key, schema)

    def _column(self, event: ChangeEvent, name: str, schema: bool) -> Any:
        whole = self._inner.value(event, schema)
        row = (whole["payload"] if schema else whole)["after"]
        value = row.get(name) if isinstance(row, dict) else as_it_is((event.after or {}).get(name))
        if not schema or value is None:
            return value
        return {
            "schema": field_schema(field_schema(whole["schema"], "after"), name),
            "payload": value,
        }


def _expanded(payload: Any) -> Any:
    if isinstance(payload, str):
        with suppress(ValueError):
            return load_json(payload.encode())
    return payload


_id_lock: Final = threading.Lock()
_last_tick = 0


def _ordered_id() -> str:
    """A version 7 UUID, so that a table which is kept in key order is in the order of writing."""
    global _last_tick
    with _id_lock:
        tick = _last_tick = max(_last_tick + 1, time.time_ns() * 4096 // 1_000_000)
    high = tick >> 12 << 16 | 0x7000 | tick & 0xFFF
    return str(uuid.UUID(int=high << 64 | 1 << 63 | int.from_bytes(os.urandom(8)) >> 2))
