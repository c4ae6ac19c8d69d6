"""The binary log's event types, and the bodies of the events that hold no rows."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from typing import IO, Final, NamedTuple
from uuid import UUID

from cdc_engine.errors import ConfigurationError
from cdc_engine.sources.mysql.gtids import NUMBERS_END, tagged

QUERY: Final = 2
ROTATE: Final = 4
FORMAT_DESCRIPTION: Final = 15
XID: Final = 16
EXECUTE_LOAD_QUERY: Final = 18
TABLE_MAP: Final = 19
INCIDENT: Final = 26
HEARTBEAT: Final = 27
GTID: Final = 33
ANONYMOUS_GTID: Final = 34
PREVIOUS_GTIDS: Final = 35
XA_PREPARE: Final = 38
PARTIAL_UPDATE_ROWS: Final = 39
TRANSACTION_PAYLOAD: Final = 40
TAGGED_GTID: Final = 42
MARIADB_GTID: Final = 162
MARIADB_GTID_LIST: Final = 163
COMPRESSED_QUERY: Final = 165

WRITE_ROWS: Final = frozenset({23, 30, 166, 169})
DELETE_ROWS: Final = frozenset({25, 32, 168, 171})
ROWS: Final = WRITE_ROWS | DELETE_ROWS | {24, 31, 167, 170, PARTIAL_UPDATE_ROWS}
ROWS_WITH_EXTRA_DATA: Final = frozenset({30, 31, 32, 169, 170, 171, PARTIAL_UPDATE_ROWS})
COMPRESSED_ROWS: Final = frozenset(range(166, 172))
# Stops, comments, checkpoints, group membership, and the context of a statement that follows.
WITHOUT_CHANGES: Final = frozenset({3, 5, 9, 11, 13, 14, 17, 28, 29, 36, 37, 41, 160, 161, 164})

HEADER_BYTES: Final = 19
# What parsing bytes that were cut short or overwritten can raise.
MALFORMED: Final = (LookupError, ValueError, ArithmeticError, TypeError, struct.error, zlib.error)

_STANDALONE, _HAS_COMMIT_ID, _HAS_XID = 1, 2, 64 | 128
_ALTER_STARTED_OR_UNDONE: Final = 2 | 8
_STATUS_BYTES: Final = {0: 4, 1: 8, 3: 4, 4: 6}
_SQL_MODE, _CHARSETS, _CATALOG = 1, 4, 6
_ZSTD: Final = 0
_LATEST_US: Final = 2**63 // 1000  # Events also give their time in 64 bits of nanoseconds.
_PIECE_BYTES: Final = 1 << 20


class Opening(NamedTuple):
    """What a GTID event says. An anonymous one has no origin."""

    origin: str
    number: int
    committed_us: int = 0
    in_transaction: bool = False
    void: bool = False
    """The group repeats a statement that takes effect in another group, or never."""


class Statement(NamedTuple):
    thread: int
    database: str
    text: bytes
    sql_mode: int
    client_collation: int
    server_collation: int


def packed(data: bytes, at: int) -> tuple[int, int]:
    """A length-encoded integer, and where it ends."""
    first = data[at]
    if first < 251:
        return first, at + 1
    end = at + {252: 3, 253: 4, 254: 9}[first]
    return int.from_bytes(data[at + 1 : end], "little"), end


def counted(data: bytes, at: int) -> tuple[bytes, int]:
    """Bytes behind their length-encoded count, and where they end."""
    length, at = packed(data, at)
    if at + length > len(data):
        raise IndexError("a string runs past the end")
    return data[at : at + length], at + length


def inflate(data: bytes) -> bytes:
    """MariaDB's compression: a flag byte, the original length, and zlib with or without header."""
    start = 1 + (data[0] & 7)
    length = int.from_bytes(data[1:start], "big")
    whole = zlib.decompressobj(-15 if data[0] & 8 else 15).decompress(data[start:], length + 1)
    if len(whole) != length:
        raise ValueError("compressed bytes do not have their stated length")
    return whole


@lru_cache(maxsize=64)
def _uuid(raw: bytes) -> str:
    return str(UUID(bytes=raw))


