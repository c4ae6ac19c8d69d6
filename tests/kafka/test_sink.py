import json
import traceback

import pytest
from confluent_kafka import KafkaError

from cdc_engine import CDCError, ConfigurationError, Engine, HandlerError, testing
from cdc_engine.sinks.kafka import KafkaSink
from cdc_engine.transforms import flatten, mask, route
from tests.kafka.broker import PRODUCE
from tests.support.helpers import PATIENCE, drain, summary

ORDERS = "shop.public.orders"


def forward(db, sink, max_size=1000, **options):
    engine = Engine(db.url, name="shop", **options)
    engine.on_batch(max_size=max_size)(sink)
    engine.run(until_caught_up=True, timeout=PATIENCE)


def order(key, **row):
    return testing.event("orders", after={"id": key, **row})


@pytest.fixture
def orders(db, broker):
    """A table whose changes are captured from now on, and its topic, with one partition."""
    broker.create(ORDERS)
    db.create("orders")
    forward(db, KafkaSink(broker.url))


def test_topics_keys_values_and_tombstones_are_debeziums(db, broker, orders):
    db.create("items")
    db.insert("items", [7])
    forward(db, KafkaSink(broker.url))
    drain(db.url, "witness", topic_prefix="shop")
    db.insert("orders", [1])
    db.update("orders", 1, n=5)
    db.delete("orders", 1)
    db.truncate("orders")
    forward(db, KafkaSink(broker.url))

    assert broker.topics() == {ORDERS, "shop.public.items"}
    assert [(r.key, r.op) for r in broker.records("shop.public.items")] == [(b'{"id":7}', "r")]
    records = broker.records(ORDERS)
    key = b'{"id":1}'
    assert [(r.key, r.op) for r in records] == [
        *((key, op) for op in ("c", "u", "d", None)),
        (None, "t"),
    ]
    events = drain(db.url, "witness", topic_prefix="shop")
    for record, event in zip([r for r in records if r.value], events, strict=True):
        sent, expected = json.loads(record.value), event.to_dict()
        assert list(sent) == list(expected)
        assert (sent["before"], sent["after"]) == (expected["before"], expected["after"])
        assert record.headers["__cdc_engine.id"].decode() == event.id


@pytest.mark.parametrize("max_size", [1000, 1])
def test_a_key_change_names_the_other_key_and_nothing_else_does(db, broker, orders, max_size):
    db.insert("orders", [1])
    db.sql("UPDATE orders SET id = 2")
    db.sql("DELETE FROM orders; INSERT INTO orders VALUES (3)")
    forward(db, KafkaSink(broker.url), max_size)

    found = [
        (r.op, r.headers.get("__debezium.newkey"), r.headers.get("__debezium.oldkey"))
        for r in broker.records(ORDERS)
    ]
    # A delete that ends its batch is sent before the new key is known.
    new, old = b'{"id":2}' if max_size > 1 else None, b'{"id":1}'
    assert found[1:4] == [("d", new, None), (None, new, None), ("c", None, old)]
    assert found[4:] == [("d", None, None), (None, None, None), ("c", None, None)]


def test_options_choose_the_form(db, broker, orders):
    db.sql("ALTER TABLE orders ADD total numeric(5, 2)")
    db.sql("INSERT INTO orders (id, total) VALUES (1, 1.5); DELETE FROM orders")
    forward(db, KafkaSink(broker.url, schema=True, tombstones=False, decimal="string"))
    created, deleted = broker.records(ORDERS)
    assert json.loads(created.value)["payload"]["after"]["total"] == "1.50"
    assert json.loads(deleted.key)["schema"]["name"] == f"{ORDERS}.Key"


def test_transforms_shape_the_records(db, broker, orders):
    db.insert("orders", [1], body="555-0100")
    db.delete("orders", 1)
    transforms = [mask("body"), flatten(), route("flat orders")]
    forward(db, KafkaSink(broker.url), transforms=transforms)
    records = broker.records("flat_orders")
    assert [r.value for r in records] == [b'{"id":1,"n":0,"body":"****"}', None]
    assert "555-0100" not in repr(records)


def test_a_key_goes_to_the_partition_that_javas_producer_chooses(broker):
    events = [order(key) for key in range(40)]
    broker.create(events[0].topic, partitions=5)
    KafkaSink(broker.url)(events)
    found = {record.key: record.partition for record in broker.records(events[0].topic)}
    assert found == {e.key_json(): (murmur2(e.key_json()) & 0x7FFFFFFF) % 5 for e in events}


def test_the_changes_of_a_table_with_no_key_stay_in_order(db, broker):
    broker.create(ORDERS, partitions=5)
    db.sql("CREATE TABLE orders (n int); ALTER TABLE orders REPLICA IDENTITY FULL")
    sink = KafkaSink(broker.url, {"sticky.partitioning.linger.ms": 0})
    forward(db, sink)
    db.sql("INSERT INTO orders SELECT generate_series(1, 20); TRUNCATE orders")
    forward(db, sink)
    records = broker.records(ORDERS)
    assert [record.op for record in records] == ["c"] * 20 + ["t"]
    assert len({record.partition for record in records}) == 1


