import json
import struct

import pytest
from bson import Binary, DBRef
from bson.datetime_ms import DatetimeMS

from cdc_engine.sources.base import BATCH_BYTES
from cdc_engine.sources.mongodb import MongoDBSource
from tests.mongodb import samples
from tests.mongodb.reading import reading
from tests.support.helpers import collecting, drain, rebuild, summary, wait_until

MB = 1 << 20


def test_the_four_writes_with_stored_images(db):
    orders = db.create("orders", whole_old_rows=True)
    with reading(db.url) as stream:
        orders.insert_one({"_id": 1, "a": {"b": 1}, "c": 1, "d": 1})
        orders.update_one({}, {"$set": {"a.b": 2}, "$unset": {"c": 1}})
        orders.replace_one({}, {"d": 1, "e": 1})
        orders.delete_one({})
        events = stream.items()

    states = [
        None,
        {"_id": 1, "a": {"b": 1}, "c": 1, "d": 1},
        {"_id": 1, "a": {"b": 2}, "d": 1},
        {"_id": 1, "d": 1, "e": 1},
        None,
    ]
    assert summary(events, "_id") == [("c", 1), ("u", 1), ("u", 1), ("d", 1)]
    assert [event.before for event in events] == states[:-1]
    assert [event.after for event in events] == states[1:]
    assert [event.changed for event in events] == [None, {"a", "c"}, {"a", "e"}, None]
    assert not any(event.refetched for event in events)
    description = {"updatedFields": {"a.b": 2}, "removedFields": ["c"], "truncatedArrays": []}
    assert [event.update_description for event in events] == [None, description, None, None]


def test_updates_prefer_stored_images_and_otherwise_say_that_they_were_looked_up(db):
    for name in ("plain", "images"):
        db.create(name, whole_old_rows=name == "images")
        db.insert(name, [1, 2])
    assert len(drain(db.url)) == 4
    for name in ("plain", "images"):
        for key, n in [(1, 1), (1, 2), (2, 1), (2, 2)]:
            db.update(name, key, n=n)
        db.delete(name, 2)

    events = drain(db.url)

    plain, images = events[:5], events[5:]
    assert [event.after and event.after["n"] for event in plain] == [2, 2, None, None, None]
    assert [event.refetched for event in plain] == [("_id", "n", "body")] * 2 + [()] * 3
    assert plain[0].after is not plain[1].after
    assert [event.after and event.after["n"] for event in images] == [1, 2, 1, 2, None]
    for some in (plain, images):
        assert summary(some, "_id") == [("u", 1), ("u", 1), ("u", 2), ("u", 2), ("d", 2)]
        assert [e.update_description["updatedFields"]["n"] for e in some[:4]] == [1, 2, 1, 2]
        assert all(event.changed == {"n"} for event in some[:4])


def test_lookups_of_large_documents_keep_batches_small(db):
    orders = db.create("orders")
    orders.insert_many({"_id": key, "body": "x" * 3 * MB} for key in range(7))
    with reading(db.url) as stream:
        with db.transaction():
            orders.update_many({}, {"$set": {"n": 1}}, session=db.session)
        batches = [batch for batch in stream.batches() if batch.items]

    assert [len(batch.items) for batch in batches] == [1] * 7
    assert all(batch.mid_transaction for batch in batches[:-1])
    assert rebuild([batch.items[0] for batch in batches], "_id") == db.rows("orders")


def test_an_event_over_16_mb_is_joined_and_its_position_outlives_the_image_options(db):
    db.create("orders", whole_old_rows=True)
    db.insert("orders", [1], body="a" * 9 * MB)
    with reading(db.url) as stream:
        db.update("orders", 1, body="b" * 9 * MB)
        db.insert("orders", [2])
        batches = stream.batches()
    large, small = (item for batch in batches for item in batch.items)

    assert (large.before["body"], large.after["body"]) == ("a" * 9 * MB, "b" * 9 * MB)
    assert large.update_description["updatedFields"] == {"body": "b" * 9 * MB}
    # No position that was offered before the event lies inside or behind it.
    earlier = [batch.position for batch in batches[: [bool(b.items) for b in batches].index(True)]]
    assert all((p["time"], p["skip"]) <= (large.commit.time, 0) for p in earlier)
    behind = large.commit.position_after(large.ordinal)
    with reading(db.url, position=behind, pre_images=False, post_images=False) as stream:
        assert [event.id for event in stream.items()] == [small.id]


