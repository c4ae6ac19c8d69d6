"""cdc_engine, Debezium's Java engine and a bare pymongo loop, on one MongoDB backlog."""

import statistics
import time
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from uuid import uuid4

from bson import Decimal128, Int64

from benchmarks.harness import chosen, consume, measure, median, report
from cdc_engine.sources.mongodb import positions
from tests.mongodb.database import MongoDatabase
from tests.mongodb.server import ReplicaSet, binaries
from tests.support import debezium, install


def order(key):
    return {
        "_id": Int64(key),
        "customer": key % 9973,
        "status": "shipped",
        "total": Decimal128(Decimal(key % 100_000).scaleb(-2)),
        "quantity": key % 50,
        "weight": key / 3,
        "paid": key % 2 == 0,
        "note": f"note {uuid4().hex}",
        "created": datetime.now(UTC),
        "reference": uuid4(),
    }


class Backlog:
    """Inserts in transactions of 1,000, which every contender reads from the same time on."""

    def __init__(self, db, rows, updates=False):
        self.db, self.rows, self.runs = db, rows, 0
        orders = db.create("orders")
        self.start = self._now()
        for first in range(0, rows, 1000):
            documents = map(order, range(first, min(first + 1000, rows)))
            with db.transaction():
                orders.insert_many(documents, session=db.session)
        if updates:
            self.start = self._now()
            orders.update_many({}, {"$set": {"status": "delivered"}})
        db.client.admin.command("fsync")

    def _now(self):
        return positions.time_of(self.db.client.admin.command("ping")["operationTime"]) + 1

    def ours(self, **options):
        self.runs += 1
        options.setdefault("start_at", positions.spell(self.start))
        return consume(self.db.url, self.rows, name=f"run_{self.runs}", **options)

    def bare(self):
        """Events a second and CPU seconds an event, of a loop that reads every value."""
        start = positions.timestamp_of(self.start)
        with self.db["orders"].watch([], "updateLookup", start_at_operation_time=start) as stream:
            next(stream)
            started, cpu = time.perf_counter(), time.process_time()
            for change in islice(stream, self.rows - 1):
                for _ in change["fullDocument"].values():
                    pass
            seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        return (self.rows - 1) / seconds, cpu / (self.rows - 1)

    def debezium(self):
        properties = {
            "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
            "mongodb.connection.string": self.db.server.url(),
            "topic.prefix": "peer",
            "collection.include.list": f"{self.db.name}.orders",
            "snapshot.mode": "no_data",
            "capture.start.op.time": self.start,
        }
        return debezium.count(properties, self.rows)


def report_peer(label, results):
    rate, cpu = map(statistics.median, zip(*results, strict=True))
    print(f"{label:<46}{rate:>10,.0f}/s{'':8}{cpu * 1e6:>7.1f} µs CPU", flush=True)
    return rate, cpu


def compare(backlog, runs):
    rounds = [(backlog.bare(), backlog.debezium(), backlog.ours()) for _ in range(runs)]
    bare, peers, ours = zip(*rounds, strict=True)
    bare_rate, _ = report_peer("A bare pymongo watch() loop", bare)
    _, peer_cpu = report_peer("Debezium, JSON, counting", peers)
    result = median(ours)
    label = "compiled" if result.compiled else "plain Python"
    report(f"on_change, {label}", result.rate, bare_rate, result)
    print(
        f"{result.rate / bare_rate:.0%} of the bare loop's rate, "
        f"{result.cpu_per_event / peer_cpu:.0%} of Debezium's CPU time"
    )


def headline(db, rows, runs):
    backlog = Backlog(db, rows)
    compare(backlog, runs)
    measure("The first snapshot", backlog.ours, runs, start_at=None)
    again = {"interface": "snapshot_again", "snapshot": "never", "start_at": None}
    measure("A snapshot beside the stream", backlog.ours, runs, **again)


def updates(db, rows, runs):
    """With no stored images, so that every document is looked up."""
    compare(Backlog(db, rows // 10, updates=True), runs)


CASES = {case.__name__: case for case in (headline, updates)}

if __name__ == "__main__":
    if install.is_emulated(binaries()):
        print("The server is emulated, and limits every rate. Compare the CPU times.")
    for name, rows, runs in chosen(__doc__, CASES, 100_000):
        with ReplicaSet() as server, MongoDatabase(server) as db:
            CASES[name](db, rows, runs)
