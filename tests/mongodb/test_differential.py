"""Compares the JSON forms with a recording of the real Debezium's, made by `record_debezium`."""

import json
import re

from tests.mongodb import samples
from tests.mongodb.record_debezium import DATABASE, PREFIX, RECORDING
from tests.support.helpers import collecting


def comparable(part, database):
    """Its text, so that order counts, with what differs from run to run reduced to its type."""
    part = json.loads(json.dumps(part).replace(database, DATABASE))
    if source := part.get("source"):
        part["ts_ms"] = type(part["ts_ms"]).__name__
        for name in ("ts_ms", "ts_us", "ts_ns", "txnNumber", "wallTime"):
            source[name] = type(source[name]).__name__
        source["ord"] = min(source["ord"], 0)
        source["lsid"] = source["lsid"] and re.sub(r'"[\w+/=]{24,}"', '""', source["lsid"])
    return json.dumps(part, indent=1)


def test_every_bson_type_is_written_as_debezium_writes_it(db):
    recording = json.loads(RECORDING.read_text())
    samples.prepare(db.database)
    engine, events = collecting(db.url, topic_prefix=PREFIX)
    with engine:
        engine.wait_caught_up(60)
        for _ in samples.changes(db.database):
            engine.wait_caught_up(60)

    for event, record in zip(events, recording["records"], strict=True):
        assert event.topic.replace(db.name, DATABASE) == record["topic"]
        for part, write in (("key", event.key_json), ("value", event.to_json)):
            assert comparable(json.loads(write()), db.name) == comparable(record[part], DATABASE)
            schema = json.loads(write(schema=True))["schema"]
            expected = recording["schemas"][record["topic"]][part]
            assert comparable(schema, db.name) == comparable(expected, DATABASE)
