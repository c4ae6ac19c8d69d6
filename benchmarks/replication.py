"""Replicating a PostgreSQL backlog, beside Debezium only reading it and a native subscription."""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psycopg

import cdc_engine.events
from benchmarks.backlog import Backlog
from benchmarks.harness import report
from benchmarks.shapes import TEN_COLUMNS, table
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server

REPLICATE = """
import sys
from cdc_engine.sinks.replication import Replication
from cdc_engine.sources.postgres import PostgresSource

url, target, slot = sys.argv[1:]
source = PostgresSource(url, slot=slot, publication="backlog")
Replication(source, target, name=slot, snapshot="never").run(until_caught_up=True)
"""
CHECKSUM = "SELECT count(*), sum(hashtextextended(orders::text, 0)) FROM orders"


def arrival_rate(backlog, target, is_running=lambda: True):
    """Rows a second, from the first commit that the target shows to the last."""
    first = None
    while True:
        assert is_running()
        arrived = 0
        with suppress(psycopg.errors.UndefinedTable):
            arrived = target.value("SELECT coalesce(max(id) + 1, 0) FROM orders")
        now = time.perf_counter()
        if arrived == backlog.rows:
            assert first, "Too few rows to time."
            assert target.sql(CHECKSUM) == backlog.db.sql(CHECKSUM)
            return (arrived - first[0]) / (now - first[1])
        first = first or (arrived and (arrived, now))
        time.sleep(0.02)


def ours(backlog, server):
    with PostgresDatabase(server) as target, backlog.slot() as slot:
        command = [sys.executable, "-c", REPLICATE, backlog.db.url, target.url, slot]
        with subprocess.Popen(command) as process:
            return arrival_rate(backlog, target, lambda: not process.poll())


def subscription(backlog, server):
    with PostgresDatabase(server) as target, backlog.slot() as slot:
        target.sql(table(TEN_COLUMNS))
        target.sql(
            f"CREATE SUBSCRIPTION native CONNECTION '{backlog.db.url}' PUBLICATION backlog"
            f" WITH (create_slot = false, copy_data = false, slot_name = {slot})"
        )
        try:
            return arrival_rate(backlog, target)
        finally:
            target.sql("ALTER SUBSCRIPTION native DISABLE")
            target.sql("ALTER SUBSCRIPTION native SET (slot_name = NONE)")  # Keeps the slot.
            target.sql("DROP SUBSCRIPTION native")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with (
        own_server(max_wal_size="8GB") as source_server,
        own_server(max_wal_size="8GB", fsync="on") as server,
        PostgresDatabase(source_server) as source,
    ):
        backlog = Backlog(source, arguments.rows)
        rounds = [
            (backlog.debezium(), ours(backlog, server), subscription(backlog, server))
            for _ in range(arguments.runs)
        ]
    peer, replicated, native = map(statistics.median, zip(*rounds, strict=True))
    build = "plain Python" if cdc_engine.events.__file__.endswith(".py") else "compiled"
    report("Debezium, only reading", peer)
    report(f"Replication into PostgreSQL, {build}", replicated, peer)
    report("A native subscription", native, peer)


if __name__ == "__main__":
    main()
