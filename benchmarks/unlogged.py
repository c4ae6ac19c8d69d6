"""Triggers and polling: how fast they drain, how soon a change arrives, and what writers pay."""

import argparse
import queue
import statistics
import time
from datetime import UTC, datetime

from benchmarks.harness import report
from cdc_engine import Engine
from cdc_engine.sources.polling import PollingSource
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server
from tests.support.helpers import drain
from tests.unlogged.database import SQLiteDatabase, TriggerDatabase

TABLE = """CREATE TABLE {} (
    id integer PRIMARY KEY, customer int, status text, total numeric(12, 2), quantity smallint,
    weight float8, paid bool, note text, created timestamp, reference text)"""
INSERT = """WITH RECURSIVE n(i) AS (SELECT {1} UNION ALL SELECT i + 1 FROM n WHERE i < {2})
    INSERT INTO {0} SELECT i, i / 97, 'shipped', i / 7.0, 3, i / 3.0, i > 9, 'note ' || i, '{3}',
                           'reference ' || i FROM n"""
SINGLES = 1000


def write(db, table, first, count, per_transaction):
    """Seconds a row."""
    started, now = time.perf_counter(), f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
    for start in range(first, first + count, per_transaction):
        db.sql(INSERT.format(table, start, start + per_transaction - 1, now))
    return (time.perf_counter() - started) / count


def drain_rate(source, expected):
    engine, seen, first = Engine(source, name="test"), 0, 0.0

    @engine.on_change("orders")
    def read_every_value(event):
        nonlocal seen, first
        seen, first = seen + 1, first or time.perf_counter()
        for _ in event.after.values():
            pass
        if seen == expected:
            first = time.perf_counter() - first
            engine.stop()

    engine.run(timeout=600)
    assert seen == expected
    return expected / first


def latency(db, source, first, count):
    engine, arrivals, delays = Engine(source, name="test"), queue.Queue(), []
    engine.on_change("orders")(lambda event: arrivals.put(time.perf_counter()))
    with engine:
        engine.wait_caught_up()
        for key in range(first, first + count):
            time.sleep(0.003 * (key % 7))  # Out of step with any timer.
            started = time.perf_counter()
            write(db, "orders", key, 1, 1)
            delays.append(arrivals.get(timeout=60) - started)
    return statistics.median(delays)


def measure(label, db, source, rows, runs):
    for table in ("orders", "bare"):
        db.sql(TABLE.format(table))
    drain(source, tables="orders")
    results = []
    for run in range(runs):
        first = run * (rows + SINGLES)
        bulk = [write(db, table, first, rows, 1000) for table in ("bare", "orders")]
        single = [write(db, table, first + rows, SINGLES, 1) for table in ("bare", "orders")]
        results.append((drain_rate(source, rows + SINGLES), *bulk, *single))
    rate, *costs = map(statistics.median, zip(*results, strict=True))
    report(label, rate)
    is_polled = isinstance(source, PollingSource)
    delay = latency(db, source, runs * (rows + SINGLES), 5 if is_polled else 100)
    print(f"  from a write to its handler: p50 {delay * 1000:.1f} ms")
    if not is_polled:
        words = "  a row costs {:.1f} -> {:.1f} µs in bulk, and {:.0f} -> {:.0f} µs on its own"
        print(words.format(*(cost * 1e6 for cost in costs)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    sizes = vars(parser.parse_args())
    rules = {"increasing": "id", "window": 0.5, "interval": 0.1}
    with SQLiteDatabase() as db:
        measure("SQLite, triggers", db, db.url, **sizes)
    with SQLiteDatabase() as db:
        measure("SQLite, polling", db, PollingSource(db.url, **rules), **sizes)
    with own_server() as server:
        with TriggerDatabase(server) as db:
            measure("PostgreSQL, triggers", db, db.url, **sizes)
        with PostgresDatabase(server) as db:
            measure("PostgreSQL, polling", db, PollingSource(db.url, **rules), **sizes)


if __name__ == "__main__":
    main()
