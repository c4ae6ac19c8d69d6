"""Deployments of several servers, which take long to start."""

import itertools
import threading
from contextlib import contextmanager

import pytest
from bson import MaxKey, MinKey

from cdc_engine import ConfigurationError, Engine
from cdc_engine.sources.mongodb import MongoDBSource, scans
from tests.mongodb import samples
from tests.mongodb.database import MongoDatabase
from tests.mongodb.reading import reading
from tests.mongodb.server import ReplicaSet, ShardedCluster
from tests.support.helpers import collecting, drain, rebuild, wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


@contextmanager
def writing(db):
    """Inserts from another thread, and yields the keys whose writes a majority has confirmed."""
    done, keys = threading.Event(), []

    def write():
        for key in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            db.insert("orders", [key])
            db.update("orders", key // 2, n=key + 1)
            keys.append(key)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield keys
    finally:
        done.set()
        thread.join()


def test_nothing_is_lost_or_repeated_when_the_primary_steps_down_or_dies():
    with ReplicaSet(members=3) as replicas:
        db = MongoDatabase(replicas).__enter__()
        db.create("orders")
        engine, events = collecting(db.url)

        def keep_writing():
            count = len(keys)
            wait_until(lambda: len(keys) > count + 20 and len(events) > 2 * count, 120)

        with engine:
            engine.wait_ready(60)
            with writing(db) as keys:
                keep_writing()
                first = replicas.primary()
                first.command("replSetStepDown", 60, secondaryCatchUpPeriodSecs=30)
                keep_writing()
                second = replicas.primary()
                assert second is not first
                with pytest.raises(ConfigurationError, match="is a secondary"):
                    drain(f"mongodb://{first.address}/{db.name}?directConnection=true", "other")
                second.kill()
                keep_writing()
            engine.wait_caught_up(120)

        assert rebuild(events, "_id") == db.rows("orders")
        assert sorted({event.key["_id"] for event in events if event.op == "c"}) == keys
        assert len({event.id for event in events}) == len(events) == 2 * len(keys)
        db.close()


@pytest.fixture(scope="module")
def cluster():
    with ShardedCluster() as server:
        yield server


@pytest.fixture
def db(cluster):
    """`orders` is sharded by `at.region`: before "m" on one shard, and the rest on the other."""
    with MongoDatabase(cluster) as db:
        admin, name = db.client.admin, f"{db.name}.orders"
        admin.command("enableSharding", db.name, primaryShard=cluster.shards[0])
        admin.command("shardCollection", name, key={"at.region": 1})
        admin.command("split", name, middle={"at.region": "m"})
        bounds = [{"at.region": "m"}, {"at.region": MaxKey()}]
        admin.command("moveChunk", name, bounds=bounds, to=cluster.shards[1])
        yield db


def order(key, region, **fields):
    return {"_id": key, "at": {"region": region}, **fields}


def copy_of(events):
    rows = {}
    for event in events:
        rows[event.key["at.region"], event.key["_id"]] = event.after
    return {key: row for key, row in rows.items() if row}


def stored(db):
    return {(row["at"]["region"], row["_id"]): row for row in db["orders"].find()}


def test_one_id_on_two_shards_is_two_documents_in_both_phases(db):
    orders = db["orders"]
    orders.insert_many([order(1, "eu"), order(1, "us")])
    events = drain(db.url)
    assert len(events) == 2 and copy_of(events) == stored(db)

    orders.insert_many([order(2, "eu"), order(2, "us")])
    for region in ("eu", "us"):
        orders.update_one(order(1, region) | {"at.region": region}, {"$set": {"n": region}})
    orders.delete_one({"_id": 2, "at.region": "eu"})
    events += drain(db.url)
    assert len(events) == 7 and copy_of(events) == stored(db)


def test_a_new_shard_key_is_a_delete_and_a_create(db):
    orders = db["orders"]
    orders.insert_many(order(key, "eu") for key in range(3))
    events = drain(db.url)
    orders.update_one({"_id": 0, "at.region": "eu"}, {"$set": {"at.region": "asia"}})
    orders.update_one({"_id": 1, "at.region": "eu"}, {"$set": {"at.region": "us"}})
    orders.replace_one({"_id": 2, "at.region": "eu"}, order(2, "africa"))
    events += (moves := drain(db.url))

    assert sorted(event.op for event in moves) == list("cccddd")
    assert copy_of(events) == stored(db)


def test_pages_and_cursors_tell_equal_ids_apart(db, monkeypatch):
    monkeypatch.setattr(scans, "_FIRST_COUNT", 3)
    monkeypatch.setattr(scans, "_MOST", 3)
    ids = [MinKey(), 1, "a", samples.OBJECT_ID, MaxKey()]
    with reading(db.url) as stream:
        db["orders"].insert_many(order(key, region) for key in ids for region in ("eu", "us"))
        inserts = stream.items()
        chunks = list(stream.scan("orders"))
        keys = [repr(event.key) for chunk in chunks for event in chunk.events]
        assert sorted(keys) == sorted(repr(event.key) for event in inserts) and len(keys) == 10

        cursors = [chunk.cursor_after(n) for chunk in chunks for n in range(len(chunk.events))]
        for done, cursor in enumerate(cursors, 1):
            rest = [repr(e.key) for c in stream.scan("orders", after=cursor) for e in c.events]
            assert sorted(rest) == sorted(keys[done:])
            beyond = zip(inserts, stream.reader.beyond(inserts, cursor), strict=True)
            assert sorted(repr(event.key) for event, yes in beyond if yes) == sorted(rest)


def test_what_needs_whole_transactions_is_refused_unless_parts_are_accepted(db, tmp_path):
    db["orders"].insert_one(order(1, "eu"))
    engine = Engine(db.url, name="whole")
    engine.on_transaction(print)
    with pytest.raises(ConfigurationError, match="on_transaction.*allow_split_transactions"):
        engine.run(until_caught_up=True, timeout=120)

    def write_once(source):
        engine, keys = Engine(source, name="once", offsets=f"sqlite:///{tmp_path}/once.db"), []
        engine.on_change(lambda event: engine.offsets.connection() and keys.append(event.key))
        engine.run(until_caught_up=True, timeout=120)
        return keys

    with pytest.raises(ConfigurationError, match="overlap.*allow_split_transactions"):
        write_once(db.url)
    accepted = MongoDBSource(db.url, allow_split_transactions=True)
    assert write_once(accepted) == [{"at.region": "eu", "_id": 1}]


def test_a_transaction_across_shards_comes_by_shard_and_resumes_behind_any_change(db):
    db.create("notes")
    source = MongoDBSource(db.url, allow_split_transactions=True)
    engine, transactions = Engine(source, name="test"), []
    engine.on_transaction(transactions.append)
    with engine:
        engine.wait_ready(60)
        with db.transaction():
            documents = [order(key, region) for key in range(2) for region in ("eu", "us")]
            db["orders"].insert_many(documents, session=db.session)
            db.insert("notes", [1])
        engine.wait_caught_up(120)

    assert sorted(map(len, transactions)) in ([5], [2, 3])
    events = [event for part in transactions for event in part]
    assert len({event.id for event in events}) == 5
    for done, event in enumerate(events, 1):
        with reading(db.url, ["orders"], event.commit.position_after(event.ordinal)) as stream:
            expected = [event.id for event in events[done:] if event.table == "orders"]
            assert [event.id for event in stream.items()] == expected


def test_a_large_event_passes_the_router_and_pages_use_the_index(db):
    orders, big = db["orders"], "x" * (9 << 20)
    orders.insert_many(order(key, region) for key in range(500) for region in ("eu", "us"))
    with reading(db.url) as stream:
        cursor = next(stream.scan("orders")).cursor_after(50)
        behind = {"$and": scans._behind(cursor, ("at.region", "_id"))}
        query = {"find": "orders", "filter": behind, "sort": {"_id": 1}, "limit": 10}
        plan = db.database.command("explain", query, verbosity="executionStats")
        assert plan["executionStats"]["totalKeysExamined"] < 30

        db.database.command("collMod", "orders", changeStreamPreAndPostImages={"enabled": True})
        orders.update_one({"_id": 1, "at.region": "us"}, {"$set": {"body": big}})
        assert [event.after for event in stream.items()] == [order(1, "us", body=big)]


def test_migrations_are_silent_and_a_drop_does_not_end_the_stream(db, cluster):
    db["orders"].insert_many(order(key, "eu") for key in range(5))
    engine, events = collecting(db.url, tables=["orders"])
    with engine:
        engine.wait_caught_up(120)
        move = {"find": {"at.region": "eu"}, "to": cluster.shards[1]}
        db.client.admin.command("moveChunk", f"{db.name}.orders", **move)
        engine.snapshot("orders")
        engine.wait_caught_up(120)
        assert [event.op for event in events] == ["r"] * 10
        db.client.drop_database(db.name)
        db.insert("orders", [9])
        engine.wait_caught_up(120)

    assert rebuild(events, "_id") == db.rows("orders") != {}
