"""The timed process: an engine with default settings, and a handler that reads every value."""

import json
import sys
import time
from pathlib import Path

import cdc_engine.events
from cdc_engine import Engine

INTERFACES = {}


def interface(function):
    INTERFACES[function.__name__] = function


class Tally:
    def __init__(self, engine, expected, stall):
        self.engine, self.expected, self.stall = engine, expected, stall
        self.seen, self.first, self.last = 0, None, None

    def count(self, events):
        if self.first is None:
            self.first = time.time(), time.process_time(), events
            time.sleep(self.stall)
        self.seen += events
        if self.seen >= self.expected:
            self.last = time.time(), time.process_time()
            self.engine.stop()

    def read(self, event):
        for _ in (event.after or event.before).values():
            pass
        if 0 < self.seen < self.expected - 1:
            self.seen += 1
        else:
            self.count(1)

    def read_all(self, events):
        for event in events:
            for _ in (event.after or event.before).values():
                pass
        self.count(len(events))

    def run(self, register, handler):
        register(handler)
        self.engine.run()


@interface
def on_change(engine, tally):
    tally.run(engine.on_change, tally.read)


@interface
def async_on_change(engine, tally):
    async def read(event):
        tally.read(event)

    tally.run(engine.on_change, read)


@interface
def on_batch(engine, tally):
    tally.run(engine.on_batch, tally.read_all)


@interface
def on_transaction(engine, tally):
    tally.run(engine.on_transaction, tally.read_all)


@interface
def stream(engine, tally):
    for event in engine.stream():
        tally.read(event)


@interface
def async_stream(engine, tally):
    import asyncio

    async def read():
        async for event in engine.stream():
            tally.read(event)

    asyncio.run(read())


@interface
def to_json(engine, tally):
    tally.run(engine.on_change, lambda event: tally.count(bool(event.to_json())))


@interface
def to_json_with_schema(engine, tally):
    tally.run(engine.on_change, lambda event: tally.count(bool(event.to_json(schema=True))))


@interface
def typed_rows(engine, tally, pydantic):
    from dataclasses import make_dataclass
    from datetime import datetime
    from decimal import Decimal
    from uuid import UUID

    types = {"id": int, "customer": int, "status": str, "total": Decimal, "quantity": int}
    types |= {"weight": float, "paid": bool, "note": str, "created": datetime, "reference": UUID}
    if pydantic:
        from pydantic import create_model

        model = create_model("Order", **types)
    else:
        model = make_dataclass("Order", types.items())

    def read(event):
        for _ in vars(event.after).values():
            pass
        tally.count(1)

    tally.run(engine.on_change(model=model), read)


@interface
def sink(engine, tally, url):
    if url.startswith("kafka"):
        from cdc_engine.sinks.kafka import KafkaSink as Sink
    else:
        from cdc_engine.sinks.redis import RedisStreamsSink as Sink
    send = Sink(url)
    tally.run(engine.on_batch, lambda events: send(events) or tally.count(len(events)))


@interface
def snapshot_again(engine, tally):
    engine.on_change(tally.read)
    with engine:
        engine.wait_ready(60)
        engine.snapshot("orders")
        engine.wait()


@interface
def delays(engine, tally):
    """Prints the seconds from each commit to its handler."""
    found = []

    def note(event):
        found.append(time.time() - event.source.ts_us / 1e6)
        tally.read(event)

    tally.run(engine.on_change, note)
    return found


def build(source, source_options=None, masked=None, sqlalchemy=None, django=None, **options):
    if source_options:
        from cdc_engine.sources import source_from_url

        source = type(source_from_url(source))(source, **source_options)
    if masked:
        from cdc_engine.transforms import mask, rename

        options["transforms"] = [mask(masked), rename({"customer": "buyer"})]
    if sqlalchemy:
        from sqlalchemy import create_engine

        from cdc_engine.offsets.sqlalchemy import SQLAlchemyStore

        options["offsets"] = SQLAlchemyStore(create_engine(sqlalchemy))
    if django:
        from django.conf import settings

        from cdc_engine.contrib.django.handlers import project_engine

        settings.configure(DATABASES={"default": django}, CDC_ENGINE={"source": source, **options})
        return project_engine()
    return Engine(source, **options)


def peak_megabytes():
    # Not getrusage, whose peak is inherited from the parent across exec.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main(expected, launched, interface="on_change", arguments=(), stall=0, **options):
    engine = build(**options)
    tally = Tally(engine, expected, stall)
    found = INTERFACES[interface](engine, tally, *arguments)
    assert tally.seen == expected, f"{tally.seen} events arrived, not {expected}"
    first, last = tally.first, tally.last
    timed = max(expected - first[2], 1)
    return found or {
        "rate": timed / (last[0] - first[0]),
        "cpu_per_event": (last[1] - first[1]) / timed,
        "megabytes": peak_megabytes(),
        "first_event": first[0] - launched,
        "last_event": last[0] - launched,
        "compiled": not cdc_engine.events.__file__.endswith(".py"),
    }


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
