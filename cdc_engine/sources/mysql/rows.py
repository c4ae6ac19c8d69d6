"""Rows from the log and from queries, as change events. The hot path, compiled by mypyc."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, Final

from cdc_engine.commits import Commit, Op
from cdc_engine.errors import DecodeError
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.base import VALUE_BYTES
from cdc_engine.sources.mysql import binary_json, protocol, values
from cdc_engine.tables import Table
from cdc_engine.values import UNAVAILABLE

# How a column lies in a row. Up to CONVERTED it has `width` bytes.
SIGNED: Final = 0
UNSIGNED: Final = 1
DECIMAL: Final = 2
DOUBLE: Final = 3
DATETIME: Final = 4
TIMESTAMP: Final = 5
DATE: Final = 6
TIME: Final = 7
CONVERTED: Final = 8
# From here on, `width` bytes hold the length of what follows.
UTF8: Final = 9
STRING: Final = 10
TEXT_JSON: Final = 11
BINARY_JSON: Final = 12

# An event's offset is its place in the file, above this many bits for the row's number.
ROW_BITS: Final = 24

_CREATE: Final = Op.CREATE
_UPDATE: Final = Op.UPDATE
_DELETE: Final = Op.DELETE
_READ: Final = Op.READ
_NULL: Final = 251
_JSON_GROWTH: Final = 8  # Parsed JSON takes about this many times its text.
_unpack_double: Final[Callable[[bytes, int], tuple[float]]] = struct.Struct("<d").unpack_from


class Codec:
    def __init__(
        self,
        name: str,
        kind: int,
        width: int,
        convert: Callable[[bytes], Any] = bytes,
        digits: tuple[int, int] = (0, 0),
        compressed: bool = False,
    ) -> None:
        """`digits` are a precision and a scale. `convert` gives UTF-8 for TEXT_JSON."""
        self.name = name
        self.kind = kind
        self.convert = convert
        self.scale = digits[1]
        self.decimal = values.DecimalFormat(digits[0], digits[1]) if kind == DECIMAL else _UNUSED
        self.width = self.decimal.width if kind == DECIMAL else width
        self.compressed = compressed


_UNUSED: Final = values.DecimalFormat(0, 0)


class Image:
    """The columns that one side of an event's rows holds, given as a bit for each."""

    def __init__(self, codecs: list[Codec], shown: int, bits: int, is_after: bool) -> None:
        self.codecs = [codec for index, codec in enumerate(codecs) if bits >> index & 1]
        self.bitmap_bytes = (len(self.codecs) + 7) // 8
        self.blank: dict[str, Any] = {}
        self.hidden: list[str] = []
        self.left_out: list[str] = []
        for index, codec in enumerate(codecs):
            if bits >> index & 1:
                self.blank[codec.name] = None
                if index >= shown:
                    self.hidden.append(codec.name)
            elif index < shown:
                self.left_out.append(codec.name)
                if is_after:
                    self.blank[codec.name] = UNAVAILABLE


