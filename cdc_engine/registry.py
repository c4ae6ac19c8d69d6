"""The decorators that register handlers. Each returns its function unchanged."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Final, Protocol, TypeVar, overload

from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.notices import Message, SchemaChange, SnapshotEvent, Transaction
from cdc_engine.runtime.handlers import ALL_OPS, Handler, Kind, names, row_filters
from cdc_engine.typed import TypedEvent, with_model

OnChange = TypeVar("OnChange", bound=Callable[[ChangeEvent], object])
OnBatch = TypeVar("OnBatch", bound=Callable[[list[ChangeEvent]], object])
OnTransaction = TypeVar("OnTransaction", bound=Callable[[Transaction], object])
OnTypedChange = TypeVar("OnTypedChange", bound=Callable[[TypedEvent[Any]], object])
OnTypedEvents = TypeVar("OnTypedEvents", bound=Callable[[list[TypedEvent[Any]]], object])
OnSnapshot = TypeVar("OnSnapshot", bound=Callable[[SnapshotEvent], object])
OnSchemaChange = TypeVar("OnSchemaChange", bound=Callable[[SchemaChange], object])
OnMessage = TypeVar("OnMessage", bound=Callable[[Message], object])
Names = str | Iterable[str]

_TRANSACTION_BYTES: Final = 256 << 20


class DjangoModel(Protocol):
    """The class itself, which stands for its table in `cdc_engine.contrib.django`."""

    @property
    def _meta(self) -> Any: ...


Tables = Names | DjangoModel


class Registry:
    def __init__(self) -> None:
        self._handlers: list[Handler] = []

    @overload
    def on_change(
        self, *tables: Tables, ops: Names = ..., columns: Names | None = ...
    ) -> Callable[[OnChange], OnChange]: ...
    @overload
    def on_change(self, handler: OnChange, /) -> OnChange: ...
    @overload
    def on_change(
        self, *tables: Tables, ops: Names = ..., columns: Names | None = ..., model: type
    ) -> Callable[[OnTypedChange], OnTypedChange]: ...
    def on_change(
        self,
        *tables: Any,
        ops: Names = ALL_OPS,
        columns: Names | None = None,
        model: type | None = None,
    ) -> Any:
        """One event a call. With `columns`, an update counts only if one of them changed.

        With `model`, a dataclass or Pydantic model, the event's rows are of that type.
        """
        return self._register("change", tables, model, **row_filters(ops, columns))

    @overload
    def on_batch(
        self,
        *tables: Tables,
        ops: Names = ...,
        columns: Names | None = ...,
        max_size: int = ...,
        max_wait: float = ...,
    ) -> Callable[[OnBatch], OnBatch]: ...
    @overload
    def on_batch(self, handler: OnBatch, /) -> OnBatch: ...
    @overload
    def on_batch(
        self,
        *tables: Tables,
        ops: Names = ...,
        columns: Names | None = ...,
        max_size: int = ...,
        max_wait: float = ...,
        model: type,
    ) -> Callable[[OnTypedEvents], OnTypedEvents]: ...
    def on_batch(
        self,
        *tables: Any,
        ops: Names = ALL_OPS,
        columns: Names | None = None,
        max_size: int = 1000,
        max_wait: float = 0.05,
        model: type | None = None,
    ) -> Any:
        """Up to `max_size` events a call, none of which waited over `max_wait` seconds for more."""
        if not (isinstance(max_size, int) and max_size >= 1 and max_wait >= 0):
            raise ConfigurationError("max_size must be 1 or more, and max_wait 0 or more.")
        filters = row_filters(ops, columns)
        return self._register(
            "batch", tables, model, max_size=max_size, max_wait=max_wait, **filters
        )

    @overload
    def on_transaction(
        self, *tables: Tables, ops: Names = ..., columns: Names | None = ..., max_bytes: int = ...
    ) -> Callable[[OnTransaction], OnTransaction]: ...
    @overload
    def on_transaction(self, handler: OnTransaction, /) -> OnTransaction: ...
    @overload
    def on_transaction(
        self,
        *tables: Tables,
        ops: Names = ...,
        columns: Names | None = ...,
        max_bytes: int = ...,
        model: type,
    ) -> Callable[[OnTypedEvents], OnTypedEvents]: ...
    def on_transaction(
        self,
        *tables: Any,
        ops: Names = ALL_OPS,
        columns: Names | None = None,
        max_bytes: int = _TRANSACTION_BYTES,
        model: type | None = None,
    ) -> Any:
        """One whole transaction or snapshot chunk a call. One past `max_bytes` is an error."""
        filters = row_filters(ops, columns)
        return self._register("transaction", tables, model, max_bytes=max_bytes, **filters)

    @overload
    def on_snapshot(self, *tables: Tables) -> Callable[[OnSnapshot], OnSnapshot]: ...
    @overload
    def on_snapshot(self, handler: OnSnapshot, /) -> OnSnapshot: ...
    def on_snapshot(self, *tables: Any) -> Any:
        """Before a table's first snapshot row, and after its last."""
        return self._register("snapshot", tables)

    @overload
    def on_schema_change(self, *tables: Tables) -> Callable[[OnSchemaChange], OnSchemaChange]: ...
    @overload
    def on_schema_change(self, handler: OnSchemaChange, /) -> OnSchemaChange: ...
    def on_schema_change(self, *tables: Any) -> Any:
        """Before the first change that has a table's new columns."""
        return self._register("schema", tables)

    @overload
    def on_message(self, prefix: OnMessage, /) -> OnMessage: ...
    @overload
    def on_message(self, prefix: str | None = ...) -> Callable[[OnMessage], OnMessage]: ...
    def on_message(self, prefix: Any = None) -> Any:
        """PostgreSQL logical messages with exactly that prefix, or with any."""
        if callable(prefix):
            return self._register("message", (prefix,))
        return self._register("message", (), prefix=prefix)

    def _register(
        self, kind: Kind, arguments: tuple[Any, ...], model: type | None = None, **options: Any
    ) -> Any:
        bare = len(arguments) == 1 and callable(arguments[0]) and not isinstance(arguments[0], type)
        tables = () if bare else self._table_names(arguments)

        def decorate(function: Any) -> Any:
            self._require_stopped("Register handlers before starting it.")
            handler = Handler(function, kind, tables, **options)
            if model is not None:
                handler.function = with_model(handler, model)
            self._add(handler)
            return function

        return decorate(arguments[0]) if bare else decorate

    def _table_names(self, given: tuple[Any, ...]) -> tuple[str, ...]:
        return names(given, "Tables")

    def _add(self, handler: Handler) -> None:
        self._handlers.append(handler)

    def _require_stopped(self, advice: str) -> None:
        raise NotImplementedError
