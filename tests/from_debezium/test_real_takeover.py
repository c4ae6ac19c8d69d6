"""The real Debezium is stopped under load, and an engine goes on from its config and offsets."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from cdc_engine import Engine
from tests.from_debezium.support import as_properties, connector, drain
from tests.mysql.connector import connector as mysql_connector
from tests.support import debezium
from tests.support.database import all_kinds
from tests.support.helpers import PATIENCE, summary, wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

START_SECONDS = 240


def settings(kind, db):
    if kind == "postgres":
        return connector(db) | {"table.include.list": r"public\.items"}
    if kind == "mongodb":
        return {
            "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
            "mongodb.connection.string": db.server.url(),
            "topic.prefix": "shop",
            "collection.include.list": rf"{db.name}\.items",
        }
    streaming_only = mysql_connector(db)
    return {key: value for key, value in streaming_only.items() if "snapshot" not in key}


def stored_in(file):
    return {
        "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename": file,
        "offset.flush.interval.ms": 100,
    }


@contextmanager
def writing(db):
    """Each transaction leaves a row that no later one repairs, so any gap shows in the table."""
    done, written = threading.Event(), []

    def write():
        with closing(db.another_connection()) as connection:
            for key in itertools.count(10, 2):
                if done.wait(0.005):
                    return
                with connection.transaction():
                    connection.insert("items", [key, key + 1])
                    connection.update("items", key, n=key)
                    connection.delete("items", key - 1)
                written.append(key)

    def write_more():
        goal = len(written) + 30
        wait_until(lambda: len(written) >= goal or writer.done())

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield write_more
        finally:
            done.set()
        writer.result()


def rebuilt(records):
    rows = {}
    for record in filter(lambda record: record["value"], records):
        key, row = int(record["key"]["id"]), record["value"]["after"]
        if row is None:
            rows.pop(key, None)
        else:
            rows[key] = json.loads(row) if isinstance(row, str) else row
    return rows


@pytest.mark.parametrize("kind", ["postgres", "mysql-gtid-full", "mysql-stock", "mongodb"])
def test_no_gap(kind, tmp_path):
    offsets, file = tmp_path / "offsets.dat", tmp_path / "connector.properties"
    with all_kinds()[kind]() as db:
        db.create("items")
        db.insert("items", range(10))
        config = settings(kind, db) | stored_in(offsets)
        file.write_text(as_properties(debezium.DEFAULTS | config))
        events = []
        with writing(db) as write_more:
            with debezium.running(config) as theirs:

                def updates():
                    return sum((record["value"] or {}).get("op") == "u" for record in theirs())

                wait_until(lambda: updates() > 200, START_SECONDS)
            write_more()
            engine = Engine.from_debezium(file, start_at=offsets)
            engine.on_change(events.append)
            with engine:
                engine.wait_caught_up(PATIENCE)
            write_more()
        engine.run(until_caught_up=True, timeout=PATIENCE)

        ours = [
            {"topic": event.topic, "key": json.loads(event.key_json()), "value": event.to_dict()}
            for event in events
        ]
        table = db.rows("items")
        assert rebuilt(theirs() + ours) == table
        assert rebuilt(theirs()) != table
        assert {record["topic"] for record in ours} == {record["topic"] for record in theirs()}
        assert {event.op for event in events} == {"c", "u", "d"}
        repeated = rebuilt(theirs()).keys() & rebuilt(ours).keys()
        assert len(repeated) < updates() / 2


@pytest.mark.parametrize("kind", ["postgres", "mysql-gtid-full", "mongodb"])
def test_debezium_has_only_taken_its_snapshot(kind, tmp_path):
    offsets = tmp_path / "offsets.dat"
    with all_kinds()[kind]() as db:
        db.create("items")
        db.insert("items", range(3))
        config = settings(kind, db) | stored_in(offsets) | {"name": db.name}
        with debezium.running(config) as theirs:
            wait_until(lambda: len(theirs()) == 3, START_SECONDS)
        db.insert("items", [3])
        assert summary(drain(config, start_at=offsets), db.key) == [("c", 3)]


@pytest.mark.parametrize("kind", ["mysql-stock", "mongodb"])
def test_a_fresh_start_with_a_hidden_column(kind):
    with all_kinds()[kind]() as db:
        db.create("items")
        db.insert("items", [1], body="secret")
        key = "field.exclude.list" if kind == "mongodb" else "column.mask.with.3.chars"
        config = settings(kind, db) | {"name": db.name, key: f"{db.name}.items.body"}
        events = drain(config)
        db.update("items", 1, body="secret too")
        events += drain(config)
        assert [event.op for event in events] == ["r", "u"]
        assert b"secret" not in b"".join(event.to_json() for event in events)
