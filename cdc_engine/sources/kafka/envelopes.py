"""Records as events. It does no I/O."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

import bson
import orjson
from bson import json_util
from bson.errors import BSONError, InvalidStringData

from cdc_engine.commits import Commit, Json, Op
from cdc_engine.debezium import connect, fields
from cdc_engine.debezium.envelope import PLACEHOLDER, RowFormat
from cdc_engine.debezium.format import Format
from cdc_engine.errors import DecodeError
from cdc_engine.events import ChangeEvent, Row
from cdc_engine.sinks.records import ID_HEADER, TYPES_FORMAT, TYPES_HEADER
from cdc_engine.sources.base import VALUE_BYTES
from cdc_engine.sources.kafka.values import TEXT_LOADERS, Decode, converters, type_name
from cdc_engine.sources.mongodb.commits import DocumentCommit
from cdc_engine.sources.mongodb.decoder import Detail, show_key
from cdc_engine.sources.mongodb.rows import OPTIONS, as_document, pack
from cdc_engine.tables import Column, Table, TableName
from cdc_engine.values import UNAVAILABLE

_UNAVAILABLE: Final = (
    PLACEHOLDER,
    fields.base64(PLACEHOLDER.encode()),
    [PLACEHOLDER],
    list(PLACEHOLDER.encode()),
)
_MALFORMED: Final = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(RecursionError, BSONError),
)
_MOST_LAYOUTS: Final = 4096
_DOCUMENTS: Final = json_util.JSONOptions(
    tz_aware=True,
    datetime_conversion=OPTIONS.datetime_conversion,
    json_mode=json_util.JSONMode.LEGACY,
)
_ONLY_KEYS: Final = "Set REPLICA IDENTITY FULL on the table at the source, and change a row."


class Progress:
    """The offsets at the start of a batch, and how each of its records moves them."""

    def __init__(self, start: Mapping[str, int]) -> None:
        self._start = start
        self.steps: list[tuple[str, int]] = []

    def position_after(self, count: int) -> Json:
        return {"next": {**self._start, **dict(self.steps[:count])}}


class RecordCommit(Commit):
    def __init__(self, id: str, source: dict[str, Any], progress: Progress) -> None:
        super().__init__(source.get("ts_us") or source["ts_ms"] * 1000)
        self._id = id
        self._block = source
        self._progress = progress
        self._steps = len(progress.steps) + 1

    @property
    def id(self) -> str:
        return self._id

    def source_of(self, event: ChangeEvent) -> dict[str, Any]:
        return dict(self._block)

    def position_after(self, ordinal: int) -> Json:
        return self._progress.position_after(self._steps)

    def format_for(self, table: Table, modes: fields.Modes) -> Format:
        kinds = {name: "int64" if type(v) is int else "string" for name, v in self._block.items()}
        members = [fields.member(name, kind) for name, kind in kinds.items()]
        name = f"io.debezium.connector.{self._block.get('connector')}.Source"
        return RowFormat(table, modes, connect.struct(name, members))


class DocumentRecordCommit(DocumentCommit, RecordCommit):
    def __init__(self, id: str, source: dict[str, Any], progress: Progress) -> None:
        RecordCommit.__init__(self, id, source, progress)


class Layout:
    """A table's shape, and the decoders of its columns."""

    def __init__(self, table: Table, schemas: Mapping[str, Any], connector: str | None) -> None:
        self._decoders: dict[str, Decode] = {}
        self._with_text: list[str] = []
        columns = []
        for name, given in schemas.items():
            schema = {"type": given} if isinstance(given, str) else given
            decode, wire = converters(schema, connector)
            if decode:
                self._decoders[name] = decode
            if reload := TEXT_LOADERS.get(type_name(schema)):
                self._with_text.append(name)
            kind = type_name(schema).lower().replace("array", "[]")
            columns.append(Column(name, kind, wire, reload=reload))
        table.columns = tuple(columns)
        self.table = table

    def row(self, sent: Row | None) -> tuple[Row | None, dict[str, bytes] | None]:
        if sent is None:
            return None, None
        row: Row = {name: UNAVAILABLE if v in _UNAVAILABLE else v for name, v in sent.items()}
        texts = {n: row[n].encode() for n in self._with_text if isinstance(row.get(n), str)}
        for name, decode in self._decoders.items():
            if (value := row.get(name)) is not None and value is not UNAVAILABLE:
                try:
                    row[name] = decode(value)
                except _MALFORMED:  # Such as an infinite date: it stays as it was sent.
                    texts.pop(name, None)
        return row, texts or None


