"""The stores under a running engine."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from cdc_engine import ConfigurationError, Engine, OffsetStoreError, PositionLost, retry
from cdc_engine.errors import OffsetStoreUnavailable
from cdc_engine.offsets import MemoryStore, SQLiteStore
from tests.offsets import places
from tests.offsets.pgbouncer import pooled
from tests.support.helpers import PATIENCE, collecting, drain, summary, wait_until

REMOTE = ["postgres", "mariadb", "redis", "sqlalchemy-postgres", "sqlalchemy-mariadb"]


@pytest.mark.parametrize("kind", ["file", "sqlite", "postgres", "redis"])
def test_a_damaged_or_newer_state_is_an_error_and_never_a_first_run(db, kind, tmp_path):
    store = places.open_store(kind, places.url_of(kind, tmp_path))
    db.insert("items", [1])
    drain(db.url, db.name, offsets=store)
    good = store.load(db.name)
    db.insert("items", [2])
    newer = good.replace(b'"format":1', b'"format":99')
    for state in (b"", good[:-9], b"\xff\0", b"{}", newer):
        store.save(db.name, state)
        with pytest.raises(OffsetStoreError, match="Upgrade" if state is newer else "corrupt"):
            drain(db.url, db.name, offsets=store)
        assert store.load(db.name) == state
    store.save(db.name, good)
    assert summary(drain(db.url, db.name, offsets=store)) == [("c", 2)]


def test_a_store_that_went_back_behind_the_slot_is_noticed(db):
    store = MemoryStore()
    drain(db.url, db.name, offsets=store)
    backup = store.load(db.name)
    db.insert("items", [1])
    drain(db.url, db.name, offsets=store)
    store.save(db.name, backup)
    with pytest.raises(PositionLost):
        drain(db.url, db.name, offsets=store)


@pytest.mark.parametrize("kind", REMOTE)
def test_an_unreachable_store_is_waited_for_without_loss(db, kind, tmp_path):
    with places.proxied(places.url_of(kind, tmp_path)) as (proxy, url):
        store = places.open_store(kind, url)
        engine, events = collecting(db.url, db.name, offsets=store)
        proxy.refusing = True
        with engine:
            assert not engine.status().healthy
            proxy.refusing = False
            engine.wait_caught_up(PATIENCE)
            proxy.refusing = True
            proxy.cut()
            db.insert("items", [1, 2])
            wait_until(lambda: not engine.status().healthy)
            proxy.refusing = False
            db.insert("items", [3])
            engine.wait_caught_up(PATIENCE)
            wait_until(lambda: engine.status().healthy)
        assert {event.key["id"] for event in events} == {1, 2, 3}
        assert drain(db.url, db.name, offsets=store) == []


def test_a_silent_connection_times_out_and_is_replaced(tmp_path):
    def check(kind, address):
        with places.proxied(address) as (proxy, url):
            store = places.open_store(kind, url)
            store.save(f"silent-{kind}", b"state")
            proxy.stall()
            with pytest.raises(OffsetStoreUnavailable):
                store.load(f"silent-{kind}")
            with closing(store):
                return store.load(f"silent-{kind}")

    with ThreadPoolExecutor(len(REMOTE)) as pool:  # Together, since each waits out its timeout.
        states = pool.map(check, REMOTE, [places.url_of(kind, tmp_path) for kind in REMOTE])
        assert list(states) == [b"state"] * len(REMOTE)


@pytest.mark.parametrize("kind", ["pgbouncer", "sqlalchemy-pgbouncer"])
def test_behind_a_pooler_one_engine_reads_and_a_total_stays_exact(db, kind):
    db.sql("CREATE TABLE total AS SELECT 0 AS n")
    failed = set()

    def build(url):
        store = places.open_store(kind, url)
        engine = Engine(db.url, name=db.name, offsets=store)

        @engine.on_change("items")
        def add(event):
            id = event.key["id"]
            places.execute(store.connection(), f"UPDATE total SET n = n + {id}")
            if id % 25 == 0 and id not in failed:
                failed.add(id)
                if id == 25:
                    raise ValueError("once")
                proxy.cut()

        return engine

    with places.proxied(pooled(db.url)) as (proxy, url), ExitStack() as running:
        engines = [running.enter_context(build(url)) for _ in range(2)]
        wait_until(lambda: sorted(e.status().state for e in engines) == ["standby", "streaming"])
        for first in range(1, 61, 10):
            db.insert("items", range(first, first + 10))
        wait_until(lambda: db.value("SELECT n FROM total") >= sum(range(61)))
        standby, owner = sorted(engines, key=lambda engine: engine.status().state == "streaming")
        owner.stop()
        db.insert("items", range(61, 70))
        standby.wait_caught_up(PATIENCE)
    assert failed == {25, 50}
    assert db.value("SELECT n FROM total") == sum(range(70))


@pytest.mark.parametrize("kind", ["sqlite", "sqlalchemy-sqlite"])
def test_an_open_sqlite_transaction_does_not_hold_up_the_lease(db, kind, tmp_path):
    url = places.url_of(kind, tmp_path)
    store, watcher = places.open_store(kind, url), places.open_store(kind, url)
    engine, renewed = Engine(db.url, name="slow", offsets=store), threading.Event()

    @engine.on_change
    def handle(event):
        store.connection()
        lease = watcher.read("slow/lease")
        wait_until(lambda: watcher.read("slow/lease") != lease)
        renewed.set()

    db.insert("items", [1])
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert renewed.is_set()


@pytest.mark.parametrize(
    "meddle",
    [
        lambda connection: connection.commit(),
        lambda connection: connection.execute("COMMIT"),
        lambda connection: connection.executescript("SELECT 1"),
        lambda connection: connection.__exit__(None, None, None),
    ],
)
def test_a_handler_cannot_commit_on_sqlite(db, tmp_path, meddle):
    store, url = SQLiteStore(tmp_path / "offsets.db"), places.url_of("sqlite", tmp_path)
    places.committed(url, "CREATE TABLE seen (id int)")
    engine = Engine(db.url, name=db.name, offsets=store, on_error=retry(0, then="skip"))

    @engine.on_change
    def handle(event):
        store.connection().execute("INSERT INTO seen VALUES (1)")
        meddle(store.connection())

    db.insert("items", [1])
    with pytest.raises(ConfigurationError, match="Leave that to the engine"):
        engine.run(until_caught_up=True, timeout=PATIENCE)
    assert places.committed(url, "SELECT * FROM seen") == []
