"""Transforms that leave the rows alone and change their JSON forms and records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Final

from cdc_engine.commits import Commit, Op
from cdc_engine.debezium import connect
from cdc_engine.debezium.envelope import as_it_is
from cdc_engine.debezium.fields import Modes, Schema, member
from cdc_engine.debezium.format import Format
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.handlers import names
from cdc_engine.tables import Table
from cdc_engine.transforms.base import Step, Tables, TableTransform, reshaped

Headers = list[tuple[str, bytes | None]]

_DELETE_MODES: Final = ("tombstone", "drop", "rewrite", "rewrite-with-tombstone")
_ENVELOPE_FIELDS: Final = ("op", "ts_ms", "ts_us", "ts_ns")
_TRANSACTION_FIELDS: Final = ("id", "total_order", "data_collection_order")


@dataclass(frozen=True)
class WireForm:
    """A shape's `make_format`. Sinks read the rest of it."""

    modes: Modes = Modes()  # noqa: RUF009 - a tuple
    """Used where the caller names none."""
    layer: Callable[[Format], Format] | None = None
    """Turns the envelope into something else."""
    headers: Callable[[ChangeEvent], Headers] | None = None
    tombstones: bool = True
    with_schema: frozenset[str] = frozenset()
    """Which of "key" and "value" always have their schema."""
    as_text: frozenset[str] = frozenset()
    """Which of them a record holds as bare text, if it is a string."""

    def __call__(self, commit: Commit, table: Table, modes: Modes) -> Format:
        format = commit.format_for(table, self.modes if modes == Modes() else modes)
        format = self.layer(format) if self.layer else format
        return _WithSchema(format, self.with_schema) if self.with_schema else format


_PLAIN: Final = WireForm()


def form_of(table: Table) -> WireForm:
    return table.make_format if isinstance(table.make_format, WireForm) else _PLAIN


def with_form(table: Table, **changes: Any) -> Table:
    if changes.get("layer") and form_of(table).layer:
        raise ConfigurationError(f"{table.name} is flattened or routed as an outbox twice.")
    return reshaped(table, make_format=replace(form_of(table), **changes))


def field_schema(struct: Schema, name: str) -> Schema:
    """The schema of one field, on its own."""
    found = next((f for f in struct.get("fields", ()) if f["field"] == name), member("", "string"))
    return {key: value for key, value in found.items() if key != "field"}


def with_inferred_schema(sample: Any, payload: Any) -> dict[str, Any]:
    return {"schema": {**connect._inferred(sample), "optional": True}, "payload": payload}


def header_value(value: Any) -> bytes | None:
    return None if value is None else str(value).encode()


class _WithSchema(Format):
    def __init__(self, inner: Format, parts: frozenset[str]) -> None:
        self._inner = inner
        self._parts = parts

    def value(self, event: ChangeEvent, schema: bool) -> Any:
        return self._inner.value(event, schema or "value" in self._parts)

    def key(self, event: ChangeEvent, schema: bool) -> Any:
        return self._inner.key(event, schema or "key" in self._parts)


class flatten(TableTransform):
    """Make the JSON forms the new row alone, as Debezium's ExtractNewRecordState does."""

    def __init__(
        self,
        *,
        deletes: str = "tombstone",
        add_fields: str | Iterable[str] = (),
        prefix: str = "__",
        table: Tables = None,
    ) -> None:
        super().__init__(table)
        if deletes not in _DELETE_MODES:
            raise ConfigurationError(f"deletes={deletes!r} is no mode. Use one of {_DELETE_MODES}.")
        self._deletes = deletes
        self._added = [AddedField.parse(text, prefix) for text in names(add_fields, "Fields")]

    def plan(self, table: Table) -> Step:
        rewrite = self._deletes.startswith("rewrite")
        tombstones = self._deletes == "rewrite-with-tombstone" and form_of(table).tombstones
        shape = with_form(
            table, layer=lambda inner: _Flat(inner, rewrite, self._added), tombstones=tombstones
        )
        return Step(shape, self._filter)

    def _filter(self, event: ChangeEvent) -> ChangeEvent | None:
        dropped = event.op is Op.TRUNCATE or (event.op is Op.DELETE and self._deletes == "drop")
        # A document that is gone has no new state. Its delete follows.
        return None if dropped or (event.op is Op.UPDATE and event.after is None) else event


@dataclass(frozen=True)
class AddedField:
    name: str
    block: str | None
    field: str

    @classmethod
    def parse(cls, text: str, prefix: str) -> AddedField:
        """From `op`, `table`, `source.ts_ms` or `lsn:position`."""
        path, _, alias = text.strip().partition(":")
        block, _, field = path.rpartition(".")
        if block not in ("", "source", "transaction") or not field:
            raise ConfigurationError(
                f"{text!r} is no field of the envelope or of its source block."
            )
        if not block and field not in _ENVELOPE_FIELDS:
            block = "transaction" if field in _TRANSACTION_FIELDS else "source"
        return cls(prefix + (alias or path.replace(".", "_")), block or None, field)

    def value_in(self, envelope: dict[str, Any]) -> Any:
        block = envelope[self.block] if self.block else envelope
        if block is not None and self.field not in block:
            raise ConfigurationError(f"There is no {self.field!r} to add. Use {', '.join(block)}.")
        return block and block[self.field]

    def schema_in(self, envelope: Schema) -> Schema:
        block = field_schema(envelope, self.block) if self.block else envelope
        return {**field_schema(block, self.field), "optional": True, "field": self.name}


class _Flat(Format):
    def __init__(self, inner: Format, rewrite: bool, added: list[AddedField]) -> None:
        self._inner = inner
        self._rewrite = rewrite
        self._added = added

    def value(self, event: ChangeEvent, schema: bool) -> Any:
        deleted = event.op is Op.DELETE
        if deleted and not self._rewrite:
            return None
        whole = self._inner.value(event, schema)
        envelope = whole["payload"] if schema else whole
        row = envelope["before" if deleted else "after"]
        is_document = not isinstance(row, dict)
        if is_document:
            row = as_it_is(event.before if deleted else event.after) or {}
        own = list(row)
        if self._rewrite:
            row["__deleted"] = "true" if deleted else "false"
        row |= {added.name: added.value_in(envelope) for added in self._added}
        if not schema:
            return row
        if is_document:
            return with_inferred_schema(row, row)
        fields = list(self._fields(whole["schema"], own))
        name = field_schema(whole["schema"], "after")["name"]
        return {"schema": connect.struct(name, fields), "payload": row}

    def key(self, event: ChangeEvent, schema: bool) -> Any:
        return self._inner.key(event, schema)

    def _fields(self, envelope: Schema, own: list[str]) -> Iterator[Schema]:
        yield from (f for f in field_schema(envelope, "after")["fields"] if f["field"] in own)
        if self._rewrite:
            yield member("__deleted", "string")
        yield from (added.schema_in(envelope) for added in self._added)