def test_a_truncate_that_partitions_would_reorder_is_refused(db, broker):
    broker.create(ORDERS, partitions=2)
    db.create("orders")
    forward(db, KafkaSink(broker.url))
    db.truncate("orders")
    db.insert("orders", [1])
    with pytest.raises(HandlerError, match='several partitions.*ops="crud"'):
        forward(db, KafkaSink(broker.url))
    engine = Engine(db.url, name="shop")
    engine.on_batch(ops="crud")(KafkaSink(broker.url))
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert [record.op for record in broker.records(ORDERS)] == ["c"]


def test_two_tables_never_share_a_topic_by_accident(broker):
    events = [testing.event(table, after={"id": 1}) for table in ("заказы", "товары")]
    with pytest.raises(ConfigurationError, match="заказы and .*товары would share"):
        KafkaSink(broker.url)(events)


def murmur2(data):
    factor, word = 0x5BD1E995, 0xFFFFFFFF
    digest, whole = 0x9747B28C ^ len(data), len(data) // 4 * 4
    for start in range(0, whole, 4):
        block = int.from_bytes(data[start : start + 4], "little") * factor & word
        digest = (digest * factor ^ (block ^ block >> 24) * factor) & word
    if data[whole:]:
        digest = (digest ^ int.from_bytes(data[whole:], "little")) * factor & word
    digest = (digest ^ digest >> 13) * factor & word
    return digest ^ digest >> 15


@pytest.mark.long
def test_a_batch_larger_than_the_clients_queue_keeps_its_order(broker):
    events = [order(key) for key in range(100)]
    broker.create(events[0].topic)
    KafkaSink(broker.url, {"queue.buffering.max.messages": 7})(events)
    assert [r.key for r in broker.records(events[0].topic)] == [e.key_json() for e in events]


def test_a_dead_broker_leaves_the_position_alone(db, broker, orders):
    db.insert("orders", [1, 2])
    broker.stop()
    with pytest.raises(HandlerError, match=f"{ORDERS} was not stored"):
        forward(db, KafkaSink(broker.url, {"delivery.timeout.ms": 200}))
    broker.start()
    forward(db, KafkaSink(broker.url))
    assert [record.key for record in broker.records(ORDERS)] == [b'{"id":1}', b'{"id":2}']


def test_too_large_a_record_leaves_the_position_alone(db, broker, orders):
    db.insert("orders", [1], body="x" * 1_100_000)
    db.insert("orders", [2])
    with pytest.raises(HandlerError, match="Raise message.max.bytes"):
        forward(db, KafkaSink(broker.url))
    assert broker.records(ORDERS) == []
    forward(db, KafkaSink(broker.url, {"message.max.bytes": 2_000_000}))
    assert summary(drain(broker.source())) == [("c", 1), ("c", 2)]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (KafkaError.MSG_SIZE_TOO_LARGE, "max.message.bytes"),
        (KafkaError.TOPIC_AUTHORIZATION_FAILED, "permissions"),
    ],
)
@pytest.mark.long
def test_a_brokers_refusal_raises_and_the_sink_works_again(broker, code, advice):
    sink, event = KafkaSink(broker.url), order(1)
    broker.create(event.topic)
    broker.refuse(PRODUCE, code)
    with pytest.raises(CDCError, match=advice):
        sink([event])
    sink([event])
    assert [record.key for record in broker.records(event.topic)] == [b'{"id":1}']


def test_without_idempotence_no_change_is_left_behind_a_newer_one(broker):
    events = [order(1, n=n) for n in range(20)]
    broker.create(events[0].topic)
    sink = KafkaSink(broker.url, {"batch.num.messages": 1, "enable.idempotence": False})
    broker.refuse(PRODUCE, 0, KafkaError.NOT_ENOUGH_REPLICAS)
    with pytest.raises(CDCError, match="replicas"):
        sink(events)
    sink(events)
    stored = [json.loads(record.value)["after"]["n"] for record in broker.records(events[0].topic)]
    assert stored[-20:] == list(range(20))


@pytest.mark.parametrize("config", [{"acks": 1}, {"acks": 0}, {"transactional.id": "t"}])
def test_settings_that_lose_changes_are_refused(broker, config):
    with pytest.raises(ConfigurationError, match=next(iter(config))):
        KafkaSink(broker.url, config)


def test_a_failure_does_not_quote_the_row(broker):
    event = order(1, body="private " * 1000)
    with pytest.raises(CDCError) as raised:
        KafkaSink(broker.url, {"message.max.bytes": 1000})([event])
    assert "private" not in "".join(traceback.format_exception(raised.value))
