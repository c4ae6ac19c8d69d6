"""What is accepted and refused before any connection is opened."""

import json
import traceback
from base64 import b64encode

import bson
import pytest

from cdc_engine import ConfigurationError, Engine
from cdc_engine.debezium.config.files import load, resolved
from cdc_engine.debezium.config.offsets import position_from
from tests.from_debezium.support import UNCONNECTED, as_properties, offsets_file

MYSQL = UNCONNECTED | {"connector.class": "io.debezium.connector.mysql.MySqlConnector"}
MONGODB = {
    "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
    "mongodb.connection.string": "mongodb://app:hunter2@127.0.0.1/?replicaSet=rs0",
    "topic.prefix": "shop",
}
OLD_MONGODB = {
    "connector.class": MONGODB["connector.class"],
    "mongodb.hosts": "rs0/127.0.0.1:27017",
    "mongodb.name": "shop",
    "mongodb.user": "app",
    "mongodb.password": "hunter2",
}
OUTBOX = {"transforms": "o", "transforms.o.type": "io.debezium.transforms.outbox.EventRouter"}
OFFSET = {"lsn": (1 << 32) + 300, "lsn_proc": (1 << 32) + 300, "lsn_commit": (1 << 32) + 255}


def refusal(config, **options):
    with pytest.raises(ConfigurationError) as caught:
        Engine.from_debezium(config, **options)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("config", [UNCONNECTED, MYSQL, MONGODB, OLD_MONGODB], ids=range(4))
def test_each_connector_is_built_and_hides_its_password(config):
    engine = Engine.from_debezium(config)
    assert engine.name == "shop"
    assert "127.0.0.1" in repr(engine)
    assert "hunter2" not in repr((engine, engine.offsets, engine.status(), engine._settings))


@pytest.mark.parametrize(
    "key",
    [
        "tasks.max",
        "offset.storage.file.filename",
        "heartbeat.interval.ms",
        "database.history.kafka.topic",
        "schema.history.internal.kafka.bootstrap.servers",
        "topic.creation.default.partitions",
        "database.whitelist",
        "debezium.sink.type",
    ],
)
def test_keys_that_do_not_matter_are_ignored(key):
    assert Engine.from_debezium(UNCONNECTED | {key: "1"}).name == "shop"


def test_an_unsupported_key_passes_with_its_default():
    assert Engine.from_debezium(UNCONNECTED | {"provide.transaction.metadata": False}).name


@pytest.mark.parametrize(
    "extra",
    [
        {"message.key.columns": "public.orders:n"},
        {"provide.transaction.metadata": "true"},
        {"snapshot.select.statement.overrides": "public.orders"},
        {"snapshot.mode": "always"},
        {"decimal.handling.mode": "exact"},
        {"value.converter": "io.confluent.connect.avro.AvroConverter"},
        {"value.converter": "org.apache.kafka.connect.storage.StringConverter"},
        {"connector.class": "io.debezium.connector.oracle.OracleConnector"},
        {"skipped.operations": "r"},
        {"table.include.list": "public.(orders"},
        {"table.include.list": "a", "table.exclude.list": "b"},
        {"table.include.list": "a", "table.whitelist": "b"},
        {"database.port": "54 32"},
        {"database.hostname": "app:hunter2@127.0.0.1"},
        {"database.password": "${vault:hunter2}"},
        {"database.dbname": ""},
        {"database.user": "${env:CDC_TEST_UNSET}"},
        {"topic.prefix": "my shop"},
        {"database.truststore.password": "hunter2"},
        {"transforms": "x", "transforms.x.type": "io.debezium.transforms.Filter"},
        OUTBOX | {"transforms.o.predicate": "p"},
        OUTBOX | {"transforms.o.route.topic.replacement": "${other}"},
        OUTBOX | {"transforms.o.table.fields.additional.placement": "type:envelope"},
    ],
    ids=lambda extra: list(extra)[-1],
)
def test_a_refusal_names_the_key(extra):
    assert list(extra)[-1] in refusal(UNCONNECTED | extra)


def test_a_misspelt_key_gets_a_suggestion():
    assert "Did you mean table.include.list?" in refusal(UNCONNECTED | {"table.inclde.list": "a"})


def test_a_salt_is_never_shown():
    assert "salt.***" in refusal(MONGODB | {"column.mask.hash.SHA-256.with.salt.hunter2": "a.b.c"})


