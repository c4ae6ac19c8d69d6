"""What polling promises of the source contract, on each SQL database."""

import itertools
import random
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from cdc_engine import ConfigurationError, Engine, HandlerError, PositionLost
from cdc_engine.sources.polling import PollingSource
from cdc_engine.sources.polling.queries import Queries
from tests.mysql import server as mysql
from tests.mysql.database import MySQLDatabase
from tests.postgres import server as postgres
from tests.postgres.database import PostgresDatabase
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary, wait_until
from tests.support.worker import Worker
from tests.unlogged.database import SQLiteDatabase

QUICK = {"window": 0.1, "interval": 0.02}
RULES = {"timestamp": "at", "deleted": "gone", **QUICK}


@pytest.fixture(
    params=[
        "sqlite",
        "postgres",
        "mariadb-stock",
        pytest.param("mysql-stock", marks=pytest.mark.long),
    ]
)
def db(request):
    if request.param == "sqlite":
        database, clock = SQLiteDatabase(), "datetime"
    elif request.param == "postgres":
        database, clock = PostgresDatabase(postgres.common_server()), "timestamp"
    else:
        database, clock = MySQLDatabase(mysql.common_server(request.param)), "datetime(6)"
    with database:
        database.sql(
            f"CREATE TABLE items (id int PRIMARY KEY, n int, body text, at {clock}, gone int)"
        )
        yield database


def now(**shift):
    return f"{datetime.now(UTC) + timedelta(**shift):%Y-%m-%d %H:%M:%S.%f}"


def add(db, keys, at=None):
    at = at or now()
    db.sql("INSERT INTO items VALUES " + ", ".join(f"({k}, 0, 'x', '{at}', NULL)" for k in keys))


def polled(db, **rules):
    return PollingSource(db.url, **RULES | rules)


def live(db):
    return {
        id: (n, body) for id, n, body in db.sql("SELECT id, n, body FROM items WHERE gone IS NULL")
    }


def test_inserts_updates_and_soft_deletes_arrive_once(db):
    add(db, [1, 2])
    db.update("items", 2, gone=1)
    assert summary(drain(polled(db))) == [("r", 1)]
    add(db, [3])
    db.update("items", 1, n=5, at=now())
    assert summary(events := drain(polled(db))) == [("u", 3), ("u", 1)]
    assert events[1].to_dict()["after"]["n"] == 5
    db.update("items", 3, gone=1, at=now())
    assert summary(drain(polled(db))) == [("d", 3)]
    assert drain(polled(db)) == []


def test_a_stop_among_rows_that_share_a_timestamp_misses_and_repeats_none(db):
    drain(polled(db))
    add(db, range(3000))
    engine, seen = Engine(polled(db), name="test"), []

    @engine.on_change
    def fail_in_the_middle(event):
        assert event.key["id"] != 1234
        seen.append(event)

    with pytest.raises(HandlerError) as raised:
        engine.run(until_caught_up=True, timeout=PATIENCE)
    seen += drain(polled(db))
    assert [event.key["id"] for event in seen] == list(range(3000))
    assert seen[1234].id == raised.value.events[0].id
    assert len({event.id for event in seen}) == 3000


@pytest.mark.parametrize("by", ["timestamp", "increasing"])
def test_a_transaction_that_commits_late_within_the_window_is_delivered(db, by, monkeypatch):
    looks, newest = [], Queries.newest
    monkeypatch.setattr(Queries, "newest", lambda self: looks.append(newest(self)) or looks[-1])
    column = {"timestamp": "at", "increasing": "id"}[by]
    source = PollingSource(db.url, **{by: column}, window=2, interval=0.02)
    engine, events = collecting(source, snapshot="never")
    with engine:
        engine.wait_ready(PATIENCE)
        stamped = now()
        add(db, [2])
        wait_until(lambda: sum(map(bool, looks)) > 2)
        add(db, [1], stamped)
        wait_until(lambda: len(events) == 2)
    assert [event.key["id"] for event in events] == [1, 2]


def test_a_row_from_the_future_hides_no_change(db):
    add(db, [1], now(days=1))
    drain(polled(db))
    add(db, [2])
    assert summary(drain(polled(db))) == [("u", 2)]


def test_a_view_by_an_increasing_key_and_a_partial_snapshot(db):
    db.sql("CREATE VIEW report AS SELECT id, n + 1 AS m, body FROM items")
    source, options = PollingSource(db.url, increasing="id", **QUICK), {"tables": "report"}
    add(db, range(100))
    events = drain(source, **options)
    add(db, [100])
    events += drain(source, **options)
    assert summary(events) == [*(("r", key) for key in range(100)), ("c", 100)]
    assert rebuild(events) == db.rows("report")
    Engine(source, name="test", **options).snapshot("report", where={"id": [7, 9], "body": "x"})
    assert summary(drain(source, **options)) == [("r", 7), ("r", 9)]


def test_what_would_miss_rows_is_refused(db):
    with pytest.raises(ConfigurationError, match="no column 'updated'"):
        drain(polled(db, timestamp="updated"))
    drain(polled(db))
    with pytest.raises(PositionLost, match="other columns"):
        drain(PollingSource(db.url, increasing="id", **QUICK))
    db.sql("INSERT INTO items (id) VALUES (1)")
    with pytest.raises(ConfigurationError, match="NOT NULL"):
        drain(polled(db))


def test_kills_lose_nothing(db, tmp_path):
    add(db, range(3000))
    done, chance, fresh = threading.Event(), random.Random(1), itertools.count(3000)

    def write():
        with closing(db.another_connection()) as writer:
            while not done.wait(0.01):
                add(writer, [next(fresh)])
                change = chance.choice([{"n": chance.randrange(99)}, {"gone": 1}])
                writer.update("items", chance.randrange(3000), **change, at=now())

    options = {"polling": RULES | {"window": 1.5}, "offsets": f"sqlite:///{tmp_path}/offsets.db"}
    writer = threading.Thread(target=write)
    writer.start()
    try:
        for calls in (6, 17):
            with Worker(db.url, tmp_path, batch=100, pace=0.02, **options) as worker:
                wait_until(lambda calls=calls: worker.calls() >= calls)
    finally:
        done.set()
        writer.join()
    Worker(db.url, tmp_path, until_caught_up=True, batch=1000, **options).finish()
    assert worker.rows() == live(db)
