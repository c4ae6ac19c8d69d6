"""Builds rows from text values, the same way for the stream, snapshots and values read again."""

from __future__ import annotations

import re
from typing import Any, Final

from cdc_engine.commits import Commit, Op
from cdc_engine.errors import DecodeError
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.base import VALUE_BYTES
from cdc_engine.tables import Table

_READ: Final = Op.READ
_ESCAPE: Final = re.compile(rb"\\(.)", re.DOTALL)
_ESCAPED: Final = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_BACKSLASH: Final = 92
_EVENT_BYTES: Final = 300


class Layout:
    """How to read one shape of a table. Converters are chosen here, once."""

    def __init__(self, oid: int, table: Table, loaders: list[Any], identity: list[str]) -> None:
        self.oid = oid
        self.table = table
        self.key = table.key
        self.names = [column.name for column in table.columns]
        self.nulls: dict[str, Any] = dict.fromkeys(self.names)  # Faster to copy than to grow.
        self.loaders = loaders
        self.kept = [column.reload is not None for column in table.columns]
        self.keeps_text = any(self.kept)
        # The columns that an old row really has, unless it is whole.
        self.identity = identity
        self.whole_old_rows = table.old_rows_fix is None
        self.deferrable = False
        self.row_bytes = _EVENT_BYTES + VALUE_BYTES * len(loaders)
        # Parsed JSON and arrays take several times the room of their text.
        self.text_weight = 6 if self.keeps_text else 1

    def load(self, index: int, text: bytes) -> Any:
        try:
            return self.loaders[index](text)
        except Exception:
            return text.decode()  # What Python cannot hold, such as "infinity", stays text.


def snapshot_rows(
    lines: list[bytes], layout: Layout, commit: Commit, lsn: int, first: int = 0
) -> list[ChangeEvent]:
    """Rows in COPY's text format, numbered from `first`."""
    try:
        return _snapshot_rows(lines, layout, commit, lsn, first)
    except (IndexError, ValueError) as error:
        raise DecodeError(
            f"The server sent a malformed row of {layout.table.name}: {type(error).__name__}."
        ) from None


def _snapshot_rows(
    lines: list[bytes], layout: Layout, commit: Commit, lsn: int, first: int
) -> list[ChangeEvent]:
    events: list[ChangeEvent] = []
    names, loaders, kept = layout.names, layout.loaders, layout.kept
    for line in lines:
        fields = line[:-1].split(b"\t")
        escaped = _BACKSLASH in line
        row = layout.nulls.copy()
        texts: dict[str, bytes] | None = {} if layout.keeps_text else None
        for index in range(len(names)):
            text = fields[index]
            if escaped:
                if text == b"\\N":
                    continue
                text = unescape(text)
            try:
                row[names[index]] = loaders[index](text)
            except Exception:
                row[names[index]] = layout.load(index, text)
            if texts is not None and kept[index]:
                texts[names[index]] = text
        size = layout.row_bytes + len(line) * layout.text_weight
        event = ChangeEvent(_READ, None, row, layout.table, commit, first + len(events), lsn, size)
        if texts is not None:
            event.exact_after = texts
        events.append(event)
    return events


def unescape(text: bytes) -> bytes:
    return _ESCAPE.sub(_unescaped, text) if text.find(b"\\") >= 0 else text


def _unescaped(match: re.Match[bytes]) -> bytes:
    return _ESCAPED.get(match[1], match[1])


def key_texts(event: ChangeEvent) -> list[str]:
    """The event's key as SQL input. Only before transforms have run."""
    texts = event.exact_after if event.after else event.exact_before
    return [text_of(name, value, texts) for name, value in event.key.items()]


def text_of(name: str, value: Any, texts: dict[str, bytes] | None) -> str:
    if texts and name in texts:
        return texts[name].decode()
    return "\\x" + value.hex() if isinstance(value, bytes) else str(value)
