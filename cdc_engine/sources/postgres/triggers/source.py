"""The trigger source's options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cdc_engine.commits import Json
from cdc_engine.offsets.base import OffsetStore
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.sources.postgres.connection import Server
from cdc_engine.sources.postgres.triggers.reader import TriggerReader


class PostgresTriggerSource(Source):
    """Captures a PostgreSQL database by triggers. Further keyword arguments go to libpq.

    `password` and `reload_partitions` are as for `PostgresSource`.
    """

    kind = "postgresql+triggers"

    def __init__(
        self,
        url: str,
        *,
        password: str | Callable[[], str] | None = None,
        reload_partitions: bool = True,
        **libpq: Any,
    ) -> None:
        self._server = Server(url, password, **libpq)
        self._reload_partitions = reload_partitions

    def __repr__(self) -> str:
        return f"PostgresTriggerSource({self._server.shown!r})"

    def connect(self, context: Context) -> Reader:
        return TriggerReader(self._server, context, self._reload_partitions)

    def default_store(self) -> OffsetStore:
        from cdc_engine.offsets.postgres import SourceStore  # It imports this package.

        return SourceStore(self._server, None)

    def describe_position(self, position: Json) -> str:
        return str(position["done"])
