"""cdc_engine, Debezium's Java engine and a bare reader, on copies of one PostgreSQL backlog."""

import argparse
import statistics
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from benchmarks.harness import consume, median, report
from cdc_engine.sources.postgres.connection import Server
from cdc_engine.sources.postgres.transport import Copy
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server
from tests.support import debezium

TABLE = """CREATE TABLE orders (
    id bigint PRIMARY KEY, customer int, status text, total numeric(12, 2), quantity smallint,
    weight float8, paid bool, note text, created timestamptz, reference uuid)"""
INSERT = """INSERT INTO orders
    SELECT i, i %% 9973, 'shipped', i %% 100000 / 7.0, i %% 50, i / 3.0, i %% 2 = 0,
           'note ' || md5(i::text), clock_timestamp(), gen_random_uuid()
      FROM generate_series(%s::bigint, %s) i"""
INTERFACES = [
    "async on_change",
    "on_batch",
    "on_transaction",
    "stream",
    "async stream",
    "to_json",
    "to_json with schema",
]


class Backlog:
    def __init__(self, db, rows, per_transaction):
        self.db, self.rows, self.runs = db, rows, 0
        db.sql(TABLE)
        db.sql("CREATE PUBLICATION backlog FOR TABLE orders")
        db.sql("SELECT pg_create_logical_replication_slot('backlog', 'pgoutput')")
        for first in range(0, rows, per_transaction):
            db.sql(INSERT, [first, min(first + per_transaction, rows) - 1])
        db.sql("VACUUM ANALYZE orders")
        db.sql("CHECKPOINT")

    @contextmanager
    def slot(self):
        self.runs += 1
        name = f"run_{self.runs}"
        self.db.sql("SELECT pg_copy_logical_replication_slot('backlog', %s)", [name])
        yield name

    def ours(self, **options):
        with self.slot() as slot:
            given = {"slot": slot, "publication": "backlog"}
            options |= {"name": slot, "snapshot": "never", "source_options": given}
            return consume(self.db.url, self.rows, **options)

    def our_snapshot(self):
        self.runs += 1
        return consume(self.db.url, self.rows, name=f"run_{self.runs}")

    def debezium(self, snapshot="no_data"):
        with self.slot() as slot:
            properties = connector(self.db) | {"slot.name": slot, "snapshot.mode": snapshot}
            return debezium.count(properties | {"publication.name": "backlog"}, self.rows)[0]

    def server_limit(self):
        """Messages read and thrown away."""
        with self.slot() as slot, Server(self.db.url).connect(replication="database") as connection:
            options = "proto_version '1', publication_names 'backlog'"
            stream = Copy(connection, f"START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})")
            seen, started = 0, None
            while seen < self.rows:
                messages = stream.receive()
                seen += [message[25:26] for message in messages].count(b"I")
                started = started or (seen and time.perf_counter())
                if len(messages) < 100:
                    time.sleep(0.001)
            rate = self.rows / (time.perf_counter() - started)
            connection.close()
            return rate


def connector(db):
    address = urlsplit(db.url)
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": address.hostname,
        "database.port": address.port,
        "database.user": address.username,
        "database.password": address.password,
        "database.dbname": db.name,
        "plugin.name": "pgoutput",
        "topic.prefix": "peer",
        "table.include.list": "public.orders",
    }


def headline(db, rows, runs):
    backlog = Backlog(db, rows, 1000)
    rounds = [
        (backlog.debezium(), backlog.server_limit(), backlog.ours(), backlog.ours(plain=True))
        for _ in range(runs)
    ]
    peers, limits, compiled, plain = zip(*rounds, strict=True)
    peer = statistics.median(peers)
    report("Debezium, JSON, counting", peer)
    report("The server's limit", statistics.median(limits), peer)
    for result in (median(compiled), median(plain)):
        label = "compiled" if result.compiled else "plain Python"
        report(f"on_change, {label}", result.rate, peer, result)


def interfaces(db, rows, runs):
    backlog = Backlog(db, rows, 1000)
    peer = statistics.median(backlog.debezium() for _ in range(runs))
    report("Debezium, JSON, counting", peer)
    for interface in ["on_change", *INTERFACES]:
        result = median([backlog.ours(interface=interface) for _ in range(runs)])
        report(interface, result.rate, peer, result)


def snapshot(db, rows, runs):
    backlog = Backlog(db, rows, 1000)
    peer = statistics.median(backlog.debezium("initial") for _ in range(runs))
    result = median([backlog.our_snapshot() for _ in range(runs)])
    report("Debezium's snapshot", peer)
    report("Our snapshot", result.rate, peer, result)


def small_transactions(db, rows, runs):
    backlog = Backlog(db, rows // 5, 1)
    peer = statistics.median(backlog.debezium() for _ in range(runs))
    result = median([backlog.ours() for _ in range(runs)])
    report("Debezium, one row a transaction", peer)
    report("The server's limit", backlog.server_limit(), peer)
    report("on_change", result.rate, peer, result)


def memory(db, rows, runs):
    backlog = Backlog(db, 5 * rows, 5 * rows)
    result = backlog.ours(stall=15)
    print(f"One transaction of {backlog.rows:,} rows, stalled for 15 s: {result.megabytes:.0f} MB")


CASES = {
    case.__name__: case for case in (headline, interfaces, snapshot, small_transactions, memory)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["headline"], help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.cases:
        with own_server(max_wal_size="8GB") as server, PostgresDatabase(server) as db:
            CASES[case](db, arguments.rows, arguments.runs)


if __name__ == "__main__":
    main()
