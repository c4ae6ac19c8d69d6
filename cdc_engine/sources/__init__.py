"""The databases that changes come from. A driver is imported when its URL is first used."""

from __future__ import annotations

from importlib import import_module

from cdc_engine import urls
from cdc_engine.errors import ConfigurationError
from cdc_engine.sources.base import Source

_BY_SCHEME = {
    "postgresql": ("postgres", "PostgresSource"),
    "postgres": ("postgres", "PostgresSource"),
    "mysql": ("mysql", "MySQLSource"),
    "mariadb": ("mysql", "MySQLSource"),
    "mongodb": ("mongodb", "MongoDBSource"),
    "sqlite": ("sqlite", "SQLiteSource"),
    "kafka": ("kafka", "KafkaSource"),
}


def source_from_url(url: str) -> Source:
    by_triggers = "+triggers" in url.partition("://")[0].lower()
    scheme, url = urls.normalize(url)
    if scheme not in _BY_SCHEME:
        known = ", ".join(f"{name}://" for name in _BY_SCHEME)
        raise ConfigurationError(f"{scheme}:// is no source. Start the URL with one of {known}.")
    package, name = _BY_SCHEME[scheme]
    if by_triggers and package != "sqlite":
        if package != "postgres":
            raise ConfigurationError("Only PostgreSQL and SQLite can be captured by triggers.")
        name = "PostgresTriggerSource"
    source: Source = getattr(import_module(f"{__name__}.{package}"), name)(url)
    return source
