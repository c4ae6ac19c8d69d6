"""What a configuration delivers from a real PostgreSQL."""

import hashlib
import json
import uuid

import pytest

from cdc_engine import ConfigurationError
from cdc_engine.sinks.records import Encoder
from tests.from_debezium.support import as_properties, connector, drain
from tests.support.helpers import summary

UNWRAP = {"transforms": "u", "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState"}
OUTBOX = {"transforms": "o", "transforms.o.type": "io.debezium.transforms.outbox.EventRouter"}


@pytest.fixture
def config(db):
    db.create("orders", whole_old_rows=True)
    db.insert("orders", [1], body="secret")
    return connector(db)


def records(events):
    return list(Encoder(False, True, {}).records(events))


def test_every_form_of_a_configuration_gives_the_same_events(config, tmp_path):
    config |= {"table.include.list": r"public\.orders", "tasks.max": 1}
    server = {f"debezium.source.{key}": value for key, value in config.items()}
    files = {
        "connect.json": json.dumps({"name": "connect", "config": config}),
        "flat.json": json.dumps(config | {"name": "flat"}),
        "a.properties": as_properties(config | {"name": "plain"}),
        "server.properties": as_properties(server | {"debezium.source.name": "server"}),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for form in (config, *(tmp_path / name for name in files)):
        (event,) = drain(form)
        assert (event.topic, event.after["body"]) == ("shop.public.orders", "secret")


def test_run_prints_a_files_events_once(db, config, cli, tmp_path):
    config["database.server.name"] = config.pop("topic.prefix")
    (tmp_path / "a.properties").write_text(as_properties(config))
    first = json.loads(cli("run", "a.properties", "--until-caught-up").out)
    db.insert("orders", [2])
    second = json.loads(cli("run", "a.properties", "--until-caught-up").out)
    assert (first["op"], first["source"]["name"], second["after"]["id"]) == ("r", "shop", 2)
    cli("drop", "a.properties", "--yes")
    assert db.slots() == db.publications() == []


def test_run_names_an_unsupported_key(config, cli, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(config | {"message.key.columns": "a:b"}))
    assert "message.key.columns" in cli("run", "a.json", code=2).err


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"table.include.list": "PUBLIC.orders"}, "public.orders"),
        ({"table.whitelist": r"public\.orders_\d{1,2}, b.*"}, "billing.orders public.orders_2"),
        ({"table.exclude.list": r".*\.orders"}, "public.orders_2"),
        ({"schema.whitelist": "billing"}, "billing.orders"),
        ({"schema.exclude.list": "billing", "table.blacklist": ".*_2"}, "public.orders"),
    ],
)
def test_lists_choose_tables(db, config, lists, expected):
    db.sql("CREATE SCHEMA billing")
    others = ["billing.orders", "public.orders_2"]
    for table in others:
        db.create(table)
        db.insert(table, [1])
    read = drain(config | lists)
    for table in [*others, "orders"]:
        db.insert(table, [2])
    for events in (read, drain(config | lists)):
        assert sorted(event.topic.removeprefix("shop.") for event in events) == expected.split()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("table.include.list", "orders"),
        ("column.exclude.list", "public.orders.bdy"),
        ("column.exclude.list", "public.orders.id"),
        ("column.mask.with.3.chars", "orders.body"),
        ("column.mask.with.3.chars", "public.orders.n"),
    ],
)
def test_a_name_that_cannot_work_is_refused_before_any_setup(db, config, key, value):
    with pytest.raises(ConfigurationError, match=key):
        drain(config | {key: value})
    assert db.slots() == []


@pytest.mark.parametrize("mode", ["never", "no_data"])
def test_no_snapshot_and_skipped_operations(db, config, mode):
    config |= {"snapshot.mode": mode} | ({"skipped.operations": "u"} if mode == "never" else {})
    assert drain(config) == []
    db.update("orders", 1, n=1)
    db.truncate("orders")
    assert [event.op for event in drain(config)] == ["t" if mode == "never" else "u"]


def test_a_snapshot_when_needed(db, config):
    config["snapshot.mode"] = "when_needed"
    drain(config)
    db.lose_history()
    assert summary(drain(config)) == [("r", 1)]


