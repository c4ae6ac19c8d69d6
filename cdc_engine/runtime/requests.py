"""What any process can ask of the owner. Requests wait in the offset store until they are met."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

import orjson

from cdc_engine.commits import Json
from cdc_engine.errors import OffsetStoreError
from cdc_engine.offsets.base import Record, SharedStore, new_version
from cdc_engine.tables import TableName

FORMAT: Final = 1


@dataclass(eq=False)
class Request:
    """For a snapshot of `tables`, or, with none, for word once the engine has caught up."""

    tables: list[TableName] = field(default_factory=list)
    where: Json = None
    id: str = field(default_factory=new_version)
    met: threading.Event = field(default_factory=threading.Event)


class Mailbox:
    def __init__(self, store: SharedStore, name: str) -> None:
        self._store = store
        self.key = f"{name}/requests"

    def pending(self) -> list[Request]:
        return [
            Request([TableName(*table) for table in entry["tables"]], entry["where"], id)
            for id, entry in self._entries(self._store.read(self.key)).items()
        ]

    def post(self, request: Request) -> None:
        entry = {"tables": [list(table) for table in request.tables], "where": request.where}
        self._update(lambda entries: {**entries, request.id: entry})

    def remove(self, id: str) -> None:
        self._update(lambda entries: {key: entries[key] for key in entries if key != id})

    def _update(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        while True:
            old = self._store.read(self.key)
            fields = {"format": FORMAT, "requests": change(self._entries(old))}
            new = Record(orjson.dumps(fields), new_version())
            if self._store.swap(self.key, old.version if old else None, new):
                return

    def _entries(self, record: Record | None) -> dict[str, Any]:
        if record is None:
            return {}
        try:
            fields = orjson.loads(record.value)
            if (found := fields["format"]) != FORMAT:
                raise OffsetStoreError(
                    f"The record {self.key!r} has format {int(found)}, and this version reads "
                    f"format {FORMAT}. Upgrade cdc_engine."
                )
            return dict(fields["requests"])
        except (ValueError, TypeError, KeyError):
            raise OffsetStoreError(f"The record {self.key!r} is corrupt. Delete it.") from None
