"""Turns the bytes of a binary log into groups: transactions, and statements that stand alone.

A group is handed on only once its end has been seen, because the log also holds rows that were
rolled back afterwards. Until then its rows stay undecoded in a spool. Compiled by mypyc.
"""

from __future__ import annotations

import re
import struct
import unicodedata
import zlib
from collections.abc import Callable
from typing import Final

from cdc_engine.errors import DecodeError, PositionLost
from cdc_engine.sources.mysql import protocol
from cdc_engine.sources.mysql.spool import Entry, Spool
from cdc_engine.tables import TableName

MAX_PAYLOAD: Final = 0xFFFFFF

# How a group ends. A gap is no group: it only tells that the log has moved on.
GAP: Final = 0
COMMITTED: Final = 1
PREPARED: Final = 2
XA_COMMITTED: Final = 3
XA_ROLLED_BACK: Final = 4

_HEADER: Final = struct.Struct("<xIBIIIH")
_BODY: Final = 20  # Behind the packet's status byte and the event's header.
_SHORTEST_FORMAT: Final = _BODY + 62
_IGNORABLE: Final = 0x80
_WRAP: Final = 1 << 32
_OPENINGS: Final = (
    protocol.GTID,
    protocol.ANONYMOUS_GTID,
    protocol.TAGGED_GTID,
    protocol.MARIADB_GTID,
)
_STATEMENTS: Final = (protocol.QUERY, protocol.COMPRESSED_QUERY, protocol.EXECUTE_LOAD_QUERY)
_FILE: Final = re.compile(r".*\.[0-9]{1,10}")
_NAMES_REMEMBERED: Final = 10_000


