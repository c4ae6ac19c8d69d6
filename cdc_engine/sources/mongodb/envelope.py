"""Debezium's envelope and key for MongoDB, in which documents are JSON strings."""

from __future__ import annotations

from typing import Any, Final

from cdc_engine.debezium import connect
from cdc_engine.debezium.fields import Schema, member, named
from cdc_engine.debezium.format import Format
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.mongodb.extended_json import DOCUMENTS, KEYS, UPDATED_FIELDS, as_stored
from cdc_engine.tables import Table

_JSON: Final = named("string", "io.debezium.data.Json")
_TRUNCATED_ARRAY: Final = {
    **connect.struct(
        "io.debezium.connector.mongodb.changestream.truncatedarray",
        [member("field", "string", False), member("size", "int32", False)],
    ),
    "version": 1,
}
_UPDATE_DESCRIPTION: Final = {
    **named("struct", "io.debezium.connector.mongodb.changestream.updatedescription"),
    "fields": [
        member("removedFields", {"type": "array", "items": {"type": "string", "optional": False}}),
        member("updatedFields", _JSON),
        member("truncatedArrays", {"type": "array", "items": _TRUNCATED_ARRAY}),
    ],
}


class DocumentFormat(Format):
    def __init__(self, table: Table, source_schema: Schema) -> None:
        prefix = connect.schema_prefix(table.topic)
        fields = [
            member("before", _JSON),
            member("after", _JSON),
            member("updateDescription", _UPDATE_DESCRIPTION),
            member("source", source_schema, False),
            member("op", "string"),
            member("ts_ms", "int64"),
            connect.TRANSACTION,
        ]
        self._value_schema = connect.struct(f"{prefix}.Envelope", fields)
        self._key_schema = connect.struct(f"{prefix}.Key", [member("id", "string", False)])

    def value(self, event: ChangeEvent, schema: bool) -> dict[str, Any]:
        before, after, detail = event.before, event.after, event.detail
        if detail is not None:
            if (before := detail.whole_before(event)) is not None:
                before = as_stored(before, detail.change, "fullDocumentBeforeChange")
            if after is not None and detail.document:
                after = as_stored(after, detail.document)
            elif after is not None:
                after = as_stored(after, detail.change, "fullDocument")
        payload = {
            "before": None if before is None else DOCUMENTS.write(before),
            "after": None if after is None else DOCUMENTS.write(after),
            "updateDescription": _update_description(event),
            "source": event.commit.source_block(event),
            "op": str(event.op),
            "ts_ms": event.ts_ms,
            "transaction": event.transaction,
        }
        return {"schema": self._value_schema, "payload": payload} if schema else payload

    def key(self, event: ChangeEvent, schema: bool) -> dict[str, Any] | None:
        key = event.key
        if "_id" not in key:
            return None
        payload = {"id": KEYS.write(key["_id"])}
        return {"schema": self._key_schema, "payload": payload} if schema else payload


def _update_description(event: ChangeEvent) -> dict[str, Any] | None:
    description = event.commit.update_description_of(event)
    if description is None:
        return None
    path = ("updateDescription", "updatedFields")
    updated = as_stored(description["updatedFields"], event.detail.change, *path)
    truncated = [
        {"field": _valid(cut["field"]), "size": cut["newSize"]}
        for cut in description["truncatedArrays"]
    ]
    return {
        "removedFields": list(map(_valid, description["removedFields"])) or None,
        "updatedFields": UPDATED_FIELDS.write(updated),
        "truncatedArrays": truncated or None,
    }


def _valid(name: str) -> str:
    """A field's name can be invalid UTF-8, which the envelope's own strings cannot."""
    return name.encode(errors="backslashreplace").decode()