class LogLayout:
    """Reads the rows events of one shape. Codecs beyond its columns are for hidden ones."""

    def __init__(self, shape: Table, codecs: list[Codec], generated: list[str]) -> None:
        self.shape = shape
        self._codecs = codecs
        self._generated = set(generated) - set(shape.key)
        self._key: list[str] = list(shape.key)
        self._all_bits = (1 << len(codecs)) - 1
        self._whole = Image(codecs, len(shape.columns), self._all_bits, False)
        self._partial: dict[tuple[int, bool], Image] = {}
        self._before = self._after = self._whole
        self._json_columns = [codec.name for codec in codecs if codec.kind == BINARY_JSON]
        self._bitmap_bytes = (len(codecs) + 7) // 8
        self._row_bytes = VALUE_BYTES * (len(codecs) + 2)
        # Of the events that `read` last returned: their size, and those that are not whole yet.
        self.size_read = 0
        self.incomplete: list[ChangeEvent] = []
        # The state of the image that is being read.
        self._at = 0
        self._size = 0
        self._texts: dict[str, bytes] | None = None
        self._documents: dict[str, bytes] = {}
        self._patched: list[str] = []

    def read(
        self, kind: int, body: bytes, commit: Commit, ordinal: int, offset: int
    ) -> list[ChangeEvent]:
        """The events of one rows event, numbered from `ordinal`."""
        try:
            return self._read(kind, body, commit, ordinal, offset << ROW_BITS)
        except protocol.MALFORMED as error:
            raise DecodeError(
                f"Rows of {self.shape.name} at offset {offset} of the binary log are malformed "
                f"({type(error).__name__}). To go on, call engine.drop() for a new snapshot."
            ) from None
        finally:
            self._documents.clear()
            self._texts = None

    def _read(
        self, kind: int, body: bytes, commit: Commit, ordinal: int, offset: int
    ) -> list[ChangeEvent]:
        has_before, has_after = kind not in protocol.WRITE_ROWS, kind not in protocol.DELETE_ROWS
        data = self._rows_of(kind, body, has_before, has_after)
        shape = self.shape
        events: list[ChangeEvent] = []
        self.size_read = 0
        while self._at < len(data):
            self._size = 0
            before = self._image(data, self._before) if has_before else None
            old_texts = self._texts if has_before else None
            if kind == protocol.PARTIAL_UPDATE_ROWS:
                self._note_patched_columns(data)
            after = self._image(data, self._after) if has_after else None
            self.size_read += self._size
            op = _CREATE if before is None else _DELETE if after is None else _UPDATE
            if before is not None and after is not None and self._key_differs(before, after):
                event = ChangeEvent(_DELETE, before, None, shape, commit, ordinal, offset, 0)
                event.exact_before = old_texts
                event.size = self._size = self._size // 2
                events.append(event)
                op, before, old_texts, ordinal = _CREATE, None, None, ordinal + 1
            event = ChangeEvent(op, before, after, shape, commit, ordinal, offset, self._size)
            if old_texts is not None:
                event.exact_before = old_texts
            if has_after and self._texts is not None:
                event.exact_after = self._texts
            events.append(event)
            ordinal += 1
            offset += 1
        if has_after and self._after.left_out:
            self.incomplete = [event for event in events if event.after is not None]
            for event in self.incomplete:
                event.refetched = tuple(self._after.left_out)
        elif self.incomplete:
            self.incomplete = []
        return events

    def _rows_of(self, kind: int, body: bytes, has_before: bool, has_after: bool) -> bytes:
        """Checks the header, and returns the bytes in which the rows begin at `_at`."""
        at = 8 + values.little(body, 8, 2) if kind in protocol.ROWS_WITH_EXTRA_DATA else 8
        count, at = protocol.packed(body, at)
        if count != len(self._codecs):
            raise ValueError("the number of columns is wrong")
        if has_before:
            self._before = self._image_at(body, at, False)
            at += self._bitmap_bytes
        if has_after:
            self._after = self._image_at(body, at, True)
            at += self._bitmap_bytes
        self._patched = []
        self._at = 0 if kind in protocol.COMPRESSED_ROWS else at
        return protocol.inflate(body[at:]) if kind in protocol.COMPRESSED_ROWS else body

    def _image_at(self, body: bytes, at: int, is_after: bool) -> Image:
        """Newer MariaDB servers leave generated and hidden columns out of even a FULL image."""
        bits = values.little(body, at, self._bitmap_bytes) & self._all_bits
        if bits == self._all_bits:
            return self._whole
        image = self._partial.get((bits, is_after))
        if image is None:
            image = Image(self._codecs, len(self.shape.columns), bits, is_after)
            if not bits or not self._generated.issuperset(image.left_out):
                raise DecodeError(
                    f"A change to {self.shape.name} was logged without all of its columns. Set "
                    "binlog_row_image = FULL on the server and in every session, and then call "
                    "engine.drop() to start over with a new snapshot."
                )
            self._partial[bits, is_after] = image
        return image

    def _key_differs(self, before: dict[str, Any], after: dict[str, Any]) -> bool:
        for name in self._key:  # noqa: SIM110
            if before[name] != after[name]:
                return True
        return False

    def _note_patched_columns(self, data: bytes) -> None:
        options, at = protocol.packed(data, self._at)
        if options & 1:
            for index, name in enumerate(self._json_columns):
                if data[at + (index >> 3)] >> (index & 7) & 1:
                    self._patched.append(name)
            at += (len(self._json_columns) + 7) // 8
        self._at = at

    def _image(self, data: bytes, image: Image) -> dict[str, Any]:
        row = image.blank.copy()
        self._texts = None
        start = self._at
        at = start + image.bitmap_bytes
        index = -1
        for codec in image.codecs:
            index += 1
            if data[start + (index >> 3)] >> (index & 7) & 1:
                continue
            kind, width = codec.kind, codec.width
            value: object
            if kind == SIGNED:
                value = values.signed(data, at, width)
            elif kind >= UTF8:
                length = values.little(data, at, width)
                raw = data[at + width : at + width + length]
                at += length
                value = values.utf8(raw) if kind == UTF8 else self._string(codec, raw)
            elif kind == UNSIGNED:
                value = values.little(data, at, width)
            elif kind == DECIMAL:
                value = codec.decimal.read(data, at)
            elif kind == DOUBLE:
                value = _unpack_double(data, at)[0]
            elif kind == DATETIME:
                value = values.read_datetime(data, at, codec.scale)
            elif kind == TIMESTAMP:
                value = values.read_timestamp(data, at, codec.scale)
            elif kind == DATE:
                value = values.read_date(data, at)
            elif kind == TIME:
                value = values.read_time(data, at, codec.scale)
            else:
                value = codec.convert(data[at : at + width])
            row[codec.name] = value
            at += width
        if at > len(data):
            raise IndexError("a row runs past the end of its event")
        for name in image.hidden:
            del row[name]
        if self._patched:
            self._patched = []
        self._size += self._row_bytes + at - start
        self._at = at
        return row

    def _string(self, codec: Codec, raw: bytes) -> object:
        if codec.compressed and raw:
            raw = protocol.inflate(raw) if raw[0] else raw[1:]
            self._size += len(raw)
        if codec.kind == STRING:
            return codec.convert(raw)
        text: bytes
        if codec.kind == TEXT_JSON:
            text = codec.convert(raw)
        elif codec.name in self._patched:
            text = binary_json.patched_text(self._documents[codec.name], raw)
        else:
            text = binary_json.to_text(raw)
            self._documents[codec.name] = raw
        if self._texts is None:
            self._texts = {}
        self._texts[codec.name] = text
        self._size += _JSON_GROWTH * len(text)
        return values.json_value(text)


