"""A seeded run of faults against two workers, under concurrent writers.

The workers keep their copy through `store.connection()`, in a SQLite file that also holds the
lease, so the copy and its running total must both come out exact.
"""

import random
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cdc_engine import Engine
from cdc_engine.offsets import SQLiteStore
from tests.support.database import requires
from tests.support.helpers import wait_until
from tests.support.worker import Worker, expected_rows
from tests.support.writers import writing

KEYS = range(0, 2000, 2)
RECOVERY_SECONDS = 120


class Fleet:
    def __init__(self, db, proxy, url, folder):
        self.db, self.proxy, self.folder = db, proxy, folder
        self._start = lambda: Worker(url, folder, totals=True, retries=True)
        self.workers = [self._start(), self._start()]

    def owner(self):
        """Waits until one worker is handling changes."""
        before = {worker: worker.calls() for worker in self.workers}
        busy = wait_until(
            lambda: [w for w in before if w.calls() > before[w] + 1], RECOVERY_SECONDS
        )
        return busy[0]

    def kill(self, owner):
        owner.kill()
        self.workers[self.workers.index(owner)] = self._start()

    def freeze(self, owner):
        # Not while it holds the file's write lock, which would shut out every other process.
        with closing(sqlite3.connect(owner.copy, RECOVERY_SECONDS)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            owner.process.send_signal(signal.SIGSTOP)
        (other,) = (worker for worker in self.workers if worker is not owner)
        calls = other.calls()
        wait_until(lambda: other.calls() > calls, RECOVERY_SECONDS)
        owner.process.send_signal(signal.SIGCONT)

    def restart_server(self, owner):
        self.db.restart_server()

    def cut(self, owner):
        self.proxy.cut()

    def stall(self, owner):
        self.proxy.stall()

    def store_outage(self, owner):
        with closing(sqlite3.connect(owner.copy, RECOVERY_SECONDS)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            self._await_complaint(owner, "SQLiteStore(")

    def raising_handler(self, owner):
        poison = Path(f"{owner.copy}.poison")
        poison.touch()
        self._await_complaint(owner, "poisoned")
        poison.unlink()

    def _await_complaint(self, worker, words):
        known = worker.log.read_text().count(words)
        wait_until(lambda: worker.log.read_text().count(words) > known, RECOVERY_SECONDS)


# By how often each comes in the long run. The slow ones wait out a lease or a timeout.
FAULTS = {
    Fleet.kill: 70,
    Fleet.cut: 60,
    Fleet.raising_handler: 42,
    Fleet.freeze: 8,
    Fleet.restart_server: 8,
    Fleet.store_outage: 8,
    Fleet.stall: 4,
}
SHORT = [Fleet.kill, Fleet.cut, Fleet.raising_handler]
LONG = [fault for fault, count in FAULTS.items() for _ in range(count)]


@pytest.mark.parametrize(
    "faults",
    [
        pytest.param(SHORT, id="short"),
        pytest.param(LONG, id="200", marks=[pytest.mark.long, pytest.mark.timeout(3600)]),
    ],
)
def test_no_row_is_lost_or_wrong(db, tmp_path, faults):
    requires(db.has_server, "a file has no server or connection")
    db.create("items", whole_old_rows=True)
    db.insert("items", KEYS, n=1)
    with db.proxied() as (proxy, url):
        fleet = Fleet(db, proxy, url, tmp_path)
        try:
            with writing(db, KEYS, pause=0.05, survive_outages=True):
                for fault in random.Random(5).sample(faults, len(faults)):
                    fault(fleet, fleet.owner())
                fleet.owner()
        finally:
            for worker in fleet.workers:
                worker.kill()
        last = Worker(url, tmp_path, totals=True, until_caught_up=True)
        last.finish()
    rows = expected_rows(db)
    assert last.rows() == rows
    assert last.query("SELECT * FROM totals") == [(len(rows), sum(n for n, _ in rows.values()))]


def test_a_snapshot_beside_the_stream_survives_a_kill(db, tmp_path):
    keys = range(0, 12_000, 2)
    db.create("items")
    db.insert("items", keys)
    offsets = f"sqlite:///{tmp_path}/offsets.db"
    options = {"snapshot": "never", "offsets": offsets}
    Worker(db.url, tmp_path, until_caught_up=True, **options).finish()
    with writing(db, keys):
        Engine(db.url, name="worker", offsets=SQLiteStore(tmp_path / "offsets.db")).snapshot(
            "items"
        )
        with Worker(db.url, tmp_path, pace=0.02, **options) as worker:
            wait_until(lambda: worker.calls() and len(worker.rows()) > len(keys) / 2)
    assert worker.rows() != expected_rows(db)
    Worker(db.url, tmp_path, until_caught_up=True, batch=1000, **options).finish()
    assert worker.rows() == expected_rows(db)