@pytest.mark.parametrize(
    "text", [json.dumps(UNCONNECTED), as_properties(UNCONNECTED)], ids=["json", "properties"]
)
def test_text_in_place_of_a_path_is_not_echoed(text):
    assert "Pass a file or a dict" in refusal(text)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{"database.password": "hunter2",}', "line 1"),
        ("a.json", b'{"a": 1, "a": 2}', "two different values"),
        ("a.json", b'{"tasks.max": NaN}', "connector.class"),
        ("a.json", b"[]", "connector.class"),
        ("a.json", b'{"database": {"port": 1}}', "flat keys"),
        ("a.properties", b"a=1\nhunter2\n", "Line 2"),
        ("a.properties", "a=é".encode("latin-1"), "UTF-8"),
        ("a.properties", "a=1".encode("utf-16"), "UTF-8"),
        ("a.yaml", b"a: 1", "YAML"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


def test_properties_are_read_as_java_reads_them(tmp_path):
    text = "\ufeff#\r\n!\r\n a = 1\r\nb:x\\\\.y\r\nc 3\r\nd=p,\\\r\n  q\r\ne=\\u00e9=#\r\nf=\r\n"
    (tmp_path / "a.properties").write_bytes(text.encode())
    expected = {"a": "1", "b": r"x\.y", "c": "3", "d": "p,q", "e": "é=#", "f": ""}
    assert load(tmp_path / "a.properties") == expected


def test_references_are_filled_in(tmp_path, monkeypatch):
    monkeypatch.setenv("CDC_TEST_PART", "a")
    (tmp_path / "secrets").write_text("part=b\n")
    value = f"${{env:CDC_TEST_PART}}${{CDC_TEST_PART}}${{file:{tmp_path}/secrets:part}}${{hunter2}}"
    assert resolved("database.password", value) == "aab${hunter2}"


def test_an_offset_in_each_form(tmp_path):
    listing = {"offsets": [{"partition": {"server": "shop"}, "offset": OFFSET}]}
    store, saved = tmp_path / "offsets.dat", tmp_path / "offsets.json"
    store.write_bytes(offsets_file({"other": {"lsn": 1}, "shop": OFFSET}))
    saved.write_text(json.dumps(listing), encoding="utf-8-sig")
    for form in (OFFSET, json.dumps(OFFSET), listing, store, str(store), saved, "1/FF"):
        assert position_from(form, "postgresql", "shop") == "1/FF"


def test_the_offsets_of_mysql_and_mongodb():
    place = {"file": "binlog.000003", "pos": 157}
    assert position_from(place, "mysql", "shop") == "binlog.000003:157"
    assert position_from(place | {"gtids": "0-1-42"}, "mysql", "shop") == "0-1-42"
    data, time = "8265A1B2C3000000012B0429296E1404", {"sec": 5, "ord": 2}
    for token in (data, b64encode(bson.encode({"_data": data})).decode()):
        assert position_from(time | {"resume_token": token}, "mongodb", "shop") == data
    assert position_from(time, "mongodb", "shop") == bson.Timestamp(5, 2)


@pytest.mark.parametrize(
    ("config", "start_at", "cause"),
    [
        (UNCONNECTED, OFFSET | {"snapshot": "INITIAL", "snapshot_completed": False}, "snapshot"),
        (UNCONNECTED, OFFSET | {"incremental_snapshot_collections": "[1]"}, "snapshot"),
        (UNCONNECTED, {"file": "binlog.000003", "pos": 4}, "no offset of a postgresql"),
        (UNCONNECTED, {"offsets": []}, "0 offsets for topic.prefix=shop"),
        (UNCONNECTED, {"offsets": [1]}, "no offset of a postgresql"),
        (UNCONNECTED, {}, "no offset of a postgresql"),
        (UNCONNECTED, '{"lsn": ', "no valid JSON"),
        (UNCONNECTED, "missing/offsets.dat", "Cannot read the offsets"),
        (MYSQL, "slot", "Only PostgreSQL"),
        (MONGODB, {"sec": 1, "ord": 1, "initsync": True}, "snapshot"),
    ],
)
def test_an_unusable_offset_is_refused(config, start_at, cause):
    assert cause in refusal(config, start_at=start_at)