class Envelopes:
    def __init__(self, prefix: str) -> None:
        self._prefix = f"{prefix}."
        self._layouts: dict[Any, Layout] = {}

    def table_of(self, topic: str) -> TableName | None:
        namespace, dot, name = topic.removeprefix(self._prefix).partition(".")
        return TableName(namespace, name) if dot and topic.startswith(self._prefix) else None

    def event_in(self, message: Any, progress: Progress) -> ChangeEvent | None:
        """None for a tombstone, which only repeats the delete before it."""
        if message.value() is None:
            return None
        try:
            return self._event(message, progress)
        except _MALFORMED:
            raise DecodeError(
                f"The record at offset {message.offset()} of {message.topic()}:"
                f"{message.partition()} is no Debezium envelope in JSON. Avro, Protobuf and "
                "flattened rows cannot be read. To skip it, move the group's offset past it."
            ) from None

    def _event(self, message: Any, progress: Progress) -> ChangeEvent:
        schema, envelope = _unwrapped(message.value())
        key = (message.key() and _unwrapped(message.key())[1]) or {}
        headers, topic = dict(message.headers() or ()), message.topic()
        id = headers.get(ID_HEADER, b"").decode()
        id, _, ordinal = (id or f"{topic}:{message.partition()}:{message.offset()}").rpartition(":")
        op, source = Op(envelope["op"]), envelope["source"]
        size = 4 * len(message) + 20 * VALUE_BYTES
        if (connector := source.get("connector")) == "mongodb":
            shape = self._layout(topic, connector, ("_id",), None, None, ()).table
            commit: Commit = DocumentRecordCommit(id, source, progress)
            event = ChangeEvent(op, None, None, shape, commit, int(ordinal), 0, size)
            _fill_documents(event, envelope, key)
        else:
            before, after = envelope.get("before"), envelope.get("after")
            if not isinstance(after, dict) and op not in (Op.DELETE, Op.TRUNCATE):
                raise ValueError("no row")
            names, types = tuple(after or before or key), headers.get(TYPES_HEADER)
            layout = self._layout(topic, connector, tuple(key), schema, types, names)
            if before and layout.table.old_rows_fix:
                before = {name: before[name] for name in key if name in before}
            commit = RecordCommit(id, source, progress)
            event = ChangeEvent(op, None, None, layout.table, commit, int(ordinal), 0, size)
            event.before, event.exact_before = layout.row(before and key | before)
            event.after, event.exact_after = layout.row(after and key | after)
            if op is Op.DELETE and not before:
                event.before, event.exact_before = layout.row(key)
        event.transaction = envelope.get("transaction")
        return event

    def _layout(
        self,
        topic: str,
        connector: str | None,
        key: tuple[str, ...],
        schema: Any,
        types: bytes | None,
        names: Any,
    ) -> Layout:
        members = schema and {f["field"]: f for f in schema["fields"]}["after"]["fields"]
        signature = topic, key, types or (orjson.dumps(members) if members else names)
        if signature not in self._layouts:
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            name = self.table_of(topic)
            assert name
            table = Table(name, (), key, topic)
            schemas = {f["field"]: f for f in members or ()} or dict.fromkeys(names, "string")
            if types:
                described = orjson.loads(types)
                if described["format"] != TYPES_FORMAT:
                    raise DecodeError(f"A newer cdc_engine wrote to {topic}. Upgrade this one.")
                schemas = described["columns"]
                table.old_rows_fix = None if described["old_rows"] else _ONLY_KEYS
            self._layouts[signature] = Layout(table, schemas, connector)
        return self._layouts[signature]


def _unwrapped(json: bytes) -> tuple[Any, Any]:
    value = orjson.loads(json)
    with suppress(AttributeError):
        if value.keys() == {"schema", "payload"} and isinstance(value["schema"], dict | None):
            return value["schema"], value["payload"]
    return None, value


def _document(text: str | None) -> Any:
    if text is None:
        return None
    # By way of BSON, since the JSON reader would choose other types than the MongoDB source.
    wrapped = {"value": json_util.loads(text, json_options=_DOCUMENTS)}
    try:
        return bson.decode(bson.encode(wrapped), OPTIONS)["value"]
    except (UnicodeError, InvalidStringData):  # Invalid UTF-8, which only reading lets through.
        return wrapped["value"]


def _fill_documents(event: ChangeEvent, envelope: dict[str, Any], key: dict[str, Any]) -> None:
    event.before = as_document(_document(envelope.get("before")))
    event.after = as_document(_document(envelope.get("after")))
    if not key:
        return
    event.detail = Detail({"_id": _document(key["id"])}, pack({}))
    show_key(event)
    if sent := envelope.get("updateDescription"):
        cuts = sent.get("truncatedArrays") or ()
        event.detail.description = {
            "updatedFields": as_document(_document(sent.get("updatedFields"))) or {},
            "removedFields": sent.get("removedFields") or [],
            "truncatedArrays": [{"field": cut["field"], "newSize": cut["size"]} for cut in cuts],
        }