def test_value_modes_and_schemas(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, total numeric(6, 2), at timestamp, data bytea)")
    db.sql(r"INSERT INTO t VALUES (1, 12.5, '1970-01-01 00:00:01', '\x01ff')")
    modes = {
        "decimal.handling.mode": "string",
        "time.precision.mode": "connect",
        "binary.handling.mode": "hex",
        "value.converter.schemas.enable": True,
    }
    (event,) = drain(connector(db) | modes)
    after = json.loads(event.to_json())["payload"]["after"]
    assert after == {"id": 1, "total": "12.50", "at": 1000, "data": "01ff"}
    assert event.key_json() == b'{"id":1}'


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("column.blacklist", None),
        ("column.mask.with.3.chars", "***"),
        ("column.truncate.to.2.chars", "se"),
        ("column.mask.hash.v2.SHA-256.with.salt.a", hashlib.sha256(b"asecret").hexdigest()),
    ],
)
def test_a_hidden_value_appears_nowhere(db, config, key, expected):
    config[key] = r"public\.orders\.body"
    events = drain(config)
    db.update("orders", 1, n=1)
    db.delete("orders", 1)
    events += drain(config)
    rows = [row for event in events for row in (event.before, event.after) if row]
    assert [row.get("body") for row in rows] == [expected] * 4
    assert "secret" not in repr((events, records(events)))


def test_a_column_list_and_own_transforms(config):
    config["column.include.list"] = "public.orders.(id|n)"
    (event,) = drain(config, transforms=lambda e: e.replace(after={**e.after, "n": len(e.after)}))
    assert event.after == {"id": 1, "n": 2}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [None]),
        ({"delete.handling.mode": "drop"}, []),
        ({"delete.tombstone.handling.mode": "rewrite"}, ["true"]),
        ({"delete.handling.mode": "rewrite", "drop.tombstones": False}, ["true", None]),
    ],
)
def test_unwrap(db, config, options, expected):
    options = options | {"add.fields": "op,table"}
    config |= UNWRAP | {f"transforms.u.{key}": value for key, value in options.items()}
    (event,) = drain(config)
    row = {"id": 1, "n": 0, "body": "secret", "__op": "r", "__table": "orders"}
    assert event.to_dict() in (row, row | {"__deleted": "false"})
    db.delete("orders", 1)
    values = [record.value for record in records(drain(config))]
    assert [value and json.loads(value)["__deleted"] for value in values] == expected


def test_regex_router_and_no_tombstones(db, config):
    config |= {
        "tombstones.on.delete": "false",
        "transforms": "r",
        "transforms.r.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.r.regex": r"([^.]+)\.([^.]+)\.([^.]+)",
        "transforms.r.replacement": "cdc-$3",
    }
    drain(config)
    db.delete("orders", 1)
    assert [record.topic for record in records(drain(config))] == ["cdc-orders"]


@pytest.mark.parametrize("expand", [False, True])
def test_outbox(db, expand):
    db.sql(
        "CREATE TABLE sent (id uuid PRIMARY KEY, kind text, aggregateid text, type text,"
        " payload jsonb)"
    )
    options = {
        "route.by.field": "kind",
        "route.topic.replacement": "${routedByValue}.events",
        "table.fields.additional.placement": "type:header:eventType",
        "table.expand.json.payload": expand,
    }
    config = connector(db) | OUTBOX | {f"transforms.o.{k}": v for k, v in options.items()}
    config["key.converter"] = "org.apache.kafka.connect.storage.StringConverter"
    drain(config)
    id = uuid.uuid4()
    db.sql("INSERT INTO sent VALUES (%s, 'order', '7', 'Paid', %s)", [id, '{"n": 1}'])
    db.sql("DELETE FROM sent")
    (record,) = records(drain(config))
    assert (record.topic, record.key) == ("order.events", b"7")
    assert json.loads(record.value) == ({"n": 1} if expand else '{"n": 1}')
    assert record.headers[:2] == [("id", str(id).encode()), ("eventType", b"Paid")]