class Framer:
    """Cuts a byte stream into packets, and joins those that were split at 16 MB."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._missing = 0
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        packets: list[bytes] = []
        if self._chunks:
            self._chunks.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return packets
            data = b"".join(self._chunks)
            self._chunks = []
        at = 0
        while at < len(data):
            end = at + 4
            if end <= len(data):
                end += data[at] | data[at + 1] << 8 | data[at + 2] << 16
            if end > len(data):
                self._chunks, self._missing = [data[at:]], end - len(data)
                break
            payload = data[at + 4 : end]
            at = end
            if len(payload) == MAX_PAYLOAD:
                self._pieces.append(payload)
            elif self._pieces:
                packets.append(b"".join([*self._pieces, payload]))
                self._pieces = []
            elif payload:
                packets.append(payload)
        return packets


class Group:
    def __init__(self, file: str, stamp: int, start: int) -> None:
        self.file = file
        self.stamp = stamp  # When the file was begun, which tells it from a namesake.
        self.start = start
        self.end = start
        self.outcome = GAP
        self.origin = ""
        self.number = 0
        self.server_id = 0
        self.thread = 0
        self.committed_us = 0
        self.xid = b""
        self.entries: Spool | None = None
        self.earlier_gtids = b""  # A gap at a file's start lists what the files before it hold.


class Decoder:
    def __init__(self, wanted: Callable[[TableName], bool]) -> None:
        self.file = ""
        self.pos = 0
        self._stamp = 0
        self._checksums = False
        self._wanted = wanted
        self._wanted_names: dict[bytes, bool] = {}
        self._group: Group | None = None
        self._in_transaction = False
        self._void = False
        self._tables: dict[bytes, tuple[bytes, bytes]] = {}
        self._savepoints: dict[str, int] = {}
        self._run = 0
        self._run_table = b""

    def want(self, wanted: Callable[[TableName], bool]) -> None:
        self._wanted = wanted
        self._wanted_names = {}

    def take(self, packet: bytes) -> Group | None:
        """Returns the group that this event completes."""
        try:
            return self._take(packet)
        except protocol.MALFORMED as error:
            raise self._unreadable(f"is malformed ({error})") from None

    def _take(self, packet: bytes) -> Group | None:
        header: tuple[int, int, int, int, int, int] = _HEADER.unpack_from(packet)
        seconds, kind, server_id, size, logged_end, flags = header
        if size != len(packet) - 1:
            raise ValueError("its length is wrong")
        if kind == protocol.HEARTBEAT:
            names_file = packet[_BODY:].startswith(self.file.encode())
            if self._checksums and not names_file and not _checksum_holds(packet):
                raise self._unreadable("fails its checksum")
            is_between = names_file and self._group is None and self._stamp != 0
            return self._gap(logged_end) if is_between else None
        if kind == protocol.ROTATE:
            # The first one precedes the event that says whether there are checksums.
            body = packet[_BODY:-4] if _checksum_holds(packet) else packet[_BODY:]
            self.pos = struct.unpack_from("<Q", body)[0]
            self.file, self._stamp = body[8:].decode(), 0
            if not _FILE.fullmatch(self.file) or self.pos >> 62:
                raise ValueError("it names no place in the log")
            return None
        if not self.file:
            raise ValueError("no file was named before it")
        if kind == protocol.FORMAT_DESCRIPTION:
            # It ends the open group, so no damaged event may pass for one.
            if len(packet) < _SHORTEST_FORMAT or packet[_BODY : _BODY + 2] != b"\4\0":
                raise ValueError("it describes no known format")
            self._checksums = packet[-5] != 0
            if self._checksums and not _checksum_holds(packet):
                raise self._unreadable("fails its checksum")
            self._stamp = seconds
            self._group = None  # A crash can leave a file's last group unfinished.
            return self._gap(logged_end)
        if self._checksums and not _checksum_holds(packet):
            raise self._unreadable("fails its checksum")
        body = packet[_BODY:-4] if self._checksums else packet[_BODY:]
        group = self._group
        if group is None and kind not in _OPENINGS:
            return self._between_groups(kind, flags, body, logged_end)

        # The logged end has 32 bits, and MariaDB may leave it at 0 inside a transaction.
        self.pos += size
        if logged_end:
            self.pos += (logged_end - self.pos) % _WRAP
        if group is None:
            self._open(kind, body, server_id, self.pos - size)
            return None
        self._inside(group, kind, flags, body, self.pos - size)
        if group.outcome == GAP:
            return None
        group.end = self.pos
        group.committed_us = group.committed_us or seconds * 1_000_000
        self._group = None
        return group

    def _gap(self, logged_end: int) -> Group:
        ahead = (logged_end - self.pos) % _WRAP
        if logged_end and ahead < _WRAP // 2:
            self.pos += ahead
        return Group(self.file, self._stamp, self.pos)

    def _between_groups(self, kind: int, flags: int, body: bytes, logged_end: int) -> Group:
        lists_gtids = kind == protocol.PREVIOUS_GTIDS or kind == protocol.MARIADB_GTID_LIST
        if kind in protocol.ROWS or kind in _STATEMENTS or kind == protocol.TABLE_MAP:
            raise self._unreadable("belongs to a transaction whose start was not read")
        if not lists_gtids:
            self._pass_over(kind, flags)
        gap = self._gap(logged_end)
        gap.earlier_gtids = body if lists_gtids else b""
        return gap

    def _open(self, kind: int, body: bytes, server_id: int, start: int) -> None:
        opening = protocol.opening(kind, body, server_id)
        group = self._group = Group(self.file, self._stamp, start)
        group.origin, group.number = opening.origin, opening.number
        group.committed_us, group.server_id = opening.committed_us, server_id
        self._in_transaction, self._void = opening.in_transaction, opening.void
        self._tables.clear()
        self._savepoints.clear()
        self._run, self._run_table = 0, b""

    def _inside(self, group: Group, kind: int, flags: int, body: bytes, offset: int) -> None:
        if kind in protocol.ROWS:
            self._rows(group, kind, body, offset)
        elif kind == protocol.TABLE_MAP:
            self._table_map(body)
        elif kind == protocol.XID:
            group.outcome = COMMITTED
        elif kind in _STATEMENTS:
            self._statement(group, kind, body, offset)
        elif kind == protocol.XA_PREPARE:
            group.outcome = COMMITTED if body[0] else PREPARED
        elif kind == protocol.TRANSACTION_PAYLOAD:
            for inner_kind, inner_flags, inner in protocol.payload_events(body):
                self._inside(group, inner_kind, inner_flags, inner, offset)
        elif kind in _OPENINGS:
            raise self._unreadable("begins a transaction inside another")
        else:
            self._pass_over(kind, flags)

    def _table_map(self, body: bytes) -> None:
        table_map = body[8:]
        second = table_map[0] + 2
        name = table_map[: second + 1 + table_map[second]]
        wanted = self._wanted_names.get(name)
        if wanted is None:
            if len(self._wanted_names) > _NAMES_REMEMBERED:
                self._wanted_names.clear()
            table = TableName(name[1 : second - 1].decode(), name[second + 1 :].decode())
            wanted = self._wanted_names[name] = self._wanted(table)
        self._tables[body[:6]] = (name, table_map if wanted else b"")

    def _rows(self, group: Group, kind: int, body: bytes, offset: int) -> None:
        table = self._tables.get(body[:6])
        if table is None:
            raise self._unreadable("holds rows of a table that the log has not described")
        name, table_map = table
        # Runs number rows the same way whichever tables are wanted, and however a replica
        # packs the rows into events.
        if name != self._run_table:
            self._run, self._run_table = self._run + 1, name
        if table_map:
            _hold(group, Entry(self._run, offset, kind, table_map, body))

    def _statement(self, group: Group, kind: int, body: bytes, offset: int) -> None:
        statement = protocol.statement(kind, body)
        text = statement.text
        group.thread = statement.thread
        if text == b"BEGIN" or text.startswith(b"XA START "):
            self._in_transaction = True
        elif text == b"COMMIT":
            group.outcome = COMMITTED
        elif text == b"ROLLBACK":
            group.outcome, group.entries = COMMITTED, None
        elif text.startswith((b"XA END ", b"XA COMMIT ", b"XA ROLLBACK ")):
            words = text.lower().split()
            group.xid = words[2]
            if words[1] != b"end":
                group.outcome = XA_COMMITTED if words[1] == b"commit" else XA_ROLLED_BACK
        elif text.startswith(b"SAVEPOINT "):
            held = group.entries
            self._savepoints[_savepoint(text[10:])] = 0 if held is None else held.count
        elif text.startswith(b"ROLLBACK TO "):
            # A savepoint from before the transaction's first write is not logged.
            if group.entries is not None:
                group.entries.undo_from(self._savepoints.get(_savepoint(text[12:]), 0))
        else:
            self._run, self._run_table = self._run + 1, b""
            if not self._void:
                _hold(group, Entry(self._run, offset, kind, b"", body))
            if not self._in_transaction:
                group.outcome = COMMITTED

    def _pass_over(self, kind: int, flags: int) -> None:
        if kind == protocol.INCIDENT:
            raise PositionLost(f"The server noted in {self.file} that it failed to log changes.")
        if kind not in protocol.WITHOUT_CHANGES and not flags & _IGNORABLE:
            raise DecodeError(
                f"The binary log has an event of the unknown type {kind} near {self.file}:"
                f"{self.pos}, which may hold changes. Upgrade cdc_engine, or turn off the server "
                "feature that writes it and call engine.drop() to start over."
            )

    def _unreadable(self, reason: str) -> DecodeError:
        return DecodeError(
            f"The event near {self.file}:{self.pos} {reason}. If a restart does not help, the "
            "binary log is damaged: call engine.drop() to start over with a new snapshot."
        )


def _hold(group: Group, entry: Entry) -> None:
    if group.entries is None:
        group.entries = Spool()
    group.entries.append(entry)


def _checksum_holds(packet: bytes) -> bool:
    return zlib.crc32(packet[1:-4]) == int.from_bytes(packet[-4:], "little")


def _savepoint(name: bytes) -> str:
    """The server compares these without regard to quotes, case or accents."""
    letters = unicodedata.normalize("NFD", name.decode(errors="replace").strip('`"').lower())
    return "".join([letter for letter in letters if not unicodedata.combining(letter)])
