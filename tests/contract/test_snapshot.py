"""Snapshots meet the stream, resume, and run beside it."""

from cdc_engine import Engine, SnapshotEvent
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary, wait_until
from tests.support.writers import writing

KEYS = range(0, 8000, 2)


def test_the_snapshot_meets_the_stream_under_writers(db):
    db.create("items")
    db.insert("items", KEYS)
    engine, events = collecting(db.url)
    with writing(db, KEYS):
        engine.start()
        wait_until(lambda: sum(event.op != "r" for event in events) > 50)
    engine.wait_caught_up(PATIENCE)
    engine.stop()
    assert rebuild(events, db.key) == db.rows("items")


def test_a_stopped_snapshot_resumes_by_key(db):
    db.create("empty")
    db.create("items")
    db.insert("items", range(3000))
    seen = []

    def run(stop_at):
        engine = Engine(db.url, name="test")
        engine.on_snapshot(seen.append)

        @engine.on_change
        def handle(event):
            seen.append(event)
            if event.key[db.key] == stop_at:
                engine.stop()

        engine.run(until_caught_up=stop_at is None, timeout=PATIENCE)

    run(stop_at=1000)
    db.delete("items", 5)
    db.update("items", 6, n=1)
    run(stop_at=2000)
    run(stop_at=None)
    run(stop_at=None)
    notices = [(n.table, n.phase) for n in seen if isinstance(n, SnapshotEvent)]
    assert notices == [("empty", "begin"), ("empty", "end"), ("items", "begin"), ("items", "end")]
    events = [event for event in seen if not isinstance(event, SnapshotEvent)]
    assert summary(events, db.key) == [*(("r", key) for key in range(3000)), ("d", 5), ("u", 6)]


def test_a_snapshot_beside_the_stream_never_goes_back_in_time(db):
    db.create("items")
    db.insert("items", range(3000))
    engine, events = collecting(db.url, snapshot="never")
    with engine:
        engine.wait_ready(PATIENCE)
        engine.snapshot("items")
        n = 0
        while (
            engine.status().counts.get(next(iter(engine.status().counts), ""), {}).get("r", 0)
            < 3000
        ):
            n += 1
            db.update("items", n % 6 * 500, n=n)
            assert engine.status().healthy and n < 50_000
        engine.wait_caught_up(PATIENCE)
    newest = {}
    for event in events:
        assert event.after["n"] >= newest.get(event.key[db.key], 0)
        newest[event.key[db.key]] = event.after["n"]
    assert rebuild(events, db.key) == db.rows("items")


def test_part_of_a_table_can_be_asked_for_by_another_process(db):
    db.create("items")
    db.insert("items", [1, 2], n=7)
    db.insert("items", [3], n=8)
    db.insert("items", [4], n=9, body="it's")
    drain(db.url)
    Engine(db.url, name="test").snapshot("items", where={"n": [7, 9], "body": "text"})
    Engine(db.url, name="test").snapshot("items", where={"body": "it's"})
    assert summary(drain(db.url), db.key) == [("r", 1), ("r", 2), ("r", 4)]
    assert drain(db.url) == []


def test_tables_that_join_get_their_own_snapshot(db):
    for table in ("items", "others"):
        db.create(table)
        db.insert(table, [1])

    def tables_seen(tables):
        return [(event.table, str(event.op)) for event in drain(db.url, tables=tables)]

    assert tables_seen(["items"]) == [("items", "r")]
    assert tables_seen(["items", "others"]) == [("others", "r")]
    db.insert("others", [2])
    assert tables_seen(["items"]) == []
    assert tables_seen("*") == [("others", "r")] * 2

    engine, events = collecting(db.url, tables="*")
    with engine:
        engine.wait_caught_up(PATIENCE)
        db.create("later")
        db.insert("later", [1])
        engine.wait_caught_up(PATIENCE)
        db.insert("later", [2])
        engine.wait_caught_up(PATIENCE)
    assert rebuild(events, db.key) == db.rows("later")
