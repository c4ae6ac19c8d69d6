import json

import pytest

from cdc_engine import ConfigurationError
from cdc_engine.runtime.snapshot import Window
from cdc_engine.sources.base import BATCH_BYTES
from cdc_engine.sources.mongodb import scans
from tests.mongodb import samples
from tests.mongodb.reading import failing, reading
from tests.support.helpers import collecting, drain, rebuild

KINDS_OF_COLLECTION = {
    "plain": {},
    "collated": {"collation": {"locale": "en", "strength": 2}},
    "clustered": {"clusteredIndex": {"key": {"_id": 1}, "unique": True}},
    "capped": {"capped": True, "size": 1 << 20},
}


@pytest.fixture
def pages_of_two(monkeypatch):
    monkeypatch.setattr(scans, "_FIRST_COUNT", 2)
    monkeypatch.setattr(scans, "_MOST", 2)


def ids_of(chunks):
    return [event.key["_id"] for chunk in chunks for event in chunk.events]


@pytest.mark.parametrize("kind", KINDS_OF_COLLECTION)
def test_pages_cross_every_type_of_id_and_resume_anywhere(db, pages_of_two, kind):
    orders = db.database.create_collection("orders", **KINDS_OF_COLLECTION[kind])
    with reading(db.url) as stream:
        orders.insert_many({"_id": key} for key in [*samples.IDS[::-1], "a", "B", "c", "Z"])
        inserts = stream.items()
        chunks = list(stream.scan("orders"))
        ids = ids_of(chunks)

        assert sorted(map(repr, ids)) == sorted(repr(event.key["_id"]) for event in inserts)
        assert len(ids) == len(samples.IDS) + 4 and len(chunks) == 13
        assert (ids.index("a") < ids.index("B")) == (kind == "collated")
        for number, chunk in enumerate(chunks):
            cursor, rest = json.loads(json.dumps(chunk.cursor_after(0))), ids[2 * number + 1 :]
            assert ids_of([next(stream.scan("orders", after=cursor))]) == rest[:2]
            beyond = stream.reader.beyond(inserts, cursor)
            later = {repr(e.key["_id"]) for e, yes in zip(inserts, beyond, strict=True) if yes}
            assert later == set(map(repr, rest))


def test_a_page_examines_only_its_own_documents(db):
    db.insert("orders", range(3000), body="x" * 200)
    db.database.command("profile", 2)
    with reading(db.url) as stream:
        chunks = list(stream.scan("orders"))
    db.database.command("profile", 0)

    assert ids_of(chunks) == list(range(3000))
    assert len(chunks) > 3 and all(chunk.size < 1.1 * BATCH_BYTES for chunk in chunks)
    queries = list(db["system.profile"].find({"command.find": "orders"}))
    assert 3000 <= sum(query["keysExamined"] for query in queries) < 3100
    assert all(query["command"]["readConcern"]["level"] == "snapshot" for query in queries)


def test_a_stopped_snapshot_resumes_behind_the_last_handled_document(db):
    db["orders"].insert_many({"_id": key} for key in samples.IDS)
    engine, events = collecting(db.url)
    engine.on_change(lambda event: len(events) == 9 and engine.stop())
    engine.run(timeout=60)
    assert len(events) == 9

    assert [event.key["_id"] for event in events + drain(db.url)] == samples.IDS


def test_a_scan_keeps_its_view_and_moves_on_once_that_is_too_old(own_db, pages_of_two):
    db = own_db
    db.insert("orders", range(6))
    with reading(db.url) as stream:
        scan = stream.scan("orders")
        chunks = [next(scan)]
        db["orders"].update_many({}, {"$set": {"n": 1}})
        chunks.append(next(scan))
        with failing(db, "find", errorCode=239):
            chunks.append(next(scan))
        change = stream.items()[-1]

    assert [event.after["n"] for chunk in chunks for event in chunk.events] == [0, 0, 0, 0, 1, 1]
    assert chunks[0].view == chunks[1].view
    assert [change.commit.visible_in(chunk.view) for chunk in chunks] == [False, False, True]


def test_fresh_chunks_are_read_when_they_are_asked_for(db, pages_of_two):
    db.insert("orders", range(4))
    with reading(db.url) as stream:
        scan = stream.scan("orders", fresh=True)
        events = next(scan).events
        db.update("orders", 2, n=1)
        events += next(scan).events

    assert rebuild(events, "_id") == db.rows("orders")
    assert events[0].source.snapshot == "incremental"


def test_a_row_that_an_update_overtakes_is_still_a_plain_read(db):
    db.insert("orders", [1])
    with reading(db.url) as stream:
        (chunk,) = stream.scan("orders", fresh=True)
        db.update("orders", 1, n=1)
        (update,) = stream.items()
    window = Window(update.shape.name, chunk, None)
    window.apply(update)

    envelope = window.rows[0].to_dict()
    assert (envelope["op"], envelope["updateDescription"]) == ("r", None)
    assert json.loads(envelope["after"]) == db.rows("orders")[1]


def test_where_matches_values_and_never_runs_them(db):
    operator = {"$gt": ""}
    owners = ["ann", "bob", samples.OBJECT_ID, samples.A_UUID, operator]
    db["orders"].insert_many({"_id": n, "by": {"who": who}} for n, who in enumerate(owners))
    with reading(db.url) as stream:

        def matching(wanted):
            return ids_of(stream.scan("orders", where={"by.who": wanted}))

        assert matching("bob") == [1]
        assert matching(["ann", str(samples.OBJECT_ID), str(samples.A_UUID)]) == [0, 2, 3]
        assert matching(operator) == [4]
        assert matching([]) == []
        with pytest.raises(ConfigurationError, match="names of fields"):
            list(stream.scan("orders", where={"$where": "true"}))
