"""Values as Python objects, checked against what the server was given."""

import datetime
import random
from decimal import Decimal

import orjson
import pytest
from psycopg.types.json import Json

from cdc_engine import UNAVAILABLE, Engine, Interval
from tests.support.helpers import PATIENCE, drain, rebuild, summary

AWKWARD = "ab,\"\\{}()[] \t\n;=>é😀NUL'"


def random_text(chance):
    return chance.choice(["", "NULL", "".join(chance.choices(AWKWARD, k=chance.randint(1, 8)))])


def test_random_values_come_back_as_they_were_written(db):
    db.sql("CREATE EXTENSION hstore; CREATE TYPE pair AS (a text, b text[])")
    db.sql("CREATE TYPE textrange AS RANGE (subtype = text)")
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, grid text[], pair pair, map hstore, span interval,"
        " doc json, blob bytea, number numeric, words textrange)"
    )
    chance, expected = random.Random(7), {}

    def insert(key):
        a, b, c = (random_text(chance) for _ in range(3))
        micros, months = chance.randint(-(10**13), 10**13), chance.choice([0, 0, -14, 5])
        days = chance.randint(-400, 400)
        row = expected[key] = {
            "id": key,
            "grid": [[a, None], [b, c]],
            "pair": {"a": a, "b": [b, None]},
            "map": {b: c},
            "span": Interval(months, days, micros)
            if months
            else datetime.timedelta(days, 0, micros),
            "doc": {a: [chance.getrandbits(chance.choice([8, 64, 200])), chance.random()]},
            "blob": chance.randbytes(5),
            "number": Decimal(f"{chance.getrandbits(150)}E-{chance.randrange(40)}"),
            "words": c,
        }
        span = str(Interval(months, days, micros))
        db.sql(
            "INSERT INTO t VALUES (%s, %s, ROW(%s, %s), hstore(%s::text, %s::text), %s, %s, %s, %s,"
            " textrange(%s, NULL))",
            [
                key,
                row["grid"],
                a,
                [b, None],
                b,
                c,
                span,
                Json(row["doc"]),
                row["blob"],
                row["number"],
                c,
            ],
        )

    for key in range(150):
        insert(key)
    events = drain(db.url)
    for key in range(150, 300):
        insert(key)
    rows = rebuild(events + drain(db.url))
    assert {key: {**row, "words": row["words"].lower} for key, row in rows.items()} == expected


def test_generated_and_dropped_columns_agree_in_snapshot_and_stream(db):
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, gone int, twice int GENERATED ALWAYS AS "
        "(id * 2) STORED)"
    )
    db.sql("ALTER TABLE t DROP gone; ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1)")
    (read,) = drain(db.url)
    db.sql("UPDATE t SET id = id")
    (update,) = drain(db.url)
    assert read.after == update.after == ({"id": 1, "twice": 2} if db.version >= 18 else {"id": 1})


def test_the_roles_own_settings_do_not_change_values(db):
    for setting in ("DateStyle = German", "TimeZone = 'Asia/Tokyo'", "bytea_output = escape"):
        db.sql(f"ALTER DATABASE {db.name} SET {setting}")
    db.sql("CREATE TABLE t (id date PRIMARY KEY, at timestamptz, b bytea)")
    db.sql("INSERT INTO t VALUES ('2020-01-02', '2020-01-02 03:00+00', '\\x00')")
    (event,) = drain(db.url)
    at = datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)
    assert event.after == {"id": at.date(), "at": at, "b": b"\0"}


def test_json_keeps_its_text_until_a_transform_edits_it(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, doc json)")
    db.sql("""INSERT INTO t VALUES (1, '{"n":  1.10}'), (2, '{"phone": "555-0100"}')""")

    def mask(event):
        event.after["doc"].pop("phone", None)
        event.after["id"] = "hidden"
        return event

    kept, masked = drain(db.url, transforms=[mask])
    assert kept.to_dict()["after"]["doc"] == '{"n":  1.10}'
    assert b"555-0100" not in masked.to_json(schema=True)
    assert orjson.loads(masked.key_json()) == {"id": "hidden"}


@pytest.fixture
def toasted(db):
    db.create("items")
    db.sql("ALTER TABLE items ALTER body SET STORAGE EXTERNAL")
    db.insert("items", [1], body="x" * 20_000)
    return db


@pytest.mark.parametrize(("identity", "refetched"), [("DEFAULT", ("body",)), ("FULL", ())])
def test_an_unchanged_toast_value_is_in_after(toasted, identity, refetched):
    toasted.sql(f"ALTER TABLE items REPLICA IDENTITY {identity}")
    drain(toasted.url)
    toasted.update("items", 1, n=1)
    (update,) = drain(toasted.url)
    assert update.after == {"id": 1, "n": 1, "body": "x" * 20_000}
    assert update.refetched == refetched
    toasted.update("items", 1, id=2)
    deleted, created = drain(toasted.url)
    assert created.after == toasted.rows("items")[2]
    assert list(deleted.before) == (["id"] if refetched else ["id", "n", "body"])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("char(20000)", "'padded'"),
        ("bytea", "decode(repeat('00ff', 9000), 'hex')"),
        ("bool[]", "array_fill(true, '{20000}')"),
        ("json", "to_json(repeat('é', 9000))"),
        ("pair", "(NULL, repeat('x', 20000))"),
    ],
)
def test_a_value_that_is_read_again_equals_the_logged_one(db, kind, value):
    db.sql("CREATE TYPE pair AS (a int, b text)")
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, n int, v {kind})")
    db.sql("ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    drain(db.url)
    db.sql(f"INSERT INTO t VALUES (1, 0, {value}); UPDATE t SET n = 1")
    insert, update = drain(db.url)
    assert update.refetched == ("v",)
    assert update.after["v"] == insert.after["v"]


def test_a_toast_value_whose_row_is_gone_is_unavailable(toasted):
    drain(toasted.url)
    toasted.update("items", 1, n=1)
    toasted.delete("items", 1)
    update, _ = drain(toasted.url)
    assert update.after["body"] is UNAVAILABLE
    assert update.to_dict()["after"]["body"] == "__debezium_unavailable_value"
    with pytest.raises(Exception, match="cannot adapt"):
        toasted.sql("SELECT %s", [UNAVAILABLE])


def test_a_toast_value_is_found_after_its_column_was_renamed(toasted):
    drain(toasted.url)
    toasted.update("items", 1, n=1)
    toasted.sql("ALTER TABLE items RENAME body TO content")
    assert drain(toasted.url)[0].after["body"] == "x" * 20_000


def test_many_large_values_are_read_again_in_bounded_parts(toasted):
    toasted.insert("items", range(2, 120), body="y" * 300_000)
    drain(toasted.url, snapshot="never")
    toasted.sql("UPDATE items SET n = 1")
    engine, batches = Engine(toasted.url, name="test"), []
    engine.on_batch(max_wait=0)(batches.append)
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert max(map(len, batches)) < 10
    assert rebuild(event for batch in batches for event in batch) == toasted.rows("items")


def test_a_toasted_key_is_no_key_change(db):
    db.sql(
        "CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL"
    )
    db.sql("INSERT INTO t VALUES (repeat('k', 2500), 0)")
    drain(db.url)
    db.sql("UPDATE t SET n = 1")
    assert summary(drain(db.url)) == [("u", "k" * 2500)]
