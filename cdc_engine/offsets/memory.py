"""Positions that last as long as the store object."""

from __future__ import annotations

import threading

from cdc_engine.offsets.base import Record, SharedStore


class MemoryStore(SharedStore):
    """For tests. Nothing outlives the process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: dict[str, Record] = {}

    def read(self, key: str) -> Record | None:
        return self._records.get(key)

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        with self._lock:
            old = self._records.get(key)
            if (old.version if old else None) != expected:
                return False
            self._records[key] = record
            return True

    def delete(self, key: str) -> None:
        with self._lock:
            self._records.pop(key, None)
