"""Offset stores. A driver is imported when its store is first used."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from cdc_engine import urls
from cdc_engine.errors import ConfigurationError
from cdc_engine.offsets.base import OffsetStore, Record, SharedStore
from cdc_engine.offsets.memory import MemoryStore

if TYPE_CHECKING:
    from cdc_engine.offsets.file import FileStore
    from cdc_engine.offsets.mongodb import MongoDBStore
    from cdc_engine.offsets.mysql import MySQLStore
    from cdc_engine.offsets.postgres import PostgresStore
    from cdc_engine.offsets.redis import RedisStore
    from cdc_engine.offsets.sqlalchemy import SQLAlchemyStore
    from cdc_engine.offsets.sqlite import SQLiteStore

__all__ = [
    "FileStore",
    "MemoryStore",
    "MongoDBStore",
    "MySQLStore",
    "OffsetStore",
    "PostgresStore",
    "Record",
    "RedisStore",
    "SQLAlchemyStore",
    "SQLiteStore",
    "SharedStore",
    "store_from_url",
]

_MODULES = {
    "FileStore": "file",
    "MongoDBStore": "mongodb",
    "MySQLStore": "mysql",
    "PostgresStore": "postgres",
    "RedisStore": "redis",
    "SQLAlchemyStore": "sqlalchemy",
    "SQLiteStore": "sqlite",
}
_SERVERS = {
    "postgresql": "PostgresStore",
    "postgres": "PostgresStore",
    "mysql": "MySQLStore",
    "mariadb": "MySQLStore",
    "mongodb": "MongoDBStore",
    "redis": "RedisStore",
    "rediss": "RedisStore",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def store_from_url(url: str) -> SharedStore:
    known = ", ".join(f"{name}://" for name in ("sqlite", "file", "memory", *_SERVERS))
    if "://" not in url:
        raise ConfigurationError(
            f"offsets= takes a URL, such as sqlite:///offsets.db. Start it with one of {known}."
        )
    scheme, url = urls.normalize(url)
    path = unquote(url.partition("://")[2])
    store: SharedStore
    if scheme == "memory":
        store = MemoryStore()
    elif scheme == "sqlite":  # As in SQLAlchemy: three slashes are relative, and four absolute.
        store = __getattr__("SQLiteStore")(path.removeprefix("/"))
    elif scheme == "file":
        store = __getattr__("FileStore")(path)
    elif scheme in _SERVERS:
        store = __getattr__(_SERVERS[scheme])(url)
    else:
        raise ConfigurationError(f"{scheme}:// is no offset store. Use one of {known}.")
    return store
