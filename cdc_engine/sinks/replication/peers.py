"""Tells servers apart, and reads what a replication into the source has stored there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any


class Peer(ABC):
    """Each call opens a connection and closes it, so none idles on the source."""

    home: str | None = None
    """The namespace whose tables keep their bare names in any target."""

    @cached_property
    def identity(self) -> str:
        return self._identify()

    @abstractmethod
    def _identify(self) -> str: ...

    @abstractmethod
    def stored(self, namespace: str, key: str) -> bytes | None:
        """A record of the offset store, if there is one that can be read. It creates nothing."""

    def base_type(self, type: str) -> str:
        """The built-in type behind a name that the user defined."""
        return type


def peer_of(source: Any) -> Peer:
    if source.kind == "postgresql":
        from cdc_engine.sinks.replication.postgres_peer import PostgresPeer

        return PostgresPeer(source.server)
    if source.kind == "mysql":
        from cdc_engine.sinks.replication.mysql import MySQLPeer

        return MySQLPeer(source._address)
    from cdc_engine.sinks.replication.mongodb import MongoDBPeer

    return MongoDBPeer(source._address)
