"""The slot never skips a change, never pins WAL for nothing, and never holds the server up."""

import threading

import orjson
import pytest

from cdc_engine import Engine, PositionLost, SourceUnavailable
from cdc_engine.offsets import MemoryStore
from cdc_engine.runtime import keeper, runner
from cdc_engine.sources.postgres import PostgresSource, connection
from cdc_engine.sources.postgres.lsn import parse_lsn
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import common_server
from tests.support.helpers import PATIENCE, collecting, drain, summary, wait_until


def confirmed(db):
    query = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE database = %s"
    return parse_lsn(db.value(query, [db.name]))


def reconfigure(db, name, value):
    db.sql(f"ALTER SYSTEM SET {name} = '{value}'")
    db.sql("SELECT pg_reload_conf()")
    wait_until(lambda: db.value(f"SHOW {name}") == value)


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        (["pg_drop_replication_slot('{}')"], "is gone"),
        (["pg_replication_slot_advance('{}', pg_current_wal_lsn())"], "advanced or recreated"),
        (
            [
                "pg_drop_replication_slot('{}')",
                "pg_create_logical_replication_slot('{}', 'pgoutput')",
            ],
            "advanced or recreated",
        ),
    ],
)
def test_a_slot_that_was_tampered_with_is_a_gap(db, sabotage, cause):
    db.create("items")
    drain(db.url)
    db.insert("items", [1])
    (slot,) = db.slots()
    wait_until(
        lambda: not db.value("SELECT active FROM pg_replication_slots WHERE slot_name = %s", [slot])
    )
    for call in sabotage:
        db.sql(f"SELECT {call.format(slot)}")
    with pytest.raises(PositionLost, match=cause):
        drain(db.url)


def test_an_invalidated_slot_is_a_gap(own_db):
    own_db.create("items")
    drain(own_db.url)
    reconfigure(own_db, "max_slot_wal_keep_size", "1MB")
    for key in range(3):
        own_db.insert("items", [key])
        own_db.sql("SELECT pg_switch_wal(); CHECKPOINT")
    with pytest.raises(PositionLost, match="invalidated"):
        drain(own_db.url)
    assert len(drain(own_db.url, snapshot="when_needed")) == 3


def test_a_slot_with_no_stored_position_is_a_gap_unless_handed_over(db):
    db.create("items")
    drain(db.url, offsets=MemoryStore())
    db.insert("items", [1])
    for _ in range(2):
        with pytest.raises(PositionLost, match="no position"):
            drain(db.url)
    (slot,) = db.slots()
    handed = PostgresSource(db.url, slot=slot, publication=slot)
    assert summary(drain(handed, "with snapshot")) == [("r", 1)]


def test_a_slot_older_than_its_publication_is_explained(db):
    db.create("items")
    db.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [db.name])
    db.insert("items", [1])
    db.sql("CREATE PUBLICATION late FOR TABLE items")
    with pytest.raises(PositionLost, match="must exist before its slot"):
        drain(PostgresSource(db.url, slot=db.name, publication="late"), snapshot="never")


def test_another_server_and_a_position_from_the_future_are_gaps(own_db):
    store = MemoryStore()
    own_db.create("items")
    drain(own_db.url, offsets=store)
    with PostgresDatabase(common_server()) as other, pytest.raises(PositionLost, match="another"):
        drain(other.url, offsets=store)
    state = orjson.loads(store.load("test"))
    state["position"]["lsn"] += 1 << 40
    store.save("test", orjson.dumps(state))
    with pytest.raises(PositionLost, match="WAL ends before"):
        drain(own_db.url, offsets=store)


def test_the_slot_never_passes_the_stored_position(db, monkeypatch):
    class Flaky:
        state, broken, refusals = None, False, 0

        def load(self, name):
            return self.state

        def save(self, name, state):
            if self.broken:
                self.refusals += 1
                raise OSError("disk full")
            self.state = state

    monkeypatch.setattr(keeper, "_IDLE_SAVE_SECONDS", 0)
    db.create("items")
    db.create("others")
    store = Flaky()
    engine, events = collecting(db.url, tables="items", offsets=store)
    with engine:
        engine.wait_caught_up(PATIENCE)
        store.broken = True
        db.insert("items", [1])
        db.insert("others", [1])
        wait_until(lambda: events and store.refusals > 3)
        assert not engine.status().healthy
        assert confirmed(db) <= orjson.loads(store.state)["position"]["lsn"]
    store.broken = False
    assert summary(drain(db.url, tables="items", offsets=store)) == [("c", 1)]


def test_quiet_tables_pin_no_wal(db, monkeypatch):
    monkeypatch.setattr(keeper, "_IDLE_SAVE_SECONDS", 0.5)
    db.create("items")
    db.create("others")
    engine, events = collecting(db.url, tables="items")
    with engine:
        engine.wait_ready(PATIENCE)
        db.insert("others", range(20_000))
        end = parse_lsn(db.current_position())
        wait_until(lambda: confirmed(db) >= end)
        wait_until(lambda: engine.status().lag_bytes is not None)
    assert events == drain(db.url, tables="items") == []


