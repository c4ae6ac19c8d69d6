"""Registering handlers, their filters, and the ways to run them."""

import asyncio
import subprocess
import sys
import threading

import pytest

from cdc_engine import ConfigurationError, Engine, HandlerError
from tests.support.helpers import PATIENCE, collecting, drain, summary, wait_until

URL = "postgresql://app:hunter2@127.0.0.1:1/shop"


def catch_up(engine):
    engine.run(until_caught_up=True, timeout=PATIENCE)


def test_importing_loads_no_driver_and_building_starts_nothing():
    script = f"""
import sys, threading, cdc_engine
assert not {{"psycopg", "pymysql", "pymongo", "pymysqlreplication"}} & set(sys.modules)
engine = cdc_engine.Engine({URL!r}, name="test")
assert engine.on_change(print) is engine.on_batch("orders")(print) is print
assert threading.active_count() == 1 and engine.status().state == "stopped"
assert "hunter2" not in repr(engine) + repr(engine.offsets)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": None}, "Pass a name"),
        ({"name": "a/b"}, "Pass a name"),
        ({"snapshot": "always"}, "snapshot="),
        ({"tables": []}, "empty"),
        ({"tables": [3]}, "by name"),
        ({"concurrency": 0}, "concurrency="),
        ({"offsets": object()}, "load"),
        ({"offsets": "offsets.db"}, "sqlite:///"),
        ({"on_error": "skip"}, "on_error="),
        ({"ephemeral": True, "start_at": "0/1"}, "ephemeral"),
    ],
)
def test_bad_options_are_refused_when_building(options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Engine(URL, **{"name": "test"} | options)


def test_bad_handlers_are_refused():
    def generator(event):
        yield

    engine = Engine(URL, name="test")
    for register, cause in [
        (lambda: engine.on_change(ops="insert"), "letters"),
        (lambda: engine.on_change(ops="c", columns="n"), "filters updates"),
        (lambda: engine.on_batch(max_size=0), "max_size"),
        (lambda: engine.on_change(generator), "yield"),
        (engine.run, "no handler"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            register()
    engine.on_change(print)
    engine.on_change("orders")(print)
    with pytest.raises(ConfigurationError, match="tables="):
        engine.start()


def test_filters_pick_tables_operations_and_columns(db):
    db.sql("CREATE SCHEMA billing")
    for table in ("billing.invoices", "billing.items", "ignored"):
        db.create(table)
        db.insert(table, [1])
    engine, seen = Engine(db.url, name="test", tables=["items", "billing.*"]), []
    for label, tables, filters in [
        ("n", ["items"], {"ops": "u", "columns": ["n"]}),
        ("writes", ["items"], {"ops": "cd"}),
        ("invoices", ["invoices"], {}),
    ]:
        engine.on_change(*tables, **filters)(lambda e, label=label: seen.append((label, e.op)))
    catch_up(engine)
    assert list(engine.status().snapshots) == ["billing.invoices"]
    for table in ("items", "billing.items"):
        db.insert(table, [2])
        db.update(table, 2, body="other")
        db.update(table, 2, n=1)
        db.delete(table, 2)
    catch_up(engine)
    assert seen == [("invoices", "r"), ("writes", "c"), ("n", "u"), ("writes", "d")]
    assert engine.status().counts == {"public.items": {"c": 1, "u": 2, "d": 1}}
    engine.on_change("ignored")(print)
    with pytest.raises(ConfigurationError, match="not captured"):
        engine.start()


def test_transforms_apply_alike_to_snapshot_and_stream(db):
    def only_even(event):
        return event if event.key["id"] % 2 == 0 else None

    def without_body(event):
        return event.replace(after={"id": event.after["id"]})

    db.insert("items", [1, 2])
    events = drain(db.url, transforms=[only_even, without_body])
    db.insert("items", [3, 4])
    events += drain(db.url, transforms=[only_even, without_body])
    assert [event.after for event in events] == [{"id": 2}, {"id": 4}]
    db.insert("items", [5])
    with pytest.raises(HandlerError, match="must return the event"):
        drain(db.url, transforms=[lambda event: event.after])
    assert summary(drain(db.url)) == [("c", 5)]


def test_batches_fill_up_and_a_stop_delivers_the_rest(db):
    drain(db.url)
    engine, events = collecting(db.url)
    batches = []
    engine.on_batch(max_size=4, max_wait=3600)(batches.append)
    with engine:
        db.insert("items", range(6))
        db.insert("items", range(6, 10))
        wait_until(lambda: len(events) == 10)
        assert [len(batch) for batch in batches] == [4, 4]
    assert [len(batch) for batch in batches] == [4, 4, 2]
    assert drain(db.url) == []


def test_a_waiting_batch_holds_the_position_back(db):
    drain(db.url)
    db.insert("items", range(10))
    engine = Engine(db.url, name="test")
    engine.on_batch(max_size=4, max_wait=3600)(lambda events: None)
    engine.on_change(lambda event: 1 / (event.key["id"] - 6))
    with pytest.raises(HandlerError):
        catch_up(engine)
    assert [event.key["id"] for event in drain(db.url)] == list(range(4, 10))


def test_a_batch_goes_out_after_max_wait(db):
    engine, batches = Engine(db.url, name="test", snapshot="never"), []
    engine.on_batch(max_wait=0.2)(batches.append)
    with engine:
        engine.wait_ready(PATIENCE)
        db.insert("items", [1])
        wait_until(lambda: batches)


def test_a_transaction_past_the_limit_raises_and_is_never_split(db):
    drain(db.url)
    db.insert("items", range(1000))
    engine, seen = Engine(db.url, name="test"), []
    engine.on_transaction(max_bytes=10_000)(seen.append)
    with pytest.raises(HandlerError, match="max_bytes"):
        catch_up(engine)
    assert seen == [] and len(drain(db.url)) == 1000


def test_a_stop_finishes_the_transaction_that_another_handler_awaits(db):
    drain(db.url)
    db.insert("items", range(5000))
    engine, transactions = Engine(db.url, name="test"), []
    engine.on_transaction(transactions.append)
    engine.on_change(lambda event: event.key["id"] == 3 and engine.stop())
    engine.run(timeout=PATIENCE)
    assert [len(transaction) for transaction in transactions] == [5000]
    assert drain(db.url) == []


def test_async_handlers_run_on_the_callers_loop_and_plain_ones_beside_it(db):
    db.insert("items", [1, 2])
    engine, seen = Engine(db.url, name="test"), []

    async def note(event):
        await asyncio.sleep(0)
        seen.append((event.key["id"], threading.get_ident()))

    engine.on_change(note)
    engine.on_change(lambda event: seen.append((event.key["id"], "plain", threading.get_ident())))
    engine.on_change(lambda event: note(event))

    async def main():
        async with engine:
            with pytest.raises(ConfigurationError, match="to_thread"):
                engine.wait_caught_up(PATIENCE)
            await asyncio.to_thread(engine.wait_caught_up, PATIENCE)

    asyncio.run(main())
    assert [entry[0] for entry in seen] == [1, 1, 1, 2, 2, 2]
    assert all((entry[-1] == threading.get_ident()) == (len(entry) == 2) for entry in seen)
    db.insert("items", [3])
    catch_up(engine)
    assert len(seen) == 9


def test_a_pulled_event_is_handled_when_the_next_is_asked_for(db):
    db.insert("items", range(5))
    engine, seen = Engine(db.url, name="test"), []
    for event in engine.stream():
        seen.append(event.key["id"])
        if len(seen) == 2:
            break
    assert engine.status().state == "stopped"
    for event in engine.stream():
        seen.append(event.key["id"])
        if len(seen) == 4:
            engine.stop()

    async def rest():
        return [event.key["id"] async for event in engine.stream(until_caught_up=True)]

    assert seen + asyncio.run(rest()) == [0, 1, 1, 2, 3, 4]


def test_pulling_from_an_engine_that_is_already_running(db):
    with Engine(db.url, name="test", snapshot="never") as engine:
        engine.wait_ready(PATIENCE)
        db.insert("items", [1, 2])
        events = engine.stream()
        assert [next(events).key["id"] for _ in range(2)] == [1, 2]
    assert engine.status().state == "stopped"
    assert summary(drain(db.url)) == [("c", 2)]


def test_timeouts(db):
    db.insert("items", [1])
    engine = Engine(db.url, name="test")
    go_on = threading.Event()
    engine.on_change(lambda event: go_on.wait(PATIENCE))
    with engine:
        with pytest.raises(TimeoutError, match="not caught up"):
            engine.wait_caught_up(0.1)
        with pytest.raises(ConfigurationError, match="is running"):
            engine.on_change(print)
        go_on.set()
    engine.run(timeout=0.2)
    assert engine.status().state == "stopped"
