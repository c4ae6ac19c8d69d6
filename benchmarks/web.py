"""How a FastAPI process answers while a backlog drains into its loop, and what idling costs.

Requests are sent on a fixed schedule and timed from when they were due, so a stall counts against
every request that it delays.
"""

import argparse
import asyncio
import os
import statistics
import time
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import FastAPI

from benchmarks.backlog import Backlog
from cdc_engine import Engine, events
from cdc_engine.contrib.fastapi import lifespan
from cdc_engine.sources.postgres import PostgresSource
from tests.contrib.apps import Server
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server
from tests.support.helpers import collecting, wait_until

REQUESTS_A_SECOND = 200


def app():
    slot = os.environ["SLOT"]
    source = PostgresSource(os.environ["DATABASE_URL"], slot=slot, publication="backlog")
    engine = Engine(source, name=slot, snapshot="never")
    api, measuring, handled = FastAPI(lifespan=lifespan(engine)), asyncio.Event(), 0

    @engine.on_change("orders")
    async def count(event):
        nonlocal handled
        if not handled:
            await measuring.wait()
        handled += 1

    @api.get("/")
    async def trivial():
        return handled

    @api.get("/begin")
    async def begin():
        measuring.set()

    return api


async def load(url, is_over):
    """The seconds that each request took, until `is_over(events handled, requests sent)`."""
    address, idle, latencies, handled = urlsplit(url), [], [], 0

    async def request(due):
        nonlocal handled
        pipe = idle.pop() if idle else await asyncio.open_connection(address.hostname, address.port)
        pipe[1].write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        head = await pipe[0].readuntil(b"\r\n\r\n")
        body = await pipe[0].readexactly(int(head.split(b"content-length:")[1].split()[0]))
        latencies.append(time.perf_counter() - due)
        handled = max(handled, int(body))
        idle.append(pipe)

    began, sent = time.perf_counter(), 0
    async with asyncio.TaskGroup() as requests:
        while not is_over(handled, sent):
            due = began + sent / REQUESTS_A_SECOND
            await asyncio.sleep(due - time.perf_counter())
            requests.create_task(request(due))
            sent += 1
    return latencies


def report(label, latencies):
    cuts = statistics.quantiles(latencies, n=100, method="inclusive")
    figures = {"p50": cuts[49], "p99": cuts[98], "max": max(latencies)}
    shown = "".join(f"{name:>6}{seconds * 1000:>6.1f} ms" for name, seconds in figures.items())
    print(f"{label:<36}{shown}  {len(latencies)} requests", flush=True)


def responsiveness(backlog, with_baseline):
    command = "-m uvicorn benchmarks.web:app --factory --port PORT --log-level warning"
    command += " --timeout-keep-alive 600"
    with (
        backlog.slot() as slot,
        Server(
            Path(__file__).parents[1], command, DATABASE_URL=backlog.db.url, SLOT=slot
        ) as server,
    ):
        wait_until(lambda: server.answers("/"))
        if with_baseline:
            quiet = asyncio.run(load(server.url, lambda handled, sent: sent == 400))
            report("Before the drain", quiet)
        server.http.get("/begin")
        began = time.perf_counter()
        latencies = asyncio.run(load(server.url, lambda handled, sent: handled == backlog.rows))
        rate = backlog.rows / (time.perf_counter() - began)
        report(f"Draining {rate:,.0f} events/s", latencies)
        server.stop()


def idling(db, seconds):
    engine, _ = collecting(db.url, "idle", snapshot="never")
    with engine:
        engine.wait_caught_up(60)
        used = time.process_time()
        time.sleep(seconds)
        print(f"An idle engine: {(time.process_time() - used) / seconds:.2%} of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--idle-seconds", type=float, default=20)
    arguments = parser.parse_args()
    print("Plain Python" if events.__file__.endswith(".py") else "Compiled")
    with own_server(max_wal_size="8GB") as server, PostgresDatabase(server) as db:
        backlog = Backlog(db, arguments.rows)
        for run in range(arguments.runs):
            responsiveness(backlog, with_baseline=not run)
        idling(db, arguments.idle_seconds)


if __name__ == "__main__":
    main()
