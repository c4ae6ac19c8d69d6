"""What handlers get from our own records, and from the real Debezium's recorded ones."""

import json
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

from cdc_engine import UNAVAILABLE, Engine
from cdc_engine.sinks.kafka import KafkaSink
from cdc_engine.transforms import keyed_hash, mask
from tests.kafka.broker import change
from tests.mongodb.record_debezium import RECORDING
from tests.postgres.database import PostgresDatabase
from tests.postgres.every_type import CHANGES, SET_UP
from tests.postgres.record_debezium import RECORDINGS
from tests.postgres.server import common_server
from tests.support.helpers import PATIENCE, drain, rebuild, summary

TOPIC = "peer.public.every_type"
# Debezium's encodings of these do not hold the source's value. Listed in docs/kafka.md.
AS_ON_THE_WIRE = {"c_bit", "c_bits", "c_varbit", "c_point", "c_composite", "c_timetz", "c_interval"}


@pytest.fixture(scope="module")
def originals():
    with PostgresDatabase(common_server()) as db:
        for statement in SET_UP:
            db.sql(statement)
        found = drain(db.url, topic_prefix="peer")
        for statement in [*CHANGES, "TRUNCATE every_type"]:
            db.sql(statement)
        return found + drain(db.url, topic_prefix="peer")


def recorded(name):
    return [json.loads(line) for line in (RECORDINGS / f"{name}.jsonl").read_text().splitlines()]


def read_back(broker, records):
    for topic in {record["topic"] for record in records}:
        broker.create(topic)
        broker.send(topic, [(r["key"], r["value"]) for r in records if r["topic"] == topic])
    return drain(broker.source(records[0]["topic"].partition(".")[0]))


def exactly(row, leaving=AS_ON_THE_WIRE):
    return row and {name: repr(value) for name, value in row.items() if name not in leaving}


@pytest.mark.parametrize("options", [{}, {"schema": True}, {"time": "isostring"}], ids=str)
def test_a_handler_gets_the_same_events_through_kafka(broker, originals, options):
    broker.create(TOPIC)
    KafkaSink(broker.url, **options)(originals)
    events = drain(broker.source("peer"))
    for event, original in zip(events, originals, strict=True):
        assert exactly(event.after) == exactly(original.after)
        assert exactly(event.before) == exactly(original.before)
        for name in ("op", "id", "key", "table", "topic", "changed", "source"):
            assert getattr(event, name) == getattr(original, name)
    assert events[0].after["c_interval"] == timedelta(days=3, seconds=14706.7)
    assert events[0].after["c_timetz"] == time(10, 34, 56, 500000, UTC)


def test_an_event_from_kafka_is_written_as_it_came(broker, originals):
    broker.create(TOPIC)
    KafkaSink(broker.url)(originals)
    respelt = {"c_timestamptz0", "c_jsons"}  # The digits of a fraction, and JSON's white space.
    for event, original in zip(drain(broker.source("peer")), originals, strict=True):
        assert event.key_json() == original.key_json()
        ours, theirs = event.to_dict(schema=True)["payload"], original.to_dict()
        for part in ("before", "after", "source"):
            assert exactly(ours[part], respelt) == exactly(theirs[part], respelt)


def test_the_table_is_rebuilt_from_several_partitions(db, broker):
    db.create("orders")
    db.insert("orders", range(200))
    broker.create("shop.public.orders", partitions=4)
    producer = Engine(db.url, name="shop")
    producer.on_batch(max_size=64)(KafkaSink(broker.url))
    with producer:
        producer.wait_caught_up(PATIENCE)
        for step in range(1, 6):
            db.sql(f"UPDATE orders SET n = n * 2 + {step} WHERE id % {step} = 0")
            db.sql(f"UPDATE orders SET id = id + 1000 WHERE id % 17 = {step} AND id < 1000")
            db.sql(f"DELETE FROM orders WHERE id % 23 = {step}")
        producer.wait_caught_up(PATIENCE)
    assert rebuild(drain(broker.source())) == db.rows("orders")


def test_hidden_values_arrive_as_they_were_sent(db, broker):
    db.sql("CREATE TABLE people (id int PRIMARY KEY, pay numeric(9, 2), photo bytea, ip inet)")
    db.sql("INSERT INTO people VALUES (1, 10, 'abc', '192.0.2.1')")
    transforms = [keyed_hash("pay", "photo", key="k" * 32), mask("ip")]
    (original,) = drain(db.url, "shop", transforms=transforms)
    broker.create(original.topic)
    KafkaSink(broker.url)([original])
    assert [event.after for event in drain(broker.source())] == [original.after]


