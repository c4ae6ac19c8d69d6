"""Polling's options."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import Final

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.offsets.base import OffsetStore
from cdc_engine.sources import source_from_url
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.sources.polling.queries import Rules
from cdc_engine.sources.polling.reader import PollingReader

_DATABASES: Final = {
    "postgresql": ("postgres", "PostgresDatabase"),
    "mysql": ("mysql", "MySQLDatabase"),
    "sqlite": ("sqlite", "SQLiteDatabase"),
}


class PollingSource(Source):
    """Asks for new and changed rows. It cannot see hard deletes or old values.

    Args:
        database: The URL or source object of a PostgreSQL, MySQL, MariaDB or SQLite database.
        timestamp: A column that every write sets to the current time, in UTC if it has no zone.
        increasing: A column that grows with every insert.
        key: The columns that identify a row, by default the primary key or else `increasing`.
        deleted: A column that is true, or not null, in a deleted row.
        window: The most seconds from stamping a row to its commit. Rows come that much later.
        interval: Seconds between polls.
    """

    kind = "polling"
    has_transactions = False

    def __init__(
        self,
        database: str | Source,
        *,
        timestamp: str | None = None,
        increasing: str | None = None,
        key: str | Iterable[str] = (),
        deleted: str | None = None,
        window: float = 10.0,
        interval: float = 1.0,
    ) -> None:
        self._source = source_from_url(database) if isinstance(database, str) else database
        if self._source.kind not in _DATABASES:
            raise ConfigurationError("Polling takes a PostgreSQL, MySQL or SQLite URL.")
        if not (timestamp or increasing):
            raise ConfigurationError('Name a column, as in timestamp="updated" or increasing="id".')
        if deleted and not timestamp:
            raise ConfigurationError("deleted= needs timestamp=, which shows that a row changed.")
        if not all(isinstance(n, int | float) and 0 < n <= 86_400 for n in (window, interval)):
            raise ConfigurationError("window= and interval= are seconds, up to a day.")
        columns = (key,) if isinstance(key, str) else tuple(key)
        self._rules = Rules(timestamp, increasing, columns, deleted, window, interval)

    def __repr__(self) -> str:
        return f"PollingSource({self._source!r})"

    def connect(self, context: Context) -> Reader:
        module, name = _DATABASES[self._source.kind]
        database = getattr(import_module(f"{__package__}.{module}"), name)(self._source, context)
        return PollingReader(database, self._rules, context)

    def default_store(self) -> OffsetStore:
        return self._source.default_store()

    def describe_position(self, position: Json) -> str:
        return ", ".join(f"{table} at {cursor}" for table, cursor in position["cursors"].items())
