"""An engine in a process of its own, for tests that kill or freeze it.

It keeps a keyed copy of the table `items` in a SQLite file. With `totals`, it keeps the count and
the sum of `n` too, through `store.connection()`.
"""

import json
import logging
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from cdc_engine import Engine
from cdc_engine.offsets import SQLiteStore
from cdc_engine.sources.polling import PollingSource


class Worker:
    def __init__(self, source, folder, **options):
        self.copy = Path(folder, "copy.db")
        self.log = Path(folder, "workers.log")
        with closing(sqlite3.connect(self.copy, timeout=60)) as copy:
            copy.executescript(
                """PRAGMA journal_mode = WAL;
                CREATE TABLE IF NOT EXISTS items (id INTEGER PRIMARY KEY, n, body);
                CREATE TABLE IF NOT EXISTS totals AS SELECT 0 AS count, 0 AS sum;"""
            )
        arguments = json.dumps({"source": source, "copy": str(self.copy), **options})
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, arguments],
                cwd=Path(__file__).parents[2],
                stdout=log,
                stderr=log,
            )

    def query(self, sql):
        with closing(sqlite3.connect(self.copy, timeout=60)) as copy:
            return copy.execute(sql).fetchall()

    def rows(self):
        return {key: (n, body) for key, n, body in self.query("SELECT * FROM items")}

    def calls(self):
        """How many batches this process has handled."""
        assert self.process.poll() is None, self.log.read_text()[-3000:]
        beats = Path(f"{self.copy}.{self.process.pid}")
        return beats.stat().st_size if beats.exists() else 0

    def finish(self, timeout=150):
        try:
            assert self.process.wait(timeout) == 0, self.log.read_text()[-3000:]
        finally:
            self.kill()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.finish()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()


def expected_rows(db):
    return {key: (row["n"], row["body"]) for key, row in db.rows("items").items()}


def main(
    source, copy, totals=False, until_caught_up=False, batch=50, pace=0.0, retries=False, **options
):
    if rules := options.pop("polling", None):
        source = PollingSource(source, **rules)
    store = SQLiteStore(copy) if totals else None
    options |= {"on_error": lambda error: "retry"} if retries else {}
    engine = Engine(source, name="worker", **({"offsets": store} if totals else {}), **options)
    own = sqlite3.connect(copy, timeout=60, isolation_level=None)
    own.execute("PRAGMA synchronous = OFF")
    beats = os.open(f"{copy}.{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    @engine.on_batch("items", max_size=batch, max_wait=0)
    def apply(events):
        connection = store.connection() if totals else own
        connection.execute("SAVEPOINT batch")
        for event in events:
            key = next(iter(event.key.values()))
            if event.after:
                values = [key, event.after["n"], event.after["body"]]
                connection.execute("REPLACE INTO items VALUES (?, ?, ?)", values)
            else:
                connection.execute("DELETE FROM items WHERE id = ?", [key])
            for sign, row in ((-1, event.before), (1, event.after)) if totals else ():
                if row:
                    change = "UPDATE totals SET count = count + ?, sum = sum + ?"
                    connection.execute(change, [sign, sign * row["n"]])
        connection.execute("RELEASE batch")
        assert not os.path.exists(f"{copy}.poison"), "poisoned"
        os.write(beats, b".")
        time.sleep(pace)  # A handler that takes a while, so that kills land inside the work.

    engine.run(until_caught_up=until_caught_up)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(process)d %(message)s", level=logging.INFO)
    main(**json.loads(sys.argv[1]))
