"""A logged-in connection that can wait without blocking a stop.

PyMySQL closes its socket when a read times out, so it cannot poll. After the login, commands and
replies therefore go over its socket directly. Values arrive as the bytes that their column holds.
"""

from __future__ import annotations

import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Final, Self

import pymysql
from pymysql.constants import COMMAND

from cdc_engine.errors import SourceUnavailable
from cdc_engine.sources.base import BATCH_BYTES
from cdc_engine.sources.mysql import failures
from cdc_engine.sources.mysql.address import Address
from cdc_engine.sources.mysql.decoder import MAX_PAYLOAD, Framer
from cdc_engine.sources.mysql.rows import text_fields
from cdc_engine.tables import TableName

POLL: Final = 0.1
_OK, _EOF, _ERROR = 0x00, 0xFE, 0xFF
_SESSION: Final = (
    "SET character_set_results = NULL, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES',"
    " sql_quote_show_create = 1, sql_select_limit = 18446744073709551615, lock_wait_timeout = 5,"
    " sql_big_selects = 1, max_sort_length = 16384, net_write_timeout = 86400, wait_timeout = 86400"
    " /*!80000 , max_execution_time = 0 */ /*M! , max_statement_time = 0 */"
)


def quoted(name: str | TableName) -> str:
    parts = name if isinstance(name, TableName) else [name]
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def text_literal(text: str) -> str:
    return f"_utf8mb4 X'{text.encode(errors='replace').hex()}'"


def is_eof(packet: bytes) -> bool:
    return packet[0] == _EOF and len(packet) < 9


class Connection:
    def __init__(self, address: Address, timeout: float, stopping: threading.Event) -> None:
        self.timeout = timeout
        self.is_working: Callable[[], bool] = lambda: False
        """Asked after `timeout` seconds of silence, to tell a slow query from a dead link."""
        self._address = address
        self._stopping = stopping
        self._framer = Framer()
        self._packets: deque[bytes] = deque()
        self._silence = 0.0
        try:
            self._driver = address.login(timeout, init_command=_SESSION)
        except (pymysql.Error, OSError, RuntimeError) as error:
            raise failures.from_driver(error, address) from None
        self.id: int = self._driver.thread_id()  # type: ignore[no-untyped-call]
        self._socket: socket.socket = self._driver._sock  # type: ignore[attr-defined]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(Exception):
            self._driver._write_timeout = POLL  # type: ignore[attr-defined]
            self._driver.close()

    def send(self, command: int, payload: bytes) -> None:
        data = bytes([command]) + payload
        self._silence = 0.0
        try:
            self._socket.settimeout(self.timeout)
            for number, start in enumerate(range(0, len(data) + 1, MAX_PAYLOAD)):
                piece = data[start : start + MAX_PAYLOAD]
                self._socket.sendall(len(piece).to_bytes(3, "little") + bytes([number]) + piece)
        except OSError as error:
            raise self._lost(str(error)) from None

    def poll(self, timeout: float) -> bytes | None:
        """The next packet, or None if it is not whole after one wait of at most `timeout`."""
        if not self._packets:
            self._receive(min(timeout, POLL))
            if not self._packets:
                return None
        packet = self._packets.popleft()
        if packet[0] == _ERROR:
            message = packet[9:] if packet[3:4] == b"#" else packet[3:]
            code = int.from_bytes(packet[1:3], "little")
            raise failures.from_server(code, message.decode(errors="replace"))
        return packet

    def packet(self) -> bytes:
        while (packet := self.poll(POLL)) is None:
            if self._stopping.is_set():
                raise SourceUnavailable("The engine is stopping.")
        return packet

    def rows(self, sql: str) -> Iterator[bytes]:
        """A query's rows as they arrive, undecoded. Read them all before the next command."""
        self.send(COMMAND.COM_QUERY, sql.encode())
        if self.packet()[0] == _OK:
            return
        while not is_eof(self.packet()):
            pass  # The column definitions.
        while not is_eof(packet := self.packet()):
            yield packet

    def query(self, sql: str) -> list[list[str]]:
        """A small result as text. NULL is the empty string."""
        return [
            [(field or b"").decode(errors="replace") for field in text_fields(row)]
            for row in self.rows(sql)
        ]

    def value(self, sql: str) -> str:
        rows = self.query(sql)
        return rows[0][-1] if rows else ""

    def _receive(self, timeout: float) -> None:
        started = time.monotonic()
        try:
            self._socket.settimeout(max(timeout, 0))
            data = self._socket.recv(BATCH_BYTES // 4)
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            # Only time spent listening counts, so a slow handler is no dead server.
            self._silence += min(time.monotonic() - started, 2 * POLL)
            if self._silence > self.timeout:
                if not self.is_working():
                    raise self._lost(f"it was silent for {self.timeout:g} s") from None
                self._silence = 0.0
            return
        except OSError as error:
            raise self._lost(str(error)) from None
        if not data:
            raise self._lost("the server closed it")
        self._silence = 0.0
        self._packets.extend(self._framer.feed(data))

    def _lost(self, reason: str) -> SourceUnavailable:
        return SourceUnavailable(f"The connection to {self._address} was lost: {reason}.")
