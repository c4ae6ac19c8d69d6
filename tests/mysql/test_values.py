"""Decoded values equal what SELECT returns, and are the same in snapshot and stream."""

import json
import struct
from decimal import Decimal
from ipaddress import ip_address
from random import Random
from uuid import UUID

import orjson
import pytest

from cdc_engine.sources.mysql.charsets import of_collation
from tests.mysql import columns
from tests.mysql.conftest import on
from tests.support.helpers import drain, rebuild

EVERYWHERE = on("mysql-gtid-full", "mysql-stock", "mariadb-stock", "mariadb-full")


def as_single(number):
    return struct.unpack("<f", struct.pack("<f", number))[0]


def agrees(type, ours, selected):
    """`selected` is PyMySQL's value."""
    name = type.partition("(")[0].split()[0]
    if selected is None:
        return ours is None
    match name:
        case "bit":
            return ours == int.from_bytes(selected)
        case "float":
            return as_single(ours) == selected
        case "timestamp" if not isinstance(selected, str):
            return ours.replace(tzinfo=None) == selected and not ours.utcoffset()
        case "json":
            expected = json.loads(selected, strict=False, parse_float=Decimal)
            return json.loads(orjson.dumps(ours, default=exactly), parse_float=Decimal) == expected
        case "uuid":
            return ours == UUID(selected)
        case "inet4" | "inet6":
            return ours == ip_address(selected)
        case "vector":
            return struct.pack(f"<{len(ours)}f", *ours) == selected
    return repr(ours) == repr(selected)


def exactly(number):
    return orjson.Fragment(str(number))


@EVERYWHERE
@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3, 4))])
def test_every_type_is_what_select_returns(db, seed):
    random, types = Random(seed), columns.types_on(db)
    names = {f"c{index}": type for index, type in enumerate(types)}
    db.sql("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'")
    drain(db.url)
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(map(' '.join, names.items()))})")
    for key in range(120):
        row = ["NULL" if random.random() < 0.1 else draw(random) for draw in types.values()]
        db.sql(f"INSERT INTO t VALUES ({key}, {', '.join(row)})")

    streamed = [event for event in drain(db.url, snapshot="never") if event.op == "c"]
    read = drain(db.url, "second")

    exact = {n: f"CAST({n} AS DOUBLE)" for n, t in names.items() if t.startswith(("float", "doub"))}
    rows = db.sql(f"SELECT {', '.join(exact.get(n, n) for n in names)} FROM t ORDER BY id")
    assert len(rows) == 120
    wrong = {}
    for created, snapshot, row in zip(streamed, read, rows, strict=True):
        for (name, type), selected in zip(names.items(), row, strict=True):
            ours = created.after[name]
            if not agrees(type, ours, selected) or repr(ours) != repr(snapshot.after[name]):
                wrong[type[:30]] = repr((ours, snapshot.after[name], selected))[:500]
    assert wrong == {}
    assert [e.exact_after for e in streamed] == [e.exact_after for e in read]
    assert [e.to_dict()["after"] for e in streamed] == [e.to_dict()["after"] for e in read]
    assert streamed[0].shape.columns == read[0].shape.columns
    assert all(orjson.loads(event.to_json(schema=True))["schema"] for event in streamed)


@on(pytest.param("mysql-stock", marks=pytest.mark.long), "mariadb-stock")
def test_every_character_set(db):
    sample = "az~\\ éßøþ€ŠЖёїλאعกあｱ㈱①中丂國한ა Ա😀"
    names = [row[0] for row in db.sql("SHOW CHARACTER SET") if row[0] != "binary"]
    declared = ", ".join(f"`{name}` text CHARSET {name}" for name in names)
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {declared})")
    drain(db.url)
    db.sql("SET sql_mode = ''")
    db.sql(f"INSERT INTO t VALUES (1, {', '.join([columns.text_literal(sample)] * len(names))})")

    assert rebuild(drain(db.url)) == rebuild(drain(db.url, "second")) == db.rows("t")


@on("mysql-stock", "mariadb-stock")
def test_every_collation_number_is_known(db):
    table = "COLLATION_CHARACTER_SET_APPLICABILITY" if db.is_mariadb else "COLLATIONS"
    numbers = dict(db.sql(f"SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table}"))
    numbers |= {255: "utf8mb4", 611: "utf8mb4"} if db.is_mariadb else {}  # As in MariaDB 11.8.
    assert {number: of_collation(number, db.is_mariadb) for number in numbers} == numbers


