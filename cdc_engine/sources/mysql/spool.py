"""Holds a transaction's undecoded events until its end is known, on disk once they are many."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Final, NamedTuple

from cdc_engine.errors import ConfigurationError

PAGE_BYTES: Final = 1 << 20
_ENTRY_BYTES: Final = 200


class Entry(NamedTuple):
    run: int
    """Counts the statements and the unbroken runs of one table's rows in the transaction."""
    offset: int
    kind: int
    table_map: bytes
    """Empty for a statement."""
    body: bytes


class Spool:
    def __init__(self) -> None:
        self.count = 0
        self.size = 0
        self._page: list[Entry] = []
        self._page_size = 0
        self._pages_on_disk = 0
        self._file: IO[bytes] | None = None
        self._undone: list[range] = []

    def append(self, entry: Entry) -> None:
        if self._page_size > PAGE_BYTES:
            self._spill()
        size = len(entry.body) + len(entry.table_map) + _ENTRY_BYTES
        self._page.append(entry)
        self._page_size += size
        self.size += size
        self.count += 1

    def undo_from(self, count: int) -> None:
        """Forget what was appended since there were that many entries."""
        while self._undone and self._undone[-1].start >= count:
            self._undone.pop()
        self._undone.append(range(count, self.count))

    def __iter__(self) -> Iterator[Entry]:
        undone = self._undone[::-1]
        for index, entry in enumerate(self._entries()):
            while undone and undone[-1].stop <= index:
                undone.pop()
            if not undone or index not in undone[-1]:
                yield entry

    def _entries(self) -> Iterator[Entry]:
        if self._file:
            self._file.seek(0)
            for _ in range(self._pages_on_disk):
                yield from pickle.load(self._file)
        yield from self._page

    def _spill(self) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="cdc_engine_")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            pickle.dump(self._page, self._file)
            self._file.flush()
        except OSError as error:
            raise ConfigurationError(
                f"A large transaction cannot be held in a temporary file: {error}. "
                "Point TMPDIR at a writable folder with room for it."
            ) from None
        self._pages_on_disk += 1
        self._page, self._page_size = [], 0