@pytest.mark.parametrize("backlog", [0, 100_000])
def test_the_server_can_shut_down_under_a_blocked_handler(own_db, backlog):
    own_db.create("items")
    own_db.create("others")
    engine, events = collecting(own_db.url, tables="items", offsets=MemoryStore())
    go_on = threading.Event()
    engine.on_change(lambda event: go_on.wait(PATIENCE * 2))
    with engine:
        engine.wait_caught_up(PATIENCE)
        own_db.insert("items", range(backlog + 1), body="x" * 200)
        own_db.insert("others", [1])
        wait_until(lambda: events)
        own_db.restart_server()
        assert len(events) == 1
        go_on.set()
        engine.wait_caught_up(PATIENCE)
    assert [event.key["id"] for event in events] == list(range(backlog + 1))


def test_a_slow_handler_keeps_its_connection(db):
    db.create("items")
    engine, events = collecting(db.url)
    go_on = threading.Event()
    engine.on_change(lambda event: go_on.wait(PATIENCE))
    query = (
        "SELECT pid, reply_time FROM pg_stat_replication JOIN pg_replication_slots"
        " ON pid = active_pid WHERE database = current_database()"
    )
    with engine:
        engine.wait_caught_up(PATIENCE)
        db.insert("items", range(100_000), body="x" * 200)
        wait_until(lambda: events)
        replies = set()
        wait_until(lambda: replies.update(db.sql(query)) or len(replies) > 3)
        assert len({pid for pid, _ in replies}) == 1
        assert engine.status().lag_seconds > 1
        engine.stop(timeout=0.1)
        assert engine.status().state == "stopped"
        go_on.set()
    assert len(drain(db.url)) == 100_000


def test_a_silently_stalled_connection_heals(db, monkeypatch):
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 2)
    db.create("items")
    with db.proxied() as (proxy, url):
        engine, events = collecting(url, offsets=MemoryStore())
        with engine:
            engine.wait_caught_up(PATIENCE)
            proxy.stall()
            db.insert("items", [1])
            wait_until(lambda: events)


def test_catching_up_gives_up_on_a_dead_source(db, monkeypatch):
    monkeypatch.setattr(runner, "_GIVE_UP_SECONDS", 0.3)
    with db.proxied() as (proxy, url):
        proxy.refusing = True
        with pytest.raises(SourceUnavailable):
            drain(url)
        engine, _ = collecting(url)
        with engine:
            assert not engine.status().healthy
            proxy.refusing = False
            engine.wait_ready(PATIENCE)


def test_an_open_transaction_delays_the_slot_but_not_the_application(own_db):
    own_db.create("items")
    slow = own_db.another_connection()
    engine, _ = collecting(own_db.url)
    with slow.transaction():
        slow.insert("items", [1])
        with engine:
            blocker = str(slow.connection.info.backend_pid)
            wait_until(lambda: blocker in (engine.status().waiting_for or ""))
            own_db.insert("items", [2])
        wait_until(lambda: not own_db.slots())
    slow.close()
    assert summary(drain(own_db.url)) == [("r", 1), ("r", 2)]


def test_an_event_waits_until_its_row_is_visible(own_db):
    own_db.create("items")
    engine, seen = Engine(own_db.url, name="test", offsets=MemoryStore()), []
    reader, writer = own_db.another_connection(), own_db.another_connection()
    engine.on_change(lambda event: seen.append(reader.rows("items")))
    with engine:
        engine.wait_caught_up(PATIENCE)
        reconfigure(own_db, "synchronous_standby_names", "absent")
        own_db.sql("CHECKPOINT")  # The checkpointer is what makes commits start to wait.
        writing = threading.Thread(target=writer.insert, args=["items", [1]])
        writing.start()
        wait_until(lambda: "visible" in (engine.status().waiting_for or ""))
        assert seen == []
        reconfigure(own_db, "synchronous_standby_names", "")
        writing.join()
        engine.wait_caught_up(PATIENCE)
    assert [list(rows) for rows in seen] == [[1]]


def test_catching_up_covers_an_asynchronous_commit(db):
    db.create("items")
    db.sql("SET synchronous_commit = off")
    engine, events = collecting(db.url)
    with engine:
        engine.wait_ready(PATIENCE)
        for key in range(3):
            db.insert("items", [key])
            engine.wait_caught_up(PATIENCE)
            assert len(events) == key + 1
        db.sql("SELECT pg_switch_wal()")
        engine.wait_caught_up(PATIENCE)


def test_an_ephemeral_engine_leaves_nothing_and_sweeps_what_a_kill_left(db):
    db.create("items")
    db.sql("CREATE PUBLICATION cdc_engine_tmp_0123456789abcd FOR TABLE items")
    engine, _ = collecting(db.url, name=None, ephemeral=True)
    with engine:
        engine.wait_ready(PATIENCE)
        assert db.publications() == db.slots()
    assert (db.slots(), db.publications(), db.value("SELECT to_regnamespace('cdc_engine')")) == (
        [],
        [],
        None,
    )


@pytest.mark.parametrize("snapshot", ["initial", "when_needed"])
def test_an_ephemeral_engine_that_lost_its_connection_says_so(db, snapshot):
    db.create("items")
    with db.proxied() as (proxy, url):
        engine, events = collecting(url, ephemeral=True, snapshot=snapshot)
        with engine:
            engine.wait_caught_up(PATIENCE)
            proxy.cut()
            if snapshot == "initial":
                with pytest.raises(PositionLost):
                    engine.wait(PATIENCE)
            else:
                wait_until(lambda: engine.status().gaps)
                db.insert("items", [1])
                wait_until(lambda: events)
    assert db.publications() == []