def test_bytes_that_are_no_text_stay_bytes_and_latin1_has_all_256(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a text CHARSET latin1, b text CHARSET cp1250)")
    drain(db.url)
    db.sql(f"INSERT INTO t VALUES (1, X'{bytes(range(256)).hex()}', X'6181')")

    expected = {1: db.rows("t")[1] | {"b": b"a\x81"}}
    assert rebuild(drain(db.url)) == rebuild(drain(db.url, "second")) == expected


@EVERYWHERE
def test_invisible_generated_and_hidden_columns(db):
    hidden = "UNIQUE (body)" if db.is_mariadb else "INDEX ((n + 1))"
    drain(db.url)
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, secret int INVISIBLE DEFAULT 7, n int, body text,"
        f" kept int AS (n * 2) STORED, derived varchar(9) AS (CONCAT('#', n)) VIRTUAL, {hidden})",
        "INSERT INTO t (id, n, body) VALUES (1, 1, 'a')",
        "ALTER TABLE t ADD late bigint DEFAULT 5",
        "UPDATE t SET n = 2",
    )

    _, update = drain(db.url, snapshot="never")
    row = {"id": 1, "secret": 7, "n": 2, "body": "a", "kept": 4, "derived": "#2", "late": 5}
    old = row | {"n": 1, "kept": 2, "derived": "#1"}
    assert update.before == {name: old[name] for name in old if name not in update.refetched}
    assert update.after == drain(db.url, "second")[0].after == row


@on("mysql-stock")
def test_generated_invisible_primary_key(db):
    drain(db.url)
    db.run("SET sql_generate_invisible_primary_key = ON", "CREATE TABLE t (n int)")
    db.sql("INSERT INTO t VALUES (5)")

    (created,), (read,) = drain(db.url, snapshot="never"), drain(db.url, "second")
    assert created.key == read.key == {"my_row_id": 1}


@on("mysql-gtid-full", "mariadb-stock")
def test_labels_that_the_catalog_cannot_show(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, e enum('?','😀'), s set('why?','😁'))")
    drain(db.url)
    db.sql("INSERT INTO t VALUES (1, 1, 1), (2, 2, 3)")

    assert rebuild(drain(db.url)) == rebuild(drain(db.url, "second")) == db.rows("t")


@on("mysql-stock")
def test_partial_json_updates(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, untouched json, n int, doc json)")
    start = {"pad": "x" * 900, "list": [1, "two", [3], 4, 5], "a b": {"é": "long enough", "k": 1.5}}
    db.sql("INSERT INTO t VALUES (1, '[1]', 0, %s)", [json.dumps(start)])
    drain(db.url)
    db.sql("SET binlog_row_value_options = 'PARTIAL_JSON'")
    expected = []
    for change in (
        "JSON_SET(doc, '$.list[0]', 7, '$.\"a b\".\"é\"', 'short')",
        "JSON_REPLACE(doc, '$.list[last]', 'end', '$.list[last - 1]', NULL)",
        "JSON_REMOVE(doc, '$.list[1]', '$.\"a b\".k')",
        "JSON_SET(doc, '$.new', 1.50, '$.\"a b\".a', DATE'2020-01-02')",
        "JSON_SET(doc, '$.list[99]', TRUE, '$.list[0][0]', 8)",
        "JSON_SET(doc, '$.new[1]', 2)",
        "JSON_SET(doc, '$.list[last - 50]', 'front')",
        "JSON_REMOVE(doc, '$.absent')",
        "NULL",
    ):
        db.sql(f"UPDATE t SET n = n + 1, doc = {change}")
        expected.append(db.value("SELECT doc FROM t"))

    events = drain(db.url)
    assert [event.to_dict()["after"]["doc"] for event in events] == expected
    assert all(event.after["untouched"] == [1] for event in events)
    logged = db.sql(
        "SHOW BINLOG EVENTS IN %s FROM %s LIMIT 9", [events[0].source.file, events[0].source.pos]
    )
    assert logged[0][2] == "Update_rows_partial"


@on("mysql-stock", "mariadb-stock")
def test_row_over_16_megabytes(db):
    db.create("t")
    drain(db.url)
    db.sql("INSERT INTO t VALUES (1, 0, REPEAT('0123456789', 1700000)), (2, 0, 'after it')")

    expected = {1: {"id": 1, "n": 0, "body": "0123456789" * 1_700_000}}
    expected[2] = {"id": 2, "n": 0, "body": "after it"}
    assert (rebuild(drain(db.url)) == rebuild(drain(db.url, "second")) == expected) is True
