import time

from cdc_engine import Engine

PATIENCE = 60


def wait_until(condition, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.01)
    return result


def collecting(source, name="test", **options):
    """An engine, and the list that its one handler appends to."""
    engine, events = Engine(source, name=name, **options), []
    engine.on_change(events.append)
    return engine, events


def drain(source, name="test", **options):
    """Run an engine until it is caught up, and return what it delivered."""
    engine, events = collecting(source, name, **options)
    engine.run(until_caught_up=True, timeout=PATIENCE)
    return events


def rebuild(events, key="id"):
    """The table that a keyed copy would hold after these events."""
    rows = {}
    for event in events:
        if event.op == "t":
            rows.clear()
        elif event.after is None:
            rows.pop(event.key[key], None)
        else:
            rows[event.key[key]] = event.after
    return rows


def summary(events, key="id"):
    return [(str(event.op), event.key.get(key)) for event in events]
