"""cdc_engine, Debezium's Java engine and a bare reader on PostgreSQL, for each shape of data."""

import statistics
import subprocess
import sys
from functools import partial

from benchmarks import shapes
from benchmarks.backlog import Backlog
from benchmarks.harness import chosen, measure, median, report, run_consumer
from benchmarks.shapes import SHAPES, TEN_COLUMNS, USUAL
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server
from tests.support import debezium

# Without this, Debezium sends a placeholder for the value that we read again.
RESELECT = {
    "post.processors": "whole",
    "whole.type": "io.debezium.processors.reselect.ReselectColumnsPostProcessor",
    "whole.reselect.null.values": "false",
}
WARM_UP, SAMPLES = 12_000, 5_000
IMPORT = "import time; t = time.perf_counter(); import cdc_engine; print(time.perf_counter() - t)"


def compare(shape, db, rows, runs):
    backlog = Backlog(db, shape.events * rows // USUAL.events, shape)
    settings = RESELECT if shape is SHAPES["toast"] else None
    rounds = [
        (backlog.debezium(settings=settings), backlog.server_limit(), backlog.ours())
        for _ in range(runs)
    ]
    peers, limits, results = zip(*rounds, strict=True)
    peer, result = statistics.median(peers), median(results)
    report("Debezium", peer)
    report("The server's limit", statistics.median(limits), peer)
    report(shape.label, result.rate, peer, result)
    return backlog, peer


def headline(db, rows, runs):
    backlog, peer = compare(USUAL, db, rows, runs)
    measure(USUAL.label, backlog.ours, runs, peer, plain=True)


def snapshot(db, rows, runs):
    backlog = Backlog(db, rows)
    peer = statistics.median(backlog.debezium("initial") for _ in range(runs))
    report("Debezium's snapshot", peer)
    measure("The first snapshot", backlog.our_snapshot, runs, peer)
    again = {"interface": "snapshot_again", "snapshot": "never"}
    measure("A snapshot beside the stream", backlog.our_snapshot, runs, peer, **again)


def start(db, rows, runs):
    backlog, peers = Backlog(db, 100), []
    for _ in range(runs):
        with backlog.connector() as properties:
            peers.append(debezium.seconds_until(properties, backlog.rows))
    ours = median([backlog.ours() for _ in range(runs)]).last_event
    print(f"From launch to the 100th row: {ours:.2f} s, Debezium {statistics.median(peers):.2f} s")
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(9)]
    print(f"import cdc_engine: {statistics.median(imports) * 1000:.0f} ms")


def latency(db, rows, runs):
    backlog = Backlog(db, 0)
    backlog.rows = WARM_UP + SAMPLES
    db.sql("CREATE SEQUENCE keys")
    script = (
        f"INSERT INTO orders SELECT i, {', '.join(TEN_COLUMNS.values())} FROM nextval('keys') i"
    )

    def peer():
        with backlog.connector() as properties:
            return debezium.delays(properties, backlog.rows)

    def percentiles(delays):
        db.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [db.name])
        command = shapes.pgbench(db, "--no-vacuum", "--file=-", "--rate=1000", "--time=600")
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as writer:
            writer.stdin.write(script.encode())
            writer.stdin.close()
            try:
                cuts = statistics.quantiles(delays()[WARM_UP:], n=100)
            finally:
                writer.terminate()
        return cuts[49] * 1000, cuts[98] * 1000

    ours = partial(backlog.ours, run_consumer, interface="delays")
    for label, delays in {"Debezium": peer, "on_change": ours}.items():
        found = [percentiles(delays) for _ in range(runs)]
        p50, p99 = map(statistics.median, zip(*found, strict=True))
        print(f"{label}, commit to handler at 1,000 commits/s: p50 {p50:.2f} ms, p99 {p99:.2f} ms")


def ten_times(db, rows, runs):
    measure("Ten times the backlog", Backlog(db, 10 * rows).ours, runs)


def stalled(db, rows, runs):
    backlog = Backlog(db, 5 * rows, shapes.inserts("", 0, TEN_COLUMNS, 5 * rows))
    result = backlog.ours(stall=15)
    print(f"One transaction of {backlog.rows:,} rows, stalled for 15 s: {result.megabytes:.0f} MB")


CASES = {
    "headline": headline,
    **{name: partial(compare, shape) for name, shape in SHAPES.items()},
    **{case.__name__: case for case in (snapshot, start, latency, ten_times, stalled)},
}

if __name__ == "__main__":
    for name, rows, runs in chosen(__doc__, CASES, USUAL.events):
        with own_server(max_wal_size="8GB") as server, PostgresDatabase(server) as db:
            CASES[name](db, rows, runs)
