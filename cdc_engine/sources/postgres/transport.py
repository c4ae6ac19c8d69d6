"""COPY in both directions over libpq: a table's rows, and the replication stream."""

from __future__ import annotations

import selectors
import struct
import threading
import time
from collections.abc import Iterator
from time import monotonic
from typing import Final

from psycopg import errors, pq

from cdc_engine.errors import SourceUnavailable
from cdc_engine.sources.postgres.connection import Connection
from cdc_engine.sources.postgres.copy_data import receive
from cdc_engine.sources.postgres.decoder import POSTGRES_EPOCH_US

_WAIT_SECONDS: Final = 0.1
_STATUS_SECONDS: Final = 1.0
_GOODBYE_SECONDS: Final = 0.2
_COPYING: Final = (pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH)


class Copy:
    def __init__(self, connection: Connection, command: str) -> None:
        self.ended = False
        self._connection = connection
        self._pgconn = connection.pgconn
        self._heard_at = monotonic()
        self._pgconn.send_query(command.encode())
        while self._pgconn.flush():
            self._wait_for(selectors.EVENT_READ | selectors.EVENT_WRITE, _WAIT_SECONDS)
        self._collect_results()

    def receive(self) -> list[bytes]:
        messages, self.ended = receive(self._pgconn)
        if self.ended:
            self._collect_results()
        return messages

    def wait(self, timeout: float) -> None:
        self._wait_for(selectors.EVENT_READ, timeout)

    def __iter__(self) -> Iterator[list[bytes]]:
        while not self.ended:
            if messages := self.receive():
                yield messages
            elif not self.ended:
                self.wait(_WAIT_SECONDS)

    def heard(self) -> None:
        self._heard_at = monotonic()

    @property
    def silence(self) -> float:
        return monotonic() - self._heard_at

    def _wait_for(self, events: int, timeout: float) -> None:
        if not self._hears(events, timeout):
            self._connection.note_silence(self.silence)

    def _hears(self, events: int, timeout: float) -> bool:
        with _Selector() as selector:
            selector.register(self._pgconn.socket, events)
            if not selector.select(timeout):
                return False
        self.heard()
        self._pgconn.consume_input()
        return True

    def _collect_results(self) -> None:
        """Up to the start of a COPY or the end of the command, which raises if it failed."""
        failure = None
        while True:
            while self._pgconn.is_busy():
                self.wait(_WAIT_SECONDS)
            result = self._pgconn.get_result()
            if result is None or result.status in _COPYING:
                break
            if result.status == pq.ExecStatus.FATAL_ERROR:
                failure = failure or errors.error_from_result(result)
                if self._pgconn.status == pq.ConnStatus.BAD or failure.diag.severity == "FATAL":
                    break
        if failure:
            raise failure


# Unlike epoll, poll needs no descriptor of its own for each wait.
_Selector: type[selectors.BaseSelector] = getattr(
    selectors, "PollSelector", selectors.SelectSelector
)


class ReplicationStream(Copy):
    """Only a confirmation reports a flush position.

    A server that is shutting down waits for ever for a client that keeps reporting an old one, and
    lets one go that reports none.
    """

    _status_at = 0.0

    def receive(self) -> list[bytes]:
        messages = super().receive()
        if self.ended:
            raise SourceUnavailable("PostgreSQL ended the stream, as it does when it shuts down.")
        if messages:
            self.heard()
        return messages

    def idle(self, timeout: float, stopping: threading.Event) -> None:
        """Unlike `wait`, a stop leaves the connection open, for the last confirmation."""
        if not self._hears(selectors.EVENT_READ, timeout) and not stopping.is_set():
            self._connection.note_silence(self.silence)

    def send_status(self, received: int, flushed: int = 0, ping: bool = False) -> None:
        now = time.time_ns() // 1000 - POSTGRES_EPOCH_US
        self._pgconn.put_copy_data(
            struct.pack("!cQQQq?", b"r", received, flushed, flushed, now, ping)
        )
        self._pgconn.flush()
        self._status_at = monotonic()

    def end(self) -> None:
        """Say CopyDone and wait briefly for the server's, which follows all that we sent."""
        self._connection.on_silence = lambda seconds: None
        self._pgconn.put_copy_end()
        self._pgconn.flush()
        deadline = monotonic() + _GOODBYE_SECONDS
        while monotonic() < deadline:
            messages, ended = receive(self._pgconn)
            if ended:
                return
            if not messages:
                self.wait(_GOODBYE_SECONDS / 10)

    def keep_alive(self, received: int) -> None:
        if monotonic() - self._status_at > _STATUS_SECONDS and not self._connection.closed:
            self.send_status(received, ping=self.silence > _STATUS_SECONDS)
