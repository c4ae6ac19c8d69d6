"""What a deployment cares about, on PostgreSQL: concurrency, takeover and a soak."""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cdc_engine import Engine
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server
from tests.support.helpers import wait_until
from tests.support.writers import writing

# An owner on another machine, whose death cannot be told from its process id.
REMOTE_OWNER = """
import sys, cdc_engine, cdc_engine.runtime.lease as lease
lease._process_space = lambda: "another machine"
engine = cdc_engine.Engine(sys.argv[1], name="takeover")
engine.on_change(lambda event: print(flush=True))
engine.run()
"""


def concurrency(db, arguments):
    db.insert("items", range(20_000))

    def rate(workers, is_async):
        engine, times = Engine(db.url, name=f"run {time.time_ns()}", concurrency=workers), []

        def note():
            times.append(time.perf_counter())
            if len(times) == workers * 600:
                engine.stop()

        async def coroutine(event):
            await asyncio.sleep(0.005)
            note()

        engine.on_change(coroutine if is_async else lambda event: time.sleep(0.005) or note())
        engine.run()
        return (len(times) - 1) / (times[-1] - times[0])

    for is_async in (False, True):
        serial, parallel = (
            statistics.median(rate(workers, is_async) for _ in range(arguments.runs))
            for workers in (1, 32)
        )
        kind = "Coroutines" if is_async else "Threads"
        print(f"{kind}: {serial:.0f}/s serial, {parallel:.0f}/s at 32: {parallel / serial:.1f}x")


def takeover(db, arguments):
    for ending in ("terminate", "kill"):
        seconds = []
        for run in range(arguments.runs):
            command = [sys.executable, "-c", REMOTE_OWNER, db.url]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
                db.insert("items", [run + 10 * len(ending)])
                owner.stdout.readline()
                standby = Engine(db.url, name="takeover")
                standby.on_change(lambda event: None)
                with standby:
                    getattr(owner, ending)()
                    started = time.perf_counter()
                    wait_until(lambda: standby.status().state == "streaming")  # noqa: B023
                    seconds.append(time.perf_counter() - started)
        print(f"Takeover after {ending}: at most {max(seconds):.2f} s")


def soak(db, arguments):
    keys = range(10_000)
    db.insert("items", keys)
    with tempfile.TemporaryDirectory() as folder:
        engine = Engine(db.url, name="soak", concurrency=4, offsets=f"sqlite:///{folder}/offsets")
        engine.on_change(lambda event: event.to_json())
        engine.on_batch(len)
        with engine, writing(db, keys, pause=0.02):
            for minute in range(1, arguments.minutes + 1):
                engine.snapshot("items")
                time.sleep(60)
                resident = Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]
                status = engine.status()
                assert status.healthy, status
                print(f"{minute:>3} min {int(resident) / 1024:>6.1f} MB {status.events:>9,} events")


CASES = {case.__name__: case for case in (concurrency, takeover, soak)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES)[:-1], help=", ".join(CASES))
    parser.add_argument("--minutes", type=int, default=15)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.cases:
        with own_server() as server, PostgresDatabase(server) as db:
            db.create("items")
            CASES[case](db, arguments)


if __name__ == "__main__":
    main()
