"""A PostgreSQL source that reads Debezium's slot only once it has been handed over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cdc_engine.offsets.base import OffsetStore
from cdc_engine.offsets.postgres import SourceStore
from cdc_engine.runtime import state
from cdc_engine.sources.base import Context, Reader
from cdc_engine.sources.postgres import PostgresSource


class Successor(PostgresSource):
    """Reading that slot unasked would take events away from a Debezium that is only paused."""

    def __init__(self, url: str, *, theirs: tuple[str, str], **options: Any) -> None:
        super().__init__(url, **options)
        self._theirs = theirs
        self.stored: Callable[[str], bytes | None] = lambda name: None

    def connect(self, context: Context) -> Reader:
        # The stored position remembers a takeover, so later starts need no start_at.
        if not (self.slot or context.ephemeral):
            checkpoint = state.decode(self.stored(context.name), self.kind, context.name)
            if checkpoint and (checkpoint.position or {}).get("slot") == self._theirs[0]:
                self.slot, self.publication = self._theirs
        return super().connect(context)

    def default_store(self) -> OffsetStore:
        """Debezium, unlike a subscription, is not stopped by a new table in its publication."""
        return SourceStore(self.server, self._theirs[1])
