"""The connections of one reader, all with the settings that fix how values are written."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, Final

from cdc_engine.errors import SourceUnavailable
from cdc_engine.sources.base import Context
from cdc_engine.sources.postgres.connection import Connection, Server

VALUE_SETTINGS: Final = {
    "DateStyle": "ISO",
    "TimeZone": "UTC",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": 3,
    "bytea_output": "hex",
}
# Sent at login, which also makes a pooler refuse: it could not keep them for us.
_SETTINGS: Final = {
    **VALUE_SETTINGS,
    "row_security": "off",  # Raise, and never hide rows.
    "statement_timeout": 0,
    "idle_in_transaction_session_timeout": 0,
    "idle_session_timeout": 0,
    "wal_sender_timeout": "60s",
    "default_transaction_isolation": "read\\ committed",
    "jit": "off",
    "client_min_messages": "warning",
}


class Sessions:
    def __init__(self, server: Server, context: Context) -> None:
        self.server = server
        self.context = context
        self.application_name = re.sub(r"[^\w.-]", "_", f"cdc_engine.{context.name}", flags=re.A)[
            :63
        ]
        self.while_waiting: Callable[[], None] = lambda: None
        self.default_schema: str | None = None
        self._open: list[Connection] = []

    @cached_property
    def main(self) -> Connection:
        """For short statements, each in a transaction of its own."""
        return self.connect(lock_timeout=0)

    @property
    def version(self) -> int:
        return self.main.info.server_version // 10000

    def connect(self, lock_timeout: float, **options: Any) -> Connection:
        settings = {**_SETTINGS, "lock_timeout": round(lock_timeout * 1000)}
        connection = self.server.connect(
            settings, application_name=self.application_name, **options
        )
        self._open = [*(other for other in self._open if not other.closed), connection]
        self.server.watch(connection, self.tick)
        self.default_schema = connection.value("SELECT pg_catalog.current_schema()")
        connection.rows("SET search_path = pg_catalog")
        if connection.info.server_version >= 170000:
            connection.rows("SET transaction_timeout = 0")
        return connection

    def tick(self) -> None:
        """Call this in any wait."""
        if self.context.stopping.is_set():
            raise SourceUnavailable("The engine is stopping.")
        self.while_waiting()

    def pause(self, seconds: float) -> None:
        self.context.stopping.wait(seconds)
        self.tick()

    def close_all_but_main(self) -> None:
        for connection in self._open:
            if connection is not self.main:
                connection.close()

    def close(self) -> None:
        for connection in self._open:
            connection.close()
