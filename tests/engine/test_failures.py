"""What a failing handler does to the position, under each policy and with concurrency."""

import asyncio
import random
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from cdc_engine import ConfigurationError, Engine, HandlerError, retry
from cdc_engine.offsets import PostgresStore, SQLiteStore
from tests.engine.test_handlers import catch_up
from tests.support.helpers import PATIENCE, collecting, drain, summary, wait_until


@pytest.mark.parametrize("concurrency", [1, 4])
def test_in_the_background_only_the_failed_handler_runs_again(db, concurrency):
    db.insert("items", [1])
    engine, events = collecting(db.url, concurrency=concurrency)
    broken = [True]
    engine.on_change(lambda event: 1 / (not broken))
    with engine:
        wait_until(lambda: engine.status().handler_errors > 1)
        status = engine.status()
        assert not status.healthy and "ZeroDivisionError" in status.last_error
        broken.clear()
        engine.wait_caught_up(PATIENCE)
        wait_until(lambda: engine.status().healthy)
    assert len(events) == 1


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_stop_during_retries_keeps_the_event(db, concurrency):
    db.insert("items", [1])
    engine = Engine(db.url, name="test", concurrency=concurrency)
    engine.on_change(lambda event: 1 / 0)
    with engine:
        wait_until(lambda: engine.status().handler_errors)
    assert summary(drain(db.url)) == [("r", 1)]


def test_policies_retry_skip_and_stop(db):
    db.insert("items", [1, 2])
    attempts = []

    def fail_on_the_first(event):
        attempts.append(event.key["id"])
        assert event.key["id"] != 1

    def engine_with(policy):
        engine = Engine(db.url, name="test", on_error=policy)
        engine.on_change(fail_on_the_first)
        return engine

    with engine_with(retry(1)) as engine, pytest.raises(HandlerError) as raised:
        engine.wait(PATIENCE)
    assert (raised.value.attempt, raised.value.handler) == (2, fail_on_the_first)
    with pytest.raises(ConfigurationError, match="must return"):
        catch_up(engine_with(lambda error: None))
    catch_up(engine_with(retry(2, then="skip")))
    assert attempts == [1] * 6 + [2]
    assert drain(db.url) == []


@pytest.mark.parametrize("style", ["plain", "async", "batch"])
def test_concurrent_calls_overlap_and_keep_each_keys_order(db, style):
    drain(db.url)
    db.insert("items", range(16))
    for n in range(1, 10):
        db.sql("UPDATE items SET n = %s", [n])
    db.truncate("items")
    db.insert("items", [0], n=10)
    engine, seen, busy = Engine(db.url, name="test", concurrency=8), [], []
    chance, overlap = random.Random(1), [0]

    def note(event):
        overlap[0] = max(overlap[0], len(busy))
        seen.append((event.key.get("id"), event.after and event.after["n"]))

    def plain(events):
        busy.append(1)
        time.sleep(chance.random() / 200)
        for event in events if style == "batch" else [events]:
            note(event)
        busy.pop()

    async def coroutine(event):
        busy.append(1)
        await asyncio.sleep(chance.random() / 200)
        note(event)
        busy.pop()

    register = engine.on_batch(max_size=3) if style == "batch" else engine.on_change
    register(coroutine if style == "async" else plain)
    catch_up(engine)
    assert 1 < overlap[0] <= 8
    assert seen[-2:] == [(None, None), (0, 10)]
    assert all([n for k, n in seen[:-2] if k == key] == list(range(10)) for key in range(16))


def test_only_a_finished_prefix_moves_the_position(db):
    drain(db.url)
    db.insert("items", range(20))
    engine = Engine(db.url, name="test", concurrency=4, order_by=lambda e: e.key["id"] % 2)
    last_is_done, seen = threading.Event(), []

    @engine.on_change
    def handle(event):
        seen.append(event.key["id"])
        if event.key["id"] == 19:
            last_is_done.set()
        if event.key["id"] == 6:
            assert not last_is_done.wait(PATIENCE)

    with pytest.raises(HandlerError):
        catch_up(engine)
    assert 8 not in seen
    assert [event.key["id"] for event in drain(db.url)] == list(range(6, 20))


def test_writes_through_the_store_commit_with_the_position_or_not_at_all(db):
    db.sql("CREATE TABLE ledger (id int)")
    drain(db.url, tables="items")
    db.insert("items", range(6))
    store = PostgresStore(db.url)

    def run(**options):
        engine = Engine(db.url, name="test", offsets=store, **options)

        @engine.on_change("items")
        def book(event):
            store.connection().execute("INSERT INTO ledger VALUES (%s)", [event.key["id"]])
            store.connection().execute("SELECT 1 / %s", [event.key["id"] - 3])

        catch_up(engine)

    with pytest.raises(HandlerError):
        run()
    with pytest.raises(ConfigurationError, match="concurrency=1"):
        run(concurrency=2)
    run(on_error=retry(1, then="skip"))
    assert db.sql("SELECT id FROM ledger ORDER BY id") == [(0,), (1,), (2,), (4,), (5,)]
    with pytest.raises(ConfigurationError, match="inside a handler"):
        store.connection()


def test_after_a_crash_in_the_snapshot_only_plain_handlers_get_the_replays(db, tmp_path):
    db.insert("items", range(100), n=1)
    store, copy = SQLiteStore(tmp_path / "state.db"), {}

    def run(fail_at):
        engine = Engine(db.url, name="test", offsets=store)

        @engine.on_change
        def keep_copy(event):
            copy[event.key["id"]] = event.after

        @engine.on_change
        def keep_total(event):
            assert event.key["id"] != fail_at
            change = (event.after or {}).get("n", 0) - (event.before or {}).get("n", 0)
            store.connection().execute("CREATE TABLE IF NOT EXISTS changes (n)")
            store.connection().execute("INSERT INTO changes VALUES (?)", [change])

        catch_up(engine)

    with pytest.raises(HandlerError):
        run(fail_at=50)
    # The copy has row 50 though the position does not, so it must still hear of the delete.
    db.sql("DELETE FROM items WHERE id IN (3, 50); UPDATE items SET n = 5 WHERE id IN (4, 90)")
    run(fail_at=None)
    assert {key: row for key, row in copy.items() if row} == db.rows("items")
    with closing(sqlite3.connect(store.path)) as state:
        assert state.execute("SELECT sum(n) FROM changes").fetchall() == db.sql(
            "SELECT sum(n) FROM items"
        )
