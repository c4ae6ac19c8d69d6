"""Dead letters, requests, Kafka's headers, and what replication keeps in a target."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from ipaddress import ip_address

import pytest

from cdc_engine import ConfigurationError, DecodeError, Engine, OffsetStoreError
from cdc_engine.dead_letters import DeadLetters
from cdc_engine.offsets import MemoryStore
from cdc_engine.runtime.requests import Mailbox
from cdc_engine.sinks.replication import Replication
from tests.formats.record import NAME, with_every_handler
from tests.formats.samples import load_sqlite, text
from tests.support.helpers import PATIENCE, drain

ORDER = {
    "id": 1,
    "total": Decimal("9.90"),
    "at": datetime(2024, 2, 29, 12, tzinfo=UTC),
    "ip": ip_address("192.0.2.1"),
    "doc": {"n": 1.1},
}


def replay(letters):
    store, calls = MemoryStore(), []
    for line in letters.splitlines():
        key, _, record = line.partition(" ")
        store.save(key, record.encode())
    url = "postgresql://127.0.0.1/unused"
    engine = Engine(url, name=NAME, offsets=store, on_error=DeadLetters())
    with_every_handler(engine, lambda kind, argument: calls.append((kind, argument)))
    engine.on_error.replay(engine)
    return calls


def test_a_dead_letter_of_each_kind_replays():
    kinds, arguments = zip(*replay(text("dead-letters.txt")), strict=True)
    assert " ".join(kinds) == "snapshot batch snapshot change message schema transaction"
    begin, (read,), end, update, message, schema, transaction = arguments
    assert (begin.table, begin.phase, end.phase) == ("orders", "begin", "end")
    assert (read.op, read.key, read.after) == ("r", {"id": 1}, ORDER)
    assert (update.before, update.after["total"], update.changed) == (ORDER, 1, {"total"})
    assert update.to_dict(decimal="string")["before"]["total"] == "9.90"
    assert update.to_dict()["after"]["doc"] == '{"n": 1.10}'
    assert (message.prefix, message.content) == ("audit", b"hello")
    assert schema.added == ["note"]
    assert [(event.op, event.transaction["id"]) for event in transaction] == [("d", transaction.id)]


def test_newer_dead_letters_are_refused():
    with pytest.raises(OffsetStoreError, match="has format 2.*Upgrade"):
        replay(text("dead-letters.txt").replace('{"format":1', '{"format":2'))


def test_a_request_for_a_snapshot_is_read_and_a_newer_one_refused():
    store = MemoryStore()
    store.save(f"{NAME}/requests", text("requests.json").encode())
    (request,) = Mailbox(store, NAME).pending()
    assert (request.tables, request.where) == ([("public", "items")], {"id": [1, 2]})
    store.save(f"{NAME}/requests", b'{"format":2}')
    with pytest.raises(OffsetStoreError, match="has format 2.*Upgrade"):
        Mailbox(store, NAME).pending()


def test_a_kafka_record_gives_the_sources_values_and_a_newer_one_is_refused(broker):
    key, value, headers = json.loads(text("kafka-record.json")).values()
    topic, record = "shop.public.orders", [(key.encode(), value.encode())]
    broker.create(topic)
    broker.send(topic, record, headers=headers)
    (event,) = drain(broker.source())
    assert (event.after, event.id) == (ORDER, headers["__cdc_engine.id"])

    newer = headers["__cdc_engine.types"].replace('"format":1', '"format":2')
    broker.send(topic, record, headers=headers | {"__cdc_engine.types": newer})
    with pytest.raises(DecodeError, match="newer.*Upgrade"):
        drain(broker.source())


def test_replication_knows_its_target_and_clears_its_list_of_stale_rows(db, tmp_path):
    target = load_sqlite("replication-target.sql", tmp_path / "copy.db")
    db.create("items")
    db.insert("items", [1, 2])
    with pytest.raises(ConfigurationError, match="not copied from this source"):
        Replication(db.url, target, name="other").run(until_caught_up=True)

    # The stored position is another server's, so only the claim allows a new snapshot.
    copy = Replication(db.url, target, name=NAME, snapshot="when_needed")
    copy.run(until_caught_up=True, timeout=PATIENCE)
    assert copy.status().gaps == 1
    with closing(sqlite3.connect(tmp_path / "copy.db")) as connection:
        assert connection.execute("SELECT id FROM items").fetchall() == [(1,), (2,)]
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        assert {name for (name,) in tables} == {"items", "cdc_engine_offsets"}


def test_a_newer_claim_is_refused(db, tmp_path):
    target = load_sqlite("replication-target.sql", tmp_path / "copy.db")
    with closing(sqlite3.connect(tmp_path / "copy.db")) as connection, connection:
        query = "UPDATE cdc_engine_offsets SET state = ? WHERE name LIKE '/copies/%'"
        connection.execute(query, [b'{"version":2}'])
    db.create("items")
    with pytest.raises(ConfigurationError, match="newer.*Upgrade"):
        Replication(db.url, target, name="other").run(until_caught_up=True)
