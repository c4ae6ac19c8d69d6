"""Publications of ephemeral engines. Unlike their slots, these cannot be temporary.

Each is guarded by an advisory lock that ends with its replication connection, so one whose lock is
free was left by a process that was killed.
"""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Final

import psycopg

from cdc_engine.errors import CDCError
from cdc_engine.sources.postgres.connection import Connection, Server, give_up_after, quote

_PREFIX: Final = "cdc_engine_tmp_"


def new_name() -> str:
    return _PREFIX + os.urandom(7).hex()


def guard(connection: Connection, name: str) -> None:
    connection.rows(f"SELECT pg_advisory_lock({_lock_key(name)})")


def sweep(connection: Connection) -> None:
    query = (
        "SELECT pubname::text FROM pg_publication WHERE pubname ~ %s AND "
        "pg_has_role(pubowner, 'USAGE')"
    )
    for (name,) in connection.rows(query, [f"^{_PREFIX}[0-9a-f]{{14}}$"]):
        # Another process may be sweeping the same one.
        with (
            suppress(psycopg.errors.InternalError_, psycopg.errors.UndefinedObject),
            connection.transaction(),
        ):
            if connection.value(f"SELECT pg_try_advisory_xact_lock({_lock_key(name)})"):
                connection.rows(f"DROP PUBLICATION IF EXISTS {quote(name)}")


def remove(server: Server, name: str, drop_publication: bool) -> None:
    """On a connection of its own, since the reader's may be broken. The next start sweeps up."""
    with suppress(psycopg.Error, CDCError), server.connect(connect_timeout=2) as connection:
        connection.on_silence = give_up_after(2)
        query = (
            "SELECT pg_terminate_backend(active_pid, 1000) FROM pg_replication_slots "
            "WHERE slot_name = %s"
        )
        connection.rows(query, [name])
        if drop_publication:
            connection.rows(f"DROP PUBLICATION IF EXISTS {quote(name)}")


def _lock_key(name: str) -> int:
    return int(name.removeprefix(_PREFIX), 16)
