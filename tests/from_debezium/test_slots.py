"""Taking over a slot and a publication that are set up as Debezium leaves them."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from cdc_engine import ConfigurationError, PositionLost
from tests.from_debezium.support import as_properties, connector, drain, offsets_file
from tests.support.helpers import PATIENCE, summary

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "from_debezium"


@pytest.fixture
def config(db):
    db.create("orders")
    db.insert("orders", [1])
    db.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
    db.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [db.name])
    db.insert("orders", [2])
    return connector(db) | {"slot.name": db.name}


def offset_now(db):
    lsn = int(db.value("SELECT pg_current_wal_insert_lsn() - '0/0'"))
    return {"lsn": lsn, "lsn_proc": lsn, "lsn_commit": lsn}


def test_an_offset_says_where_to_go_on_and_only_once(db, config):
    offset = offset_now(db)
    db.insert("orders", [3])
    assert summary(drain(config, start_at=offset)) == [("c", 3)]
    db.insert("orders", [4])
    assert summary(drain(config, start_at=offset)) == [("c", 4)]
    assert (db.slots(), db.publications()) == ([db.name], ["dbz_publication"])


def test_a_takeover_is_remembered(db, config, cli, tmp_path):
    (tmp_path / "a.properties").write_text(as_properties(config))
    cli("doctor", "a.properties")
    run = "run", "a.properties", "--until-caught-up"
    assert json.loads(cli(*run, "--start-at", "slot").out)["after"]["id"] == 2
    db.insert("orders", [3])
    assert json.loads(cli(*run).out)["after"]["id"] == 3
    assert "log behind it" in cli("status", "a.properties", code=1).out
    cli("drop", "a.properties", "--yes")
    assert (db.slots(), db.publications()) == ([db.name], ["dbz_publication"])


def test_without_start_at_debezium_keeps_its_slot(db, config, cli, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(config))
    printed = cli("run", "a.json", "--until-caught-up", "--offsets", "sqlite:///offsets.db").out
    assert [json.loads(line)["op"] for line in printed.splitlines()] == ["r", "r"]
    assert (tmp_path / "offsets.db").exists()
    assert summary(drain(config, start_at="slot", name="heir")) == [("c", 2)]


def test_a_slot_past_the_offset_is_a_gap(db, config):
    offset = offset_now(db)
    db.insert("orders", [3])
    db.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [db.name])
    with pytest.raises(PositionLost, match="past the position"):
        drain(config, start_at=offset)
    db.insert("orders", [4])
    assert summary(drain(config, start_at="slot")) == [("c", 4)]


def test_a_missing_slot_is_named(config):
    with pytest.raises(ConfigurationError, match="'gone'"):
        drain(config | {"slot.name": "gone"}, start_at="slot")


def test_a_publication_that_the_user_manages_is_used_as_it_is(db):
    for table in ("orders", "other"):
        db.create(table)
        db.insert(table, [1])
    db.sql("CREATE PUBLICATION mine FOR TABLE orders")
    options = {"publication.name": "mine", "publication.autocreate.mode": "disabled"}
    assert [event.table for event in drain(connector(db) | options)] == ["orders"]
    assert db.publications() == ["mine"]


def test_the_example(db, tmp_path, monkeypatch, capsys):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, phone text)")
    db.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
    db.sql("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')")
    (tmp_path / "offsets.dat").write_bytes(offsets_file({"shop": offset_now(db)}))
    db.sql("INSERT INTO orders VALUES (1, '555-0100')")
    keys = {"HOST": "hostname", "PORT": "port", "USER": "user", "PASSWORD": "password"}
    for variable, key in (keys | {"DATABASE": "dbname"}).items():
        monkeypatch.setenv(f"PG{variable}", str(connector(db)[f"database.{key}"]))
    shutil.copy(EXAMPLE / "connector.json", tmp_path)
    monkeypatch.chdir(tmp_path)
    engine = runpy.run_path(str(EXAMPLE / "take_over.py"))["engine"]
    engine.run(until_caught_up=True, timeout=PATIENCE)
    topic, value = capsys.readouterr().out.split(" ", 1)
    assert (topic, json.loads(value)["after"]) == ("shop.public.orders", {"id": 1, "phone": "****"})


def test_partitions_keep_the_topics_that_debezium_gave_them(db, config):
    db.sql("CREATE TABLE log (id int PRIMARY KEY) PARTITION BY RANGE (id)")
    db.sql("CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (0) TO (9)")
    db.sql("INSERT INTO log VALUES (1)")
    events = drain(config | {"table.include.list": "public.log.*"}, start_at="slot")
    assert [event.topic for event in events] == ["shop.public.log_1"]
