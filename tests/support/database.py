"""What the contract suite needs from each kind of database."""

import secrets
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.proxy import Proxy


def all_kinds():
    """The `KINDS` of every `tests/*/database.py`: names, and functions that give a `Database`."""
    folders = sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/database.py"))
    modules = [import_module(f"tests.{name}.database") for name in folders if name != "support"]
    return {name: build for module in modules for name, build in module.KINDS.items()}


def requires(feature, reason):
    """Leaves out a case that means nothing for this kind of source."""
    if not feature:
        pytest.skip(reason)


class Database:
    """One fresh database, and one connection to it.

    Its tables have an integer key named `key`, an integer `n` and a text `body`.
    """

    key = "id"
    has_truncate = True
    has_key_updates = True
    has_start_at = True
    has_transactions = True
    has_server = True
    has_store_connection = True
    """Whether the default store is a SQL one."""

    def __init__(self, server):
        self.server = server
        self.name = f"test_{secrets.token_hex(5)}"

    @property
    def url(self):
        return self.server.url(self.name)

    def __enter__(self):
        """Create the database."""
        raise NotImplementedError

    def __exit__(self, *exception):
        """Drop it, with whatever an engine left on the server."""
        raise NotImplementedError

    def another_connection(self):
        """The same database on a connection of its own, with a `close` method."""
        raise NotImplementedError

    def create(self, table, whole_old_rows=False):
        raise NotImplementedError

    def insert(self, table, keys, n=0, body="text"):
        """Insert a row for each key, in one transaction."""
        raise NotImplementedError

    def update(self, table, key, /, **values):
        raise NotImplementedError

    def delete(self, table, key):
        raise NotImplementedError

    def truncate(self, table):
        raise NotImplementedError

    def transaction(self):
        """A context manager that commits, or rolls back on an exception."""
        raise NotImplementedError

    def rows(self, table):
        """Every row as a dict, by key."""
        raise NotImplementedError

    def restart_server(self):
        """Restart the server, and reconnect this connection."""
        raise NotImplementedError

    def lose_history(self):
        """With every engine stopped: make the log unable to continue from stored positions."""
        raise NotImplementedError

    def current_position(self):
        """Now, as `start_at` takes it."""
        raise NotImplementedError

    @contextmanager
    def proxied(self):
        """A proxy, and the URL that goes through it."""
        address = urlsplit(self.url)
        with Proxy(address.hostname, address.port) as proxy:
            login, at, _ = address.netloc.rpartition("@")
            yield proxy, address._replace(netloc=f"{login}{at}127.0.0.1:{proxy.port}").geturl()
