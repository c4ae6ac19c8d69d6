import json
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
from bson import Timestamp

from cdc_engine import ConfigurationError, PositionLost
from cdc_engine.offsets import MemoryStore
from tests.mongodb.database import MongoDatabase
from tests.mongodb.reading import failing, reading
from tests.mongodb.server import own_server
from tests.support.helpers import collecting, drain, rebuild, summary, wait_until


def test_a_quiet_collection_keeps_its_position_while_the_oplog_rolls(own_db):
    db = own_db
    db.create("quiet")
    engine, _ = collecting(db.url, tables=["quiet"])
    with engine:
        engine.wait_ready(60)
        db.insert("quiet", [1])
        db.lose_history()
        engine.wait_caught_up(60)
    db.insert("quiet", [2])

    assert summary(drain(db.url, tables=["quiet"]), "_id") == [("c", 2)]


def test_the_position_moves_before_the_first_event(db):
    db.create("quiet")
    with reading(db.url, ["quiet"]) as stream:
        first = stream.position
        db.insert("busy", [1])
        assert stream.items() == []
        assert stream.position["time"] > first["time"]


def test_history_that_rolled_away_is_an_error_until_a_new_snapshot_is_allowed(own_db):
    db = own_db
    db.insert("orders", [1])
    drain(db.url)
    db.insert("orders", [2])
    db.lose_history()

    with reading(db.url) as stream:
        assert "replSetResizeOplog" in stream.reader.advice()[0]
    with pytest.raises(PositionLost, match="oplog"):
        drain(db.url)
    assert rebuild(drain(db.url, snapshot="when_needed"), "_id") == db.rows("orders")


def test_history_lost_in_the_middle_of_the_stream_is_not_retried(own_db):
    own_db.create("orders")
    with failing(own_db, "getMore", errorCode=286), pytest.raises(PositionLost):
        drain(own_db.url)


def test_a_position_inside_a_transaction_survives_a_change_of_tables(db):
    for name in "abc":
        db.create(name)
    with reading(db.url, ["a", "b"]) as stream:
        with db.transaction():
            for key, name in enumerate("abcabc"):
                db.insert(name, [key])
        first = stream.items()

    with reading(db.url, ["a", "c"], first[1].commit.position_after(first[1].ordinal)) as stream:
        rest = stream.items()
    assert [event.key["_id"] for event in rest] == [2, 3, 5]
    assert rest[1].id == first[2].id


def test_start_at_takes_tokens_times_and_ids(db):
    db.create("orders")
    with db.database.watch() as native:
        db.insert("orders", [1, 2, 3])
        db.insert("orders", [4])
        changes = [native.next() for _ in range(4)]

    def start(at):
        events = drain(db.url, offsets=MemoryStore(), start_at=at)
        return [event.key["_id"] for event in events], events

    keys, events = start(changes[0]["wallTime"] - timedelta(seconds=1))
    assert keys == [1, 2, 3, 4]
    assert start(changes[1]["_id"])[0] == start(changes[1]["_id"]["_data"])[0] == [3, 4]
    assert start(changes[3]["clusterTime"])[0] == [4]
    assert start(events[0].id)[0] == [2, 3, 4]
    with pytest.raises(ConfigurationError, match="time zone"):
        start(datetime.now())


def test_a_position_from_the_future_is_lost(db):
    db.create("orders")
    later = int(time.time()) + 3600
    token = {"_data": f"82{later:08X}000000012B0429296E04"}
    for start_at in (token, Timestamp(later, 1), datetime.fromtimestamp(later, UTC)):
        with pytest.raises(PositionLost, match="future"):
            drain(db.url, offsets=MemoryStore(), start_at=start_at)
    with reading(db.url) as stream:
        position = stream.position | {"time": later << 32}
    with pytest.raises(PositionLost, match="future"), reading(db.url, position=position):
        pass


def test_a_rebuilt_replica_set_is_noticed_with_or_without_privileges(own_db):
    db = own_db
    db.insert("orders", [1])
    reader = db.url_of_user("read")
    with reading(db.url) as privileged, reading(reader) as plain:
        positions = [privileged.position, plain.position]
        db.insert("orders", [2])
        assert len(plain.items()) == 1
        positions.append(plain.position)
    assert [bool(position["server"]) for position in positions] == [True, False, False]

    with own_server() as server:
        rebuilt = MongoDatabase(server)
        rebuilt.name = db.name
        with rebuilt:
            rebuilt.insert("orders", [1, 2])
            for position in positions:
                with pytest.raises(PositionLost), reading(rebuilt.url, position=position):
                    pass
    for position in positions:
        with reading(reader, position=json.loads(json.dumps(position))) as stream:
            assert len(stream.items()) == (position is not positions[-1])


@pytest.mark.long
def test_a_restored_backup_is_noticed_by_an_outside_store(tmp_path):
    store, backup = MemoryStore(), tmp_path / "backup"

    def restore(data):
        shutil.rmtree(data)
        shutil.copytree(backup, data)

    with own_server() as server, MongoDatabase(server) as db:
        db.insert("orders", [1])
        server.restart(lambda data: shutil.copytree(data, backup))
        drain(db.url, offsets=store)
        db.insert("orders", [2])
        assert len(drain(db.url, offsets=store)) == 1
        server.restart(restore)
        db.insert("orders", [3])

        with pytest.raises(PositionLost, match="backup"):
            drain(db.url, offsets=store)


def test_a_long_search_of_the_oplog_outlasts_the_socket_timeout_of_the_url(own_db):
    db, url = own_db, f"{own_db.url}&socketTimeoutMS=1000&timeoutMS=1000"
    db.create("orders")
    with reading(url, ["orders"]) as stream:
        position = stream.position
    for key in range(3):
        db["busy"].insert_many({} for _ in range(3000))
        db.insert("orders", [key])

    with (
        failing(db, "getMore", blockConnection=True, blockTimeMS=2000),
        reading(url, ["orders"], position) as stream,
    ):
        assert summary(stream.items(), "_id") == [("c", 0), ("c", 1), ("c", 2)]


def test_heartbeats_end_the_wait_on_a_silent_connection(own_db):
    db = own_db
    db.create("orders")
    with db.proxied() as (proxy, url):
        engine, events = collecting(f"{url}&connectTimeoutMS=2000", offsets=MemoryStore())
        with engine:
            engine.wait_caught_up(60)
            proxy.stall()
            db.insert("orders", [1])
            wait_until(lambda: events)
    assert summary(events, "_id") == [("c", 1)]


def test_an_engine_stops_while_the_server_does_not_answer(own_db):
    own_db.create("orders")
    with own_db.proxied() as (proxy, url):
        engine, _ = collecting(url, offsets=MemoryStore())
        engine.start()
        engine.wait_caught_up(60)
        proxy.refusing = True
        proxy.stall()
        engine.stop(30)
    assert engine.status().state == "stopped"


def test_a_cursor_that_the_server_dropped_is_replaced_without_a_gap_or_a_repeat(own_db):
    db = own_db
    db.create("orders")
    with reading(db.url) as stream:
        db.insert("orders", range(600))
        events = wait_until(lambda: (batch := stream.reader.read(0.1)) and batch.items)
        with failing(db, "getMore", errorCode=43) as wait_for_hit:
            events += stream.items()
            wait_for_hit()
        db.insert("orders", [600])
        events += stream.items()

    assert [event.key["_id"] for event in events] == list(range(601))
    assert len({event.commit for event in events}) == 2