def text_fields(packet: bytes) -> list[bytes | None]:
    """The fields of one row of a query's result."""
    fields: list[bytes | None] = []
    at = 0
    while at < len(packet):
        length = packet[at]
        at += 1
        if length == _NULL:
            fields.append(None)
            continue
        if length > _NULL:
            length, at = protocol.packed(packet, at - 1)
        fields.append(packet[at : at + length])
        at += length
    if at > len(packet):
        raise IndexError("a field runs past the end of its row")
    return fields


class QueryLayout:
    """Reads the rows of a snapshot query. Only `convert` and TEXT_JSON matter in its codecs."""

    def __init__(self, shape: Table, codecs: list[Codec]) -> None:
        self.shape = shape
        self._codecs = codecs
        self._nulls: dict[str, Any] = dict.fromkeys([codec.name for codec in codecs])
        self._row_bytes = VALUE_BYTES * (len(codecs) + 2)
        self._growth = _JSON_GROWTH if any(codec.kind == TEXT_JSON for codec in codecs) else 1

    def size_of(self, packet: bytes) -> int:
        return self._row_bytes + self._growth * len(packet)

    def read(self, packet: bytes, commit: Commit, ordinal: int) -> ChangeEvent:
        try:
            return self._read(packet, commit, ordinal)
        except protocol.MALFORMED as error:
            raise DecodeError(
                f"The server sent a malformed row of {self.shape.name} ({type(error).__name__}). "
                "If a restart does not help, run CHECK TABLE on it."
            ) from None

    def _read(self, packet: bytes, commit: Commit, ordinal: int) -> ChangeEvent:
        row = self._nulls.copy()
        event = ChangeEvent(_READ, None, row, self.shape, commit, ordinal, 0, self.size_of(packet))
        fields = text_fields(packet)
        for index, codec in enumerate(self._codecs):
            raw = fields[index]
            if raw is None:
                continue
            value = codec.convert(raw)
            if codec.kind == TEXT_JSON:
                if event.exact_after is None:
                    event.exact_after = {}
                event.exact_after[codec.name] = value
                value = values.json_value(value)
            row[codec.name] = value
        return event
