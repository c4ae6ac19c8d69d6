import uuid
from datetime import UTC, datetime

import pytest
from bson import Binary, CodecOptions, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp
from bson.raw_bson import RawBSONDocument

from cdc_engine import HandlerError
from cdc_engine.sinks.replication import Replication
from tests.mongodb.database import MongoDatabase
from tests.mongodb.server import common_server
from tests.replication.conftest import assert_verified, replicate
from tests.replication.processes import example
from tests.support.helpers import PATIENCE
from tests.support.writers import writing

VALUES = [
    *(Int64(1), 2.0, float("nan"), Decimal128("3.10"), "text", ObjectId(), uuid.uuid4(), MinKey()),
    *(Binary(b"0123456789abcdef", 3), datetime(2020, 1, 1, tzinfo=UTC), Timestamp(5, 6), None),
    {"b": 1, "a": [Regex("^x", "i"), {"c": Int64(2)}]},
]


@pytest.fixture
def source():
    with MongoDatabase(common_server()) as database:
        yield database


@pytest.fixture
def target():
    with MongoDatabase(common_server()) as database:
        yield database


def raw(db, name):
    documents = db[name].with_options(CodecOptions(document_class=RawBSONDocument)).find()
    return sorted(bytes(document.raw) for document in documents)


def test_a_migration_keeps_every_byte_and_index(source, target):
    orders = source.database.create_collection("orders", collation={"locale": "en"})
    orders.insert_many([{"_id": value, "value": value} for value in VALUES])
    orders.create_index([("n", -1), ("body", 1)], partialFilterExpression={"n": {"$gt": 0}})
    orders.create_index("plain", collation={"locale": "simple"})
    source.create("empty").create_index("at", expireAfterSeconds=60)
    source["empty"].create_index([("body", "text")])
    source.insert("dropped", [1])
    with example("replicate_mongodb", source.url, target.url):
        orders.update_many({}, {"$set": {"values": VALUES}})
        orders.delete_many({"_id": {"$in": VALUES[2::2]}})
        orders.create_index("later", unique=True, sparse=True)
        source["dropped"].drop()
        source.insert("created", [1, 2])
    for name in ("orders", "created", "dropped"):
        assert raw(target, name) == raw(source, name)
    for name in ("orders", "empty"):
        assert target[name].index_information() == source[name].index_information()


def test_a_new_snapshot_beside_writers_repairs_and_sweeps(source, target):
    source.insert("items", range(400))
    copy = replicate(source, target)
    target.insert("items", [-1])
    target.update("items", 5, n=0.0)
    source["items"].create_index("n")
    assert list(map(str, copy.verify())) == [
        f"{source.name}.items: 400 rows, 1 extra, 1 different, the target lacks the index n_1"
        " (keys: -1; 5)"
    ]
    with copy:
        with writing(source, range(400), threads=1, pause=0.05):
            copy.snapshot()
            copy.wait_caught_up(PATIENCE)
        copy.wait_caught_up(PATIENCE)
    assert raw(target, "items") == raw(source, "items")
    assert_verified(copy)


def test_a_replay_gets_past_unique_indexes(source, target):
    source["users"].create_index("n", unique=True)
    source["users"].insert_many([{"_id": 1, "n": 1}, {"_id": 2, "n": 2}])
    copy = replicate(source, target)
    for key, n in [(1, 3), (2, 1), (1, 2)]:
        source.update("users", key, n=n)
    replicate(source, target)
    assert raw(target, "users") == raw(source, "users")

    # A document of another moment holds the value, as after a crash.
    target.update("users", 2, n=7)
    source.update("users", 1, n=7)
    replicate(source, target)
    assert raw(target, "users") == raw(source, "users")

    target["users"].create_index("own", unique=True, sparse=True)
    source["users"].update_many({}, {"$set": {"own": 1}})
    with pytest.raises(HandlerError, match="duplicate key"):
        replicate(source, target)
    target["users"].drop_index("own_1")
    assert_verified(replicate(source, target))
    copy.drop()


def test_transforms_apply_and_a_database_is_not_its_own_target(source, target):
    def redact(event):
        return event.replace(after=event.after and event.after | {"body": "***"})

    source.insert("items", [1, 2])
    replicate(source, target, transforms=redact)
    source.delete("items", 1)
    assert_verified(replicate(source, target, transforms=redact))
    assert target.rows("items") == {2: {"_id": 2, "n": 0, "body": "***"}}
    with pytest.raises(HandlerError, match="the same database"):
        Replication(source.url, source.url, name="self", overwrite=True).run(True, PATIENCE)