def test_changes_around_a_large_one_come_once_even_within_its_transaction(db):
    db.create("orders", whole_old_rows=True)
    db.insert("orders", [0])
    with reading(db.url) as stream:
        with db.transaction():
            db.insert("orders", range(1, 300))
            db.update("orders", 0, body="b" * 9 * MB)
            db.insert("orders", [300])
        events = stream.items()

    assert [event.key["_id"] for event in events] == [*range(1, 300), 0, 300]
    assert len({event.commit for event in events}) == 1
    assert rebuild(events, "_id") == db.rows("orders")


def test_a_transaction_is_one_commit_over_many_batches_and_ends_on_an_idle_server(db):
    db.create("orders")
    with reading(db.url) as stream:
        db.insert("orders", [-1])
        db.insert("orders", range(1000))
        batches = stream.batches()
    single, *events = (item for batch in batches for item in batch.items)

    assert {event.commit for event in events} == {events[0].commit} != {single.commit}
    assert len({event.id for event in events}) == 1000
    assert all(batch.size < 2 * BATCH_BYTES for batch in batches)
    inside = [batch for batch in batches if batch.items and batch.items[-1] in events[:-1]]
    assert inside and all(batch.mid_transaction for batch in inside)
    assert not batches[-1].mid_transaction
    assert events[0].source.txnNumber and single.source.txnNumber is None


AWKWARD = {
    "far_date": (b"\x09v\0" + struct.pack("<q", 2**63 - 1), DatetimeMS(2**63 - 1)),
    "invalid_utf8": (b"\x02v\0" + samples.text(b"a\xff"), "a\udcff"),
    "short_uuid": (b"\x05v\0\x03\0\0\0\x04abc", Binary(b"abc", 4)),
    "broken_old_binary": (b"\x05v\0\x03\0\0\0\x02abc", Binary(b"abc", 2)),
    "reference": (b"\x02$ref\0" + samples.text(b"a") + b"\x10$id\0\1\0\0\0\x0av\0", None),
    "duplicate_field": (b"\x0av\0\x08v\0\x01", True),
}


def test_documents_that_the_driver_refuses_are_delivered_alike_in_every_phase(db):
    orders = db.create("orders")
    deep = 1
    for _ in range(170):
        deep = {"v": deep}
    with reading(db.url) as stream:
        orders.insert_many(samples.raw(element, _id=name) for name, (element, _) in AWKWARD.items())
        orders.insert_one(samples.raw(b"\x02_id\0" + samples.text(b"\xff"), b"\x0a\xfe\0"))
        orders.insert_many([{"_id": "deep", **deep}, {"_id": DBRef("a", 1)}])
        inserts = stream.items()
        snapshot = [event for chunk in stream.scan("orders") for event in chunk.events]
        orders.update_many({"_id": {"$nin": ["duplicate_field", "reference"]}}, {"$set": {"n": 1}})
        updates = stream.items()

    documents = rebuild(inserts, "_id")
    assert all(type(document) is dict for document in documents.values())
    assert {name: documents[name]["v"] for name in AWKWARD} == {
        n: v for n, (_, v) in AWKWARD.items()
    }
    assert documents["\udcff"] == {"_id": "\udcff", "\udcfe": None}
    assert rebuild(snapshot, "_id") == documents
    assert len(updates) == len(documents) - 2
    assert all(event.after == documents[event.key["_id"]] | {"n": 1} for event in updates)
    for event in (*inserts, *snapshot, *updates):
        assert json.loads(json.loads(event.to_json())["after"]).keys() == event.after.keys()
        assert json.loads(json.loads(event.key_json())["id"])


