"""PostgreSQL's own options."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.offsets.base import OffsetStore
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.sources.postgres.connection import Server
from cdc_engine.sources.postgres.lsn import format_lsn
from cdc_engine.sources.postgres.reader import PostgresReader


class PostgresSource(Source):
    """A PostgreSQL database. Further keyword arguments go to libpq, as in `sslmode="require"`.

    `publication` and `slot` name existing ones, which are then never altered or dropped.
    `password` is called for each new connection. `lock_timeout` bounds the seconds that
    publishing a table may wait for its lock, and `slot_timeout` those that one attempt to create
    the slot may wait for open transactions. `failover` makes a failover slot, from PostgreSQL 17.
    `reload_partitions` reads a table again when rows may have come or gone with a partition.
    """

    kind = "postgresql"

    def __init__(
        self,
        url: str,
        *,
        publication: str | None = None,
        slot: str | None = None,
        password: str | Callable[[], str] | None = None,
        failover: bool = True,
        reload_partitions: bool = True,
        lock_timeout: float = 0.5,
        slot_timeout: float = 60.0,
        **libpq: Any,
    ) -> None:
        if slot and not re.fullmatch(r"[a-z0-9_]{1,63}", slot):
            raise ConfigurationError("A slot's name has up to 63 of the characters a-z, 0-9 and _.")
        if slot and not publication:
            raise ConfigurationError(
                "slot= needs publication= too: a slot can only read one that is older than itself."
            )
        self.server = Server(url, password, **libpq)
        self.publication = publication
        self.slot = slot
        self.failover = failover
        self.reload_partitions = reload_partitions
        self.lock_timeout = lock_timeout
        self.slot_timeout = slot_timeout
        # Our last stream's server process, which can outlive a broken connection.
        self.senders: set[int] = set()

    def __repr__(self) -> str:
        return f"PostgresSource({self.server.shown!r})"

    def connect(self, context: Context) -> Reader:
        return PostgresReader(self, context)

    def default_store(self) -> OffsetStore:
        from cdc_engine.offsets.postgres import SourceStore  # It imports this package.

        return SourceStore(self.server, self.publication)

    def describe_position(self, position: Json) -> str:
        return format_lsn(position["lsn"])