def test_debeziums_records_with_a_schema_give_python_values(broker, originals):
    (event,) = read_back(broker, recorded("schema"))
    # Debezium drops the first, and its schema calls the others strings.
    different = {"c_name", "c_inet", "c_cidr", *(name for name in event.after if "range" in name)}
    expected = {name: originals[0].after[name] for name in event.after}
    leaving = AS_ON_THE_WIRE | different
    assert exactly(event.after, leaving) == exactly(expected, leaving)
    assert event.after["c_numeric"] == Decimal("-12.34")
    assert event.after["c_date"] == date(2020, 2, 29)
    assert (event.op, event.key, event.id) == ("r", {"id": 1}, f"{TOPIC}:0:0")


def test_debeziums_records_with_no_schema_give_json_values(broker, originals):
    records = recorded("default")
    events = read_back(broker, records)
    assert summary(events) == summary(originals)
    for event, record in zip(events, records, strict=True):
        sent, again = record["value"], event.to_dict()
        assert (event.before, event.after) == (sent["before"], sent["after"])
        for part in ("before", "after", "source", "op"):
            assert again[part] == sent[part]


def assert_same_document(ours, theirs):
    """But for fields of deprecated BSON types, which PyMongo reads as their successors."""
    ours, theirs = (json.loads(text or "{}") for text in (ours, theirs))
    assert list(ours) == list(theirs)
    for name, value in theirs.items():
        assert ours[name] == value or re.search(r"\$(undefined|symbol)", str(value))


@pytest.mark.parametrize("wrapped", [False, True])
def test_debeziums_mongodb_records_give_documents(broker, wrapped):
    recording = json.loads(RECORDING.read_text())
    records = sorted(recording["records"], key=lambda record: record["topic"])

    def wrap(record):
        schemas = recording["schemas"][record["topic"]]
        return record | {p: {"schema": schemas[p], "payload": record[p]} for p in ("key", "value")}

    events = read_back(broker, list(map(wrap, records)) if wrapped else records)
    events.sort(key=lambda event: event.topic)
    for event, record in zip(events, records, strict=True):
        again = event.to_dict()
        assert json.loads(event.key_json()) == record["key"]
        for part in ("op", "source"):
            assert again[part] == record["value"][part]
        for part in ("before", "after"):
            assert_same_document(again[part], record["value"][part])
        ours, theirs = (dict(v["updateDescription"] or {}) for v in (again, record["value"]))
        assert_same_document(ours.pop("updatedFields", None), theirs.pop("updatedFields", None))
        assert ours == theirs
    values = [value for event in events for value in (event.after or {}).values()]
    assert {datetime, int, str} <= set(map(type, values))


@pytest.mark.parametrize(
    ("connector", "value"), [("postgresql", time(1)), ("mysql", timedelta(hours=1))]
)
def test_a_time_has_the_type_that_its_database_gives(broker, connector, value):
    column = {"type": "int64", "name": "io.debezium.time.MicroTime", "field": "at"}
    key, payload = change(1, at=3_600_000_000)
    payload["source"]["connector"] = connector
    schema = {"fields": [{"field": "after", "fields": [column]}]}
    broker.send("shop.public.orders", [(key, {"schema": schema, "payload": payload})])
    assert [event.after["at"] for event in drain(broker.source())] == [value]


def test_debeziums_placeholder_is_no_string(broker):
    broker.send("shop.public.orders", [change(1, "u", body="__debezium_unavailable_value")])
    assert [event.after for event in drain(broker.source())] == [{"id": 1, "body": UNAVAILABLE}]


def test_a_document_with_invalid_utf_8_does_not_stop_the_stream(broker):
    after = r'{"_id": 1,"bad\udcfe": "a\udcff","at": {"$date": 0}}'
    value = {"op": "c", "after": after, "source": {"connector": "mongodb", "ts_ms": 1}}
    broker.send("shop.shop.orders", [({"id": "1"}, value)])
    (event,) = drain(broker.source())
    assert event.after == {"_id": 1, "bad\udcfe": "a\udcff", "at": datetime.fromtimestamp(0, UTC)}
