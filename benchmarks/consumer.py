"""The timed process: an engine with default settings, and a handler that reads every value."""

import asyncio
import json
import sys
import time
from pathlib import Path

import cdc_engine.events
from cdc_engine import Engine


def peak_megabytes():
    # Not getrusage, whose peak is inherited from the parent across exec.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main(
    source, expected, launched, interface="on_change", stall=0, source_options=None, **options
):
    if source_options:
        from cdc_engine.sources import source_from_url

        source = type(source_from_url(source))(source, **source_options)
    engine = Engine(source, **options)
    seen, first, last = 0, None, None

    def count(events):
        nonlocal seen, first, last
        if first is None:
            first = time.time(), time.process_time(), events
            time.sleep(stall)
        seen += events
        if seen >= expected:
            last = time.time(), time.process_time()
            engine.stop()

    def read(event):
        nonlocal seen
        for _ in (event.after or event.before).values():
            pass
        if 0 < seen < expected - 1:
            seen += 1
        else:
            count(1)

    async def read_async(event):
        read(event)

    def read_all(events):
        for event in events:
            for _ in (event.after or event.before).values():
                pass
        count(len(events))

    async def read_stream():
        async for event in engine.stream():
            read(event)

    handlers = {
        "on_change": (engine.on_change, read),
        "async on_change": (engine.on_change, read_async),
        "on_batch": (engine.on_batch, read_all),
        "on_transaction": (engine.on_transaction, read_all),
        "to_json": (engine.on_change, lambda event: count(bool(event.to_json()))),
        "to_json with schema": (engine.on_change, lambda e: count(bool(e.to_json(schema=True)))),
    }
    if interface == "stream":
        for event in engine.stream():
            read(event)
    elif interface == "async stream":
        asyncio.run(read_stream())
    else:
        register, handler = handlers[interface]
        register(handler)
        engine.run()
    assert seen == expected, f"{seen} events arrived, not {expected}"
    timed = max(expected - first[2], 1)
    result = {
        "rate": timed / (last[0] - first[0]),
        "cpu_per_event": (last[1] - first[1]) / timed,
        "megabytes": peak_megabytes(),
        "first_event": first[0] - launched,
        "compiled": not cdc_engine.events.__file__.endswith(".py"),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
