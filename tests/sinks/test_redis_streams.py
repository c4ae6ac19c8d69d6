import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from cdc_engine import ConfigurationError, Engine, HandlerError, testing
from cdc_engine.sinks.redis import RedisStreamsSink
from tests.support.helpers import PATIENCE
from tests.support.redis import RedisServer

ORDERS = "shop.public.orders"
EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "redis_streams.py"


@pytest.fixture
def server():
    with RedisServer(password="p@ss/hunter2") as running:
        yield running


def forward(db, sink):
    engine = Engine(db.url, name="shop")
    engine.on_batch(sink)
    engine.run(until_caught_up=True, timeout=PATIENCE)


def entries(server, stream=ORDERS):
    with server.client() as client:
        return [fields for _, fields in client.xrange(stream)]


def changes(server):
    return [(json.loads(entry[b"value"])["op"], entry[b"key"]) for entry in entries(server)]


def test_each_change_is_an_entry_of_its_topics_stream(db, server):
    db.create("orders")
    db.insert("orders", [1])
    forward(db, RedisStreamsSink(server.url))
    db.sql("UPDATE orders SET id = 2")
    db.truncate("orders")
    forward(db, RedisStreamsSink(server.url))

    one, two = b'{"id":1}', b'{"id":2}'
    assert changes(server) == [("r", one), ("d", one), ("c", two), ("t", b"")]
    read, deleted, created, _ = found = entries(server)
    assert set(read) == {b"key", b"value", b"__cdc_engine.id"}
    assert json.loads(created[b"value"])["after"] == {"id": 2, "n": 0, "body": "text"}
    assert (deleted[b"__debezium.newkey"], created[b"__debezium.oldkey"]) == (two, one)
    assert len({entry[b"__cdc_engine.id"] for entry in found}) == 4


def test_a_dead_server_leaves_the_position_alone(db, server):
    db.create("orders")
    db.insert("orders", [1])
    sink = RedisStreamsSink(server.url)
    forward(db, sink)
    db.insert("orders", [2])
    server.kill()
    with pytest.raises(HandlerError) as raised:
        forward(db, sink)
    assert "hunter2" not in "".join([repr(sink), *traceback.format_exception(raised.value)])
    server.start()
    forward(db, sink)
    assert changes(server) == [("r", b'{"id":1}'), ("c", b'{"id":2}')]


@pytest.mark.parametrize("cause", ["wrong kind of value", "maxmemory"])
def test_a_refusal_raises_and_does_not_quote_the_row(server, cause):
    event = testing.event("orders", after={"id": "private"})
    with server.client() as client:
        if cause == "maxmemory":
            client.config_set("maxmemory", 1)
        else:
            client.set(event.topic, "no stream")
    with pytest.raises(Exception, match=cause) as raised:
        RedisStreamsSink(server.url)([event])
    shown = "".join(traceback.format_exception(raised.value))
    assert "private" not in shown
    assert event.id not in shown


def test_max_length_discards_the_oldest(server):
    events = [testing.event("orders", after={"id": key}) for key in range(500)]
    with server.client() as client:
        RedisStreamsSink(client, max_length=10, schema=True)(events)
    kept = [
        json.loads(entry[b"key"])["payload"]["id"] for entry in entries(server, events[0].topic)
    ]
    assert 10 <= len(kept) < 200
    assert kept == list(range(500 - len(kept), 500))


def test_wrong_options_are_explained(server):
    with pytest.raises(ConfigurationError, match="max_length"):
        RedisStreamsSink(server.url, max_length=0)
    with pytest.raises(ConfigurationError, match="redis://") as raised:
        RedisStreamsSink(server.url.replace("redis", "http", 1))
    assert "hunter2" not in str(raised.value)


def test_the_example(db, server):
    db.create("orders")
    db.insert("orders", [1])
    addresses = {"DATABASE_URL": db.url, "REDIS_URL": server.url}
    command = [sys.executable, EXAMPLE, "--until-caught-up"]
    subprocess.run(command, env=os.environ | addresses, check=True, timeout=PATIENCE)
    assert changes(server) == [("r", b'{"id":1}')]