@pytest.mark.parametrize("images", [False, True])
def test_what_a_transform_hides_is_gone_from_every_form(db, images):
    def hide(event):
        for document in filter(None, (event.before, event.after)):
            document["_id"] = "masked"
            document.pop("password", None)
            if "card" in document:
                document["card"]["number"] = "***"
        return event

    users = db.create("users", whole_old_rows=images)
    users.insert_many({"_id": f"secret{key}", "password": "secret"} for key in range(2))
    events = drain(db.url, transforms=[hide])
    users.update_many({}, {"$set": {"password": "secret2", "card": {"number": "secret"}, "n": 1}})
    users.update_many({}, {"$set": {"card.number": "secret3"}})
    users.delete_one({"_id": "secret1"})
    events += drain(db.url, transforms=[hide])

    assert "".join(event.op for event in events) == "rruuuud"
    for event in events:
        assert event.key == {"_id": "masked"}
        forms = (event, event.to_json(), event.key_json(), event.update_description, event.id)
        assert "secret" not in repr(forms)
    assert events[2].update_description["updatedFields"] == {"card": {"number": "***"}, "n": 1}
    assert events[2].changed == {"card", "n"}
    assert (json.loads(events[-1].to_json())["before"] is not None) == images


def test_drops_and_renames_reach_handlers_and_the_copy_stays_right(db):
    db.insert("orders", [1, 2])
    engine, events = collecting(db.url, tables=["orders"])
    notices = []
    engine.on_schema_change(notices.append)

    def copy_is_right():
        engine.wait_caught_up(60)
        return rebuild(events, "_id") == db.rows("orders")

    with engine:
        assert copy_is_right()
        db["orders"].drop()
        db.insert("orders", [3])
        assert copy_is_right()
        db.insert("staging", [4, 5])
        db["staging"].rename("orders", dropTarget=True)
        db.insert("orders", [6])
        wait_until(copy_is_right)
        db["orders"].rename("archive")
        db.insert("orders", [7])
        assert copy_is_right()

    assert [(notice.kind, notice.table) for notice in notices] == [
        (kind, "orders") for cause in ("drop", "rename", "rename") for kind in (cause, "invalidate")
    ]
    assert notices[2].detail == {"from": f"{db.name}.staging", "to": f"{db.name}.orders"}


def test_the_stream_goes_on_after_its_database_was_dropped_and_out_replaced_a_collection(db):
    db.insert("orders", [1])
    events, notices = drain(db.url), []
    db.client.drop_database(db.name)
    db.insert("orders", [2])
    engine, later = collecting(db.url)
    engine.on_schema_change(notices.append)
    engine.run(until_caught_up=True, timeout=60)

    assert summary(later, "_id") == [("t", None), ("c", 2)]
    assert [notice.kind for notice in notices] == ["drop", "dropDatabase", "invalidate"]
    assert drain(db.url) == []
    db["orders"].aggregate([{"$set": {"_id": 3}}, {"$out": "orders"}])
    events += later + drain(db.url)
    assert rebuild(events, "_id") == db.rows("orders") == {3: {"_id": 3, "n": 0, "body": "text"}}
    assert {event.table for event in events} == {"orders"}


def test_globs_and_names_choose_collections_across_databases(db):
    other = db.client[f"{db.name}_other"]
    collections = [db["log.a"], db["logs"], db["orders"], db["orders2"], other.orders, other.more]
    try:
        for collection in collections:
            collection.insert_one({})
        patterns = [f"{db.name}.log.*", "ord?rs", f"{other.name}.more"]
        everywhere = MongoDBSource(db.server.url())
        assert drain(db.url, tables=patterns, snapshot="never") == []
        assert drain(everywhere, "all", snapshot="never") == []
        for collection in collections:
            collection.insert_one({})

        chosen = [event.table for event in drain(db.url, tables=patterns, snapshot="never")]
        assert chosen == ["log.a", "orders", "more"]
        topics = [event.topic for event in drain(everywhere, "all", snapshot="never")]
        assert [t for t in topics if db.name in t] == [f"all.{c.full_name}" for c in collections]
        assert not any("cdc_engine" in topic for topic in topics)
    finally:
        db.client.drop_database(other)
