"""Each interface, offset store and sink, on one PostgreSQL backlog."""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from urllib.parse import urlsplit

from benchmarks import shapes
from benchmarks.backlog import Backlog
from benchmarks.harness import chosen, measure, report
from tests.kafka.broker import Broker
from tests.offsets.places import url_of
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server
from tests.support import servers
from tests.support.redis import RedisServer


def handlers(backlog, runs):
    peer = statistics.median(backlog.debezium() for _ in range(runs))
    report("Debezium", peer)
    address = urlsplit(backlog.db.url)
    django = {"ENGINE": "django.db.backends.postgresql", "NAME": backlog.db.name}
    django |= {"HOST": address.hostname, "PORT": address.port}
    django |= {"USER": address.username, "PASSWORD": address.password}
    names = "on_change async_on_change on_batch on_transaction stream async_stream to_json"
    cases = {
        **{name: {"interface": name} for name in [*names.split(), "to_json_with_schema"]},
        "mask and rename": {"masked": "note"},
        "A dataclass": {"interface": "typed_rows", "arguments": [False]},
        "A Pydantic model": {"interface": "typed_rows", "arguments": [True]},
        "Django": {"django": django},
    }
    for label, options in cases.items():
        measure(label, backlog.ours, runs, peer, **options)


def stores(backlog, runs):
    alchemy = backlog.db.url.replace("postgresql:", "postgresql+psycopg:")
    measure("Offsets through SQLAlchemy", backlog.ours, runs, sqlalchemy=alchemy)
    with tempfile.TemporaryDirectory() as folder, servers.running:
        for kind in ("file", "sqlite", "redis", "mariadb", "mongodb"):
            measure(f"Offsets in {kind}", backlog.ours, runs, offsets=url_of(kind, folder))


def sinks(backlog, runs):
    with Broker() as broker:
        measure("KafkaSink", backlog.ours, runs, interface="sink", arguments=[broker.url])
    with RedisServer(appendonly="no") as redis:
        measure("RedisStreamsSink", backlog.ours, runs, interface="sink", arguments=[redis.url])


def tail(backlog, runs):
    """It starts from the present, so it is paused while its backlog is written."""

    def rate():
        backlog.db.sql("TRUNCATE orders")
        main = "import sys, cdc_engine.cli as cli; sys.exit(cli.main())"
        command = [sys.executable, "-c", main, "tail", backlog.db.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            assert b"Listening" in process.stderr.readline()
            process.send_signal(signal.SIGSTOP)
            shapes.USUAL.write(backlog.db, backlog.rows)
            process.send_signal(signal.SIGCONT)
            seen = process.stdout.read1().count(b"\n")
            started = time.perf_counter()
            while seen < backlog.rows:
                data = process.stdout.read1(1 << 20)
                assert data, process.stderr.read()
                seen += data.count(b"\n")
            process.terminate()
            return backlog.rows / (time.perf_counter() - started)

    report("tail, into a pipe", statistics.median(rate() for _ in range(runs)))


CASES = {case.__name__: case for case in (handlers, sinks, stores, tail)}
SHARE_OF_ROWS = {"handlers": 1, "sinks": 0.2, "stores": 1, "tail": 0.5}

if __name__ == "__main__":
    for name, rows, runs in chosen(__doc__, CASES, shapes.USUAL.events):
        with own_server(max_wal_size="8GB") as server, PostgresDatabase(server) as db:
            CASES[name](Backlog(db, int(rows * SHARE_OF_ROWS[name])), runs)
