import pytest

from cdc_engine import ConfigurationError, Engine, PositionLost
from tests.postgres.server import common_server
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary, wait_until
from tests.unlogged.database import TriggerDatabase


@pytest.fixture
def db():
    with TriggerDatabase(common_server()) as database:
        yield database


def test_values_are_those_of_a_snapshot_whatever_the_writers_settings(db):
    db.sql(
        "CREATE TABLE items (id int PRIMARY KEY, f float8, b bytea, at timestamptz, span interval,"
        " doc json, tags text[], big numeric, t text, two int GENERATED ALWAYS AS (id * 2) STORED)"
    )
    drain(db.url, "stream")
    db.sql("SET extra_float_digits = -3; SET DateStyle = German; SET TimeZone = 'Asia/Tokyo'")
    db.sql("SET bytea_output = escape; SET IntervalStyle = sql_standard")
    db.sql(
        r"""INSERT INTO items VALUES (1, 0.1::float8 + 0.2, '\x00ff5c', now(), '1 mon -2 days',
            '{"a":  1e999}', '{"x,\"y",NULL}', 10 ^ 40::numeric, E'(\t"\\N,\n)'),
            (2, NULL, '', 'infinity', NULL, 'null', '{}', 'NaN', '')"""
    )
    streamed, read = drain(db.url, "stream"), drain(db.url, "snapshot")
    assert repr(rebuild(streamed)) == repr(rebuild(read))
    assert [e.to_dict()["after"] for e in streamed] == [e.to_dict()["after"] for e in read]
    assert (streamed[0].after["f"], streamed[0].after["two"]) == (0.1 + 0.2, 2)


def test_transactions_that_commit_out_of_id_order_are_right_for_every_key(db):
    db.create("items")
    drain(db.url)
    slow = db.another_connection()
    with slow.transaction():
        slow.insert("items", [1])
        db.insert("items", [2], n=1)
        slow.update("items", 2, n=2)
    slow.close()
    events = drain(db.url)
    assert summary(events) == [("c", 2), ("c", 1), ("u", 2)]
    assert rebuild(events) == db.rows("items")


def test_migrations_and_partitions_need_nothing(db):
    db.sql("CREATE TABLE items (id int PRIMARY KEY, n int, body text) PARTITION BY RANGE (id)")
    db.sql("CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10)")
    drain(db.url)
    db.sql("CREATE TABLE high (body text, n int, id int NOT NULL)")
    db.sql("ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20)")
    assert drain(db.url) == []
    db.insert("items", [1])
    db.sql("ALTER TABLE items DROP n, ADD m numeric; UPDATE items SET id = 11, m = 5")
    assert [(each.op, each.after) for each in drain(db.url)] == [
        ("c", {"id": 1, "n": 0, "body": "text"}),
        ("d", None),
        ("c", {"id": 11, "body": "text", "m": 5}),
    ]


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE items DISABLE TRIGGER ALL; ALTER TABLE items ENABLE TRIGGER ALL",
        'DROP TRIGGER "0_cdc_engine" ON items',
        "DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY)",
    ],
)
def test_a_time_without_the_trigger_is_a_gap(db, change):
    db.create("items")
    drain(db.url)
    db.sql(change)
    for _ in range(2):
        with pytest.raises(PositionLost):
            drain(db.url)


def test_an_owner_with_no_replication_right_captures_another_roles_writes(db):
    owner, writer = f"{db.name}_owner", f"{db.name}_writer"
    db.sql(f"CREATE ROLE {owner} LOGIN PASSWORD 'secret'; CREATE ROLE {writer}")
    db.create("items")
    db.sql(f"CREATE SCHEMA cdc_engine AUTHORIZATION {owner}; GRANT INSERT ON items TO {writer}")
    url = f"postgresql+triggers://{owner}:secret@{db.url.rpartition('@')[2]}"
    with pytest.raises(ConfigurationError, match="OWNER TO"):
        drain(url)
    db.sql(f"ALTER TABLE items OWNER TO {owner}")
    drain(url)
    db.sql(f"SET ROLE {writer}; INSERT INTO items VALUES (1); RESET ROLE")
    assert summary(drain(url)) == [("c", 1)]
    assert db.slots() == db.publications() == []


def test_a_notification_wakes_the_reader(db, monkeypatch):
    monkeypatch.setattr("cdc_engine.sources.postgres.triggers.reader._POLL_SECONDS", 3600)
    db.create("items")
    engine, events = collecting(db.url)
    with engine:
        engine.wait_caught_up(PATIENCE)
        db.insert("items", [1])
        wait_until(lambda: events)


def test_rows_are_pruned_once_every_name_has_them_and_drop_removes_the_rest(db):
    db.create("items")
    for name in ("one", "two"):
        drain(db.url, name)
    db.insert("items", range(5))
    kept = "SELECT count(*) FROM cdc_engine.changes"
    assert (len(drain(db.url, "one")), db.value(kept)) == (5, 5)
    assert (len(drain(db.url, "two")), db.value(kept)) == (5, 0)
    for name in ("one", "two"):
        Engine(db.url, name=name).drop()
    assert db.sql("SELECT tgname FROM pg_trigger") == []
    assert db.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'cdc_engine'") == [
        ("offsets",)
    ]