def opening(kind: int, body: bytes, server_id: int) -> Opening:
    if kind == MARIADB_GTID:
        return _mariadb_opening(body, server_id)
    found = _tagged_opening(body) if kind == TAGGED_GTID else _plain_opening(kind, body)
    if (found.origin and not 0 < found.number < NUMBERS_END) or found.committed_us > _LATEST_US:
        raise ValueError("a GTID's number or time is out of range")
    return found


def _plain_opening(kind: int, body: bytes) -> Opening:
    committed_us = int.from_bytes(body[42:49], "little") & ~(1 << 55)
    origin = _uuid(body[1:17]) if kind == GTID else ""
    return Opening(origin, struct.unpack_from("<q", body, 17)[0], committed_us)


def _mariadb_opening(body: bytes, server_id: int) -> Opening:
    number, domain, flags = struct.unpack_from("<QIB", body)
    at = 21 if flags & _HAS_COMMIT_ID else 13
    if flags & _HAS_XID:
        at += 6 + body[at + 4] + body[at + 5]
    void = at < len(body) and bool(body[at] & _ALTER_STARTED_OR_UNDONE)
    return Opening(f"{domain}-{server_id}", number, 0, not flags & _STANDALONE, void)


def _tagged_opening(body: bytes) -> Opening:
    """Numbered fields of integers whose lowest bits tell their length."""
    at = 0

    def take() -> int:
        nonlocal at
        first = body[at]
        length = (~first & (first + 1)).bit_length()
        value = int.from_bytes(body[at : at + length], "little") >> min(length, 8)
        at += length
        return value

    def field(number: int) -> int:
        if take() != number:
            raise ValueError("a field of a tagged GTID is missing")
        return take()

    take(), take(), take()  # The format's version, the size, and the last required field.
    field(0)
    uuid = _uuid(bytes([field(1), *(take() for _ in range(15))]))
    number = field(2) >> 1
    length = field(3)
    tag = body[at : at + length]
    at += length
    field(4), field(5)
    return Opening(tagged(uuid, tag), number, field(6))


def statement(kind: int, body: bytes) -> Statement:
    thread, _, name_length, _, status_length = struct.unpack_from("<IIBHH", body)
    at = 26 if kind == EXECUTE_LOAD_QUERY else 13
    end = at + status_length
    status = {}
    # The two that matter come first, and what follows them differs between servers.
    while at < end and (body[at] in _STATUS_BYTES or body[at] == _CATALOG):
        length = _STATUS_BYTES.get(body[at]) or 1 + body[at + 1]
        status[body[at]] = body[at + 1 : at + 1 + length]
        at += 1 + length
    client, _, server = struct.unpack("<HHH", status.get(_CHARSETS, bytes(6)))
    text = body[end + name_length + 1 :]
    return Statement(
        thread,
        body[end : end + name_length].decode(),
        inflate(text) if kind == COMPRESSED_QUERY else text,
        int.from_bytes(status.get(_SQL_MODE, b""), "little"),
        client,
        server,
    )


def payload_events(body: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The type, flags and body of each event in a compressed transaction, one at a time."""
    fields, at = {}, 0
    while body[at]:
        value, end = counted(body, at + 1)
        fields[body[at]], at = packed(value, 0)[0], end
    if fields[2] != _ZSTD:
        raise ValueError(f"compression type {fields[2]} is not known")
    try:
        zstandard = import_module("zstandard")
    except ImportError:
        raise ConfigurationError(
            "The binary log holds a compressed transaction (binlog_transaction_compression). "
            'Install the decompressor: pip install "cdc-engine[zstd]".'
        ) from None
    stream = zstandard.ZstdDecompressor().stream_reader(
        memoryview(body)[at + 1 :], read_across_frames=True
    )
    left = fields[3]
    try:
        while left > 0:
            _, kind, _, size, _, flags = struct.unpack("<IBIIIH", stream.read(HEADER_BYTES))
            if not HEADER_BYTES <= size <= left or kind == TRANSACTION_PAYLOAD:
                raise ValueError("an event does not fit its compressed transaction")
            left -= size
            yield kind, flags, _read_exactly(stream, size - HEADER_BYTES)
        if stream.read(1):
            raise ValueError("a compressed transaction is longer than stated")
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    """In pieces, because a read allocates all that it is asked for."""
    pieces = []
    while size:
        pieces.append(stream.read(min(size, _PIECE_BYTES)))
        if not pieces[-1]:
            raise ValueError("a compressed transaction ends early")
        size -= len(pieces[-1])
    return b"".join(pieces)
