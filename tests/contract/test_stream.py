"""Changes arrive whole, once and in commit order."""

import threading

import orjson
import pytest

from cdc_engine import ConfigurationError, Engine, HandlerError, PositionLost
from cdc_engine.offsets import MemoryStore
from tests.support.database import requires
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary, wait_until


class Undo(Exception):
    pass


def test_every_kind_of_change_arrives_in_commit_order(db):
    db.create("items", whole_old_rows=True)
    db.create("others")
    db.insert("items", [1])
    engine, events = collecting(db.url, tables="items")
    with engine:
        engine.wait_caught_up(PATIENCE)
        db.insert("items", [2], body="zwölf \t\n\\ 😀")
        db.insert("others", [9])
        db.update("items", 2, n=5)
        with pytest.raises(Undo), db.transaction():
            db.insert("items", [3])
            raise Undo
        db.delete("items", 1)
        engine.wait_caught_up(PATIENCE)
        assert engine.status().healthy
    assert summary(events, db.key) == [("r", 1), ("c", 2), ("u", 2), ("d", 1)]
    assert rebuild(events, db.key) == db.rows("items")
    update = events[2]
    assert (update.before["n"], update.after["n"], update.changed) == (0, 5, {"n"})
    assert update.table == "items" and update.topic.startswith("test.")
    assert orjson.loads(update.to_json())["op"] == "u"
    assert len({event.id for event in events}) == 4
    assert drain(db.url, tables="items") == []

    if db.has_key_updates:
        db.update("items", 2, **{db.key: 7})
        assert summary(drain(db.url, tables="items"), db.key) == [("d", 2), ("c", 7)]
    if db.has_truncate:
        db.truncate("items")
        assert summary(drain(db.url, tables="items"), db.key) == [("t", None)]


def test_a_clean_stop_inside_a_transaction_repeats_nothing(db):
    db.create("items")
    drain(db.url)
    db.insert("items", range(3000))
    seen = []
    for stop_at in (10, 11, 1700):
        engine = Engine(db.url, name="test")

        @engine.on_change
        def handle(event, engine=engine, stop_at=stop_at):
            seen.append(event)
            if len(seen) == stop_at:
                engine.stop()

        engine.run(timeout=PATIENCE)
        assert len(seen) == stop_at
    seen += drain(db.url)
    assert [event.key[db.key] for event in seen] == list(range(3000))


def test_a_failed_event_comes_again_with_the_same_id(db):
    db.create("items")
    drain(db.url)
    db.insert("items", range(10))
    engine = Engine(db.url, name="test")

    @engine.on_change
    def fail_on_the_fifth(event):
        if event.key[db.key] == 4:
            raise ValueError("no")

    with pytest.raises(HandlerError) as raised:
        engine.run(until_caught_up=True, timeout=PATIENCE)
    again = drain(db.url)
    assert [event.key[db.key] for event in again] == list(range(4, 10))
    assert again[0].id == raised.value.events[0].id


def test_a_transaction_that_commits_late_is_delivered(db):
    requires(db.has_server, "a file has one writer at a time")
    db.create("items")
    drain(db.url)
    slow = db.another_connection()
    with slow.transaction():
        slow.insert("items", [1])
        db.insert("items", [2])
        assert summary(drain(db.url), db.key) == [("c", 2)]
    slow.close()
    assert summary(drain(db.url), db.key) == [("c", 1)]


def test_transactions_arrive_whole(db):
    if not db.has_transactions:
        engine = Engine(db.url, name="test")
        engine.on_transaction(print)
        with pytest.raises(ConfigurationError, match="Use on_batch"):
            engine.run()
        return
    db.create("items")
    db.create("others")
    drain(db.url)
    with db.transaction():
        db.insert("items", range(2500))
        db.insert("others", [1])
    db.insert("items", [5000])
    engine, transactions = Engine(db.url, name="test"), []
    engine.on_transaction(transactions.append)
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert [len(transaction) for transaction in transactions] == [2501, 1]
    assert transactions[0][-1].transaction == {
        "id": transactions[0].id,
        "total_order": 2501,
        "data_collection_order": 1,
    }


def test_a_cut_connection_heals_and_repeats_nothing(db):
    requires(db.has_server, "a file has no connection")
    db.create("items")
    with db.proxied() as (proxy, url):
        engine, events = collecting(url)
        go_on = threading.Event()
        engine.on_change(lambda event: go_on.wait(PATIENCE))
        with engine:
            engine.wait_caught_up(PATIENCE)
            db.insert("items", range(6000), body="x" * 2000)
            wait_until(lambda: events)
            proxy.cut()
            go_on.set()
            db.insert("items", [6000])
            engine.wait_caught_up(2 * PATIENCE)
    assert [event.key[db.key] for event in events] == list(range(6001))


def test_a_server_restart_heals(db):
    requires(db.has_server, "a file has no server")
    db.create("items")
    engine, events = collecting(db.url)
    with engine:
        engine.wait_caught_up(PATIENCE)
        db.insert("items", [1])
        wait_until(lambda: events)
        db.restart_server()
        db.insert("items", [2])
        engine.wait_caught_up(PATIENCE)
        wait_until(lambda: engine.status().healthy)
    assert summary(events, db.key) == [("c", 1), ("c", 2)]


def test_lost_history_is_an_error_unless_a_new_snapshot_is_allowed(db):
    db.create("items")
    store = MemoryStore()
    db.insert("items", [1])
    drain(db.url, offsets=store)
    db.insert("items", [2])
    db.lose_history()
    for _ in range(2):
        with pytest.raises(PositionLost):
            drain(db.url, offsets=store)
    events = drain(db.url, offsets=store, snapshot="when_needed")
    assert summary(events, db.key) == [("r", 1), ("r", 2)]


def test_start_at_takes_the_place_of_the_snapshot(db):
    db.create("items")
    if not db.has_start_at:
        with pytest.raises(ConfigurationError, match="Leave out start_at"):
            drain(db.url, start_at=1)
        return
    drain(db.url, offsets=MemoryStore())
    db.insert("items", [1])
    position = db.current_position()
    db.insert("items", [2])
    assert summary(drain(db.url, start_at=position), db.key) == [("c", 2)]
    assert drain(db.url, start_at=position) == []


def test_every_ephemeral_engine_gets_every_later_event(db):
    db.create("items")
    db.insert("items", [1])
    (first, seen_first), (second, seen_second) = (
        collecting(db.url, name=None, ephemeral=True) for _ in range(2)
    )
    with first, second:
        for engine in (first, second):
            engine.wait_ready(PATIENCE)
        db.insert("items", [2])
        for engine in (first, second):
            engine.wait_caught_up(PATIENCE)
    assert summary(seen_first, db.key) == summary(seen_second, db.key) == [("c", 2)]


def test_drop_starts_over_and_spares_other_names(db):
    db.create("items")
    db.insert("items", [1])
    drain(db.url, "one")
    drain(db.url, "two")
    Engine(db.url, name="one").drop()
    db.insert("items", [2])
    assert summary(drain(db.url, "one"), db.key) == [("r", 1), ("r", 2)]
    assert summary(drain(db.url, "two"), db.key) == [("c", 2)]


def test_a_misspelt_table_is_refused_on_entering(db):
    db.create("items")
    engine, _ = collecting(db.url, tables="itmes")
    with pytest.raises(ConfigurationError, match=r"Did you mean .*items"), engine:
        pass
