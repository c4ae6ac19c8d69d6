"""Tables of every kind, and what happens to them while they are captured."""

import pytest

from cdc_engine import ConfigurationError, Engine, PositionLost
from cdc_engine.sources.postgres import PostgresSource, PostgresTriggerSource
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary

PARTITIONED = """
CREATE TABLE items (id int PRIMARY KEY, n int, body text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (100);
CREATE TABLE high PARTITION OF items FOR VALUES FROM (100) TO (200);
"""


def run_until(db, condition, **options):
    """Stops cleanly behind the first event for which the condition holds."""
    engine, events = collecting(db.url, **options)
    engine.on_change(lambda event: condition(event) and engine.stop())
    engine.run(timeout=PATIENCE)
    return events


def test_rows_of_one_copy_resume_by_count(db):
    db.create("items")
    drain(db.url)
    with db.connection.cursor().copy("COPY items (id) FROM STDIN") as copy:
        copy.write("".join(f"{key}\n" for key in range(1000)))
    events = run_until(db, lambda event: event.key["id"] == 9) + drain(db.url)
    assert [event.key["id"] for event in events] == list(range(1000))
    assert len({event.id for event in events}) == 1000 > len({e.source.lsn for e in events})


def test_a_stop_between_any_two_events_loses_and_repeats_nothing(db):
    db.create("items")
    drain(db.url)
    db.sql("INSERT INTO items VALUES (1)")
    db.sql("INSERT INTO items VALUES (2)")
    db.sql("UPDATE items SET id = 3 WHERE id = 1")
    events = [event for _ in range(4) for event in run_until(db, lambda event: True)]
    assert summary(events + drain(db.url)) == [("c", 1), ("c", 2), ("d", 1), ("c", 3)]


def test_a_partitioned_table_is_one_table(db, caplog):
    db.sql(PARTITIONED)
    db.insert("items", [1, 101])
    engine, events = collecting(db.url)
    with engine:
        engine.wait_caught_up(PATIENCE)
        db.update("items", 1, id=102)
        db.sql(
            "CREATE TABLE more (LIKE items); INSERT INTO more VALUES (200); ALTER TABLE "
            "items ATTACH PARTITION more FOR VALUES FROM (200) TO (300)"
        )
        engine.wait_caught_up(PATIENCE)
        assert "partitions of public.items changed" in caplog.text
    assert {event.table for event in events} == {"items"}
    assert rebuild(events) == db.rows("items")


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE low",
        "DROP TABLE low",
        "ALTER TABLE items DETACH PARTITION low",
        "ALTER TABLE items ATTACH PARTITION filled DEFAULT",
    ],
)
@pytest.mark.parametrize("reload", [True, False])
@pytest.mark.parametrize("kind", [PostgresSource, PostgresTriggerSource])
def test_rows_that_move_with_a_partition_while_stopped(db, caplog, change, reload, kind):
    db.sql(f"{PARTITIONED} CREATE TABLE filled (LIKE items INCLUDING ALL)")
    db.insert("items", [1, 101])
    db.insert("filled", [200])
    source = kind(db.url, reload_partitions=reload)
    drain(source, tables="items")
    db.sql(change)
    assert rebuild(drain(source, tables="items")) == (db.rows("items") if reload else {})
    assert drain(source, tables="items") == []
    assert caplog.text.count("partitions of public.items changed") == 1


def test_a_new_partition_needs_no_snapshot(db, caplog):
    db.sql(PARTITIONED)
    db.insert("items", [1])
    drain(db.url)
    db.sql("CREATE TABLE more PARTITION OF items FOR VALUES FROM (200) TO (300)")
    db.sql("CREATE TABLE empty (LIKE items)")
    db.sql("ALTER TABLE items ATTACH PARTITION empty DEFAULT")
    db.insert("items", [200])
    assert summary(drain(db.url)) == [("c", 200)]
    assert "partitions" not in caplog.text


def test_whole_old_rows_must_be_logged_by_every_partition(db):
    db.sql(PARTITIONED)
    db.insert("items", [1], n=5)
    drain(db.url)
    db.sql("ALTER TABLE items REPLICA IDENTITY FULL")
    db.delete("items", 1)
    with pytest.raises(
        ConfigurationError, match='ALTER TABLE "public"."low" REPLICA IDENTITY FULL'
    ):
        drain(db.url)
    db.sql("ALTER TABLE low REPLICA IDENTITY FULL; ALTER TABLE high REPLICA IDENTITY FULL")
    assert drain(db.url)[0].before == {"id": 1}


def test_an_inheritance_parent_does_not_bring_its_children(db):
    db.sql("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent)")
    db.sql("INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2)")
    assert summary(drain(db.url, tables="parent")) == [("r", 1)]
    db.sql("UPDATE child SET id = 3")


def test_swapping_deferrable_keys_keeps_both_rows(db):
    db.sql("CREATE TABLE items (id int PRIMARY KEY DEFERRABLE, n int, body text)")
    db.sql(
        "ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, 10), "
        "(2, 20), (3, 30)"
    )
    events = drain(db.url)
    db.sql("UPDATE items SET id = 3 - id WHERE id < 3")
    db.delete("items", 3)
    events += drain(db.url)
    assert rebuild(events) == db.rows("items")
    assert sum((e.after or {}).get("n", 0) - (e.before or {}).get("n", 0) for e in events) == 30


def test_an_identity_index_is_the_key(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL UNIQUE)")
    db.sql("ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key; INSERT INTO t VALUES (1, 'a')")
    events = drain(db.url)
    db.sql("DELETE FROM t")
    assert [event.key for event in events + drain(db.url)] == [{"code": "a"}] * 2


def test_a_table_with_no_key_starts_over_and_then_streams(db):
    db.sql(
        "CREATE TABLE t AS SELECT generate_series(1, 20000) AS n; ALTER TABLE t "
        "REPLICA IDENTITY FULL"
    )
    run_until(db, lambda event: event.after["n"] == 5)
    db.sql("INSERT INTO t VALUES (0)")
    assert sorted(event.after["n"] for event in drain(db.url)) == list(range(20001))
    db.sql("UPDATE t SET n = -1 WHERE n = 0")
    (update,) = drain(db.url)
    assert (update.op, update.key, update.key_json()) == ("u", {}, None)
    Engine(db.url, name="test").snapshot("t")
    assert len(drain(db.url)) == 20001


def test_a_snapshot_pages_by_the_servers_order_of_keys(db):
    db.sql("CREATE EXTENSION citext; CREATE TABLE t (id citext, n int, PRIMARY KEY (id, n))")
    db.sql(
        "INSERT INTO t SELECT c, generate_series(1, 30) FROM unnest(ARRAY['a', 'B', "
        "'c', E'\\t''Z']) c"
    )
    events = run_until(db, lambda event: event.key == {"id": "a", "n": 20})
    db.sql("INSERT INTO t VALUES ('A', 0), ('b', 0)")
    keys = [tuple(event.key.values()) for event in events + drain(db.url)]
    assert sorted(keys) == sorted(db.sql("SELECT * FROM t"))


def test_a_truncate_across_a_resumed_snapshot_leaves_the_right_rows(db):
    db.create("items")
    db.insert("items", range(100))
    events = run_until(db, lambda event: event.key["id"] == 50)
    db.truncate("items")
    db.insert("items", [1, 99])
    assert rebuild(events + drain(db.url)) == db.rows("items")


@pytest.mark.parametrize(
    "migration",
    ["ALTER TABLE items ALTER n TYPE bigint", "ALTER TABLE items DROP n", "TRUNCATE items"],
)
def test_a_migration_during_the_snapshot_neither_waits_nor_hides_rows(db, migration):
    db.create("items")
    db.insert("items", range(60_000))
    engine, events = collecting(db.url)

    @engine.on_change(ops="r")
    def migrate(event):
        if event.key["id"] == 0:
            db.sql(f"SET lock_timeout = '20s'; {migration}")

    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert rebuild(events).keys() == db.rows("items").keys()


def test_schema_changes_are_reported_in_their_place(db):
    db.create("items")

    def run():
        engine, seen = collecting(db.url)
        engine.on_schema_change(seen.append)
        engine.run(until_caught_up=True, timeout=PATIENCE)
        return seen

    run()
    db.insert("items", [1])
    db.sql(
        "ALTER TABLE items DROP n, ADD price numeric(5, 1); INSERT INTO items VALUES (2, 'b', 1.5)"
    )
    first, change, second = run()
    assert list(first.after) == ["id", "n", "body"]
    assert (change.added, change.removed, change.after["price"]) == (
        ["price"],
        ["n"],
        "numeric(5,1)",
    )
    assert str(second.after["price"]) == "1.5"
    db.sql("INSERT INTO items VALUES (3)")
    assert summary(run()) == [("c", 3)]


def test_changes_made_under_another_name_are_not_lost(db):
    db.create("items")
    drain(db.url, tables="items")
    db.sql(
        "ALTER TABLE items RENAME TO aside; INSERT INTO aside VALUES (1); ALTER TABLE "
        "aside RENAME TO items"
    )
    assert summary(drain(db.url, tables="items")) == [("c", 1)]


def test_odd_names_stay_text(db):
    table = '"we\'ird ""%s"" {x}; --"'
    db.sql(f'CREATE SCHEMA "my.schema"; CREATE TABLE "my.schema".{table} ("i d%" text PRIMARY KEY)')
    db.sql(f"""INSERT INTO "my.schema".{table} SELECT generate_series(1, 40) || '''; --'""")
    name = 'it\'s a "name"; --'
    assert len(drain(db.url, name)) == 40
    db.sql(f'DELETE FROM "my.schema".{table}')
    assert {event.table for event in drain(db.url, name)} == {'we\'ird "%s" {x}; --'}


@pytest.mark.parametrize(
    "sabotage",
    [
        "DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, n int, body text)",
        "ALTER PUBLICATION {0} DROP TABLE items; ALTER PUBLICATION {0} ADD TABLE items",
        "ALTER PUBLICATION {0} DROP TABLE items",
        "ALTER PUBLICATION {0} SET (publish = 'delete')",
        "DROP PUBLICATION {0}",
    ],
)
def test_a_table_that_left_the_publication_is_a_gap(db, sabotage):
    db.create("items")
    engine, _ = collecting(db.url, tables="items")
    with engine:
        engine.wait_caught_up(PATIENCE)
        db.sql(sabotage.format(*db.publications()))
        db.insert("items", [1])
        with pytest.raises(PositionLost):
            engine.wait_caught_up(PATIENCE)
    with pytest.raises(PositionLost):
        drain(db.url, tables="items")
    events = drain(db.url, tables="items", snapshot="when_needed")
    db.insert("items", [2])
    assert rebuild(events + drain(db.url, tables="items")) == db.rows("items")


def test_a_table_added_under_an_open_transaction_misses_nothing(db):
    db.create("items")
    db.create("others")
    drain(db.url, tables="others")
    engine, events = collecting(db.url, tables=["items", "others"])
    slow = db.another_connection()
    with slow.transaction():
        slow.insert("items", [1])
        engine.start()
        db.insert("items", [2])
    slow.close()
    engine.wait_caught_up(PATIENCE)
    engine.stop()
    assert rebuild(events) == db.rows("items")


def test_a_given_publication_shapes_snapshot_and_stream_alike(db):
    db.create("items")
    db.create("unpublished")
    shaped = db.version >= 15
    db.sql(f"CREATE PUBLICATION mine FOR TABLE items {'(id, n) WHERE (id > 1)' if shaped else ''}")
    db.insert("items", [1, 2])
    source = PostgresSource(db.url, publication="mine")
    events = drain(source)
    db.insert("items", [0, 3])
    rows = rebuild(events + drain(source))
    assert rows == ({2: {"id": 2, "n": 0}, 3: {"id": 3, "n": 0}} if shaped else db.rows("items"))
    with pytest.raises(ConfigurationError, match="ADD TABLE"):
        drain(source, "other", tables="unpublished")
    db.sql("ALTER PUBLICATION mine DROP TABLE items")
    with pytest.raises(PositionLost):
        drain(source)
    Engine(source, name="test").drop()
    assert (db.slots(), db.publications()) == ([], ["mine"])


def test_logical_messages_arrive_once_and_in_order(db):
    db.create("items")

    def run():
        engine, seen = collecting(db.url)
        engine.on_message("app")(seen.append)
        engine.run(until_caught_up=True, timeout=PATIENCE)
        return seen

    run()
    emit = "SELECT pg_logical_emit_message({}, '{}', '{}')".format
    db.sql(emit("false", "app", "at once"))
    db.sql(
        f"INSERT INTO items VALUES (1); {emit('true', 'app', 'with it')}; "
        f"{emit('true', 'other', '')}"
    )
    loose, event, message = run()
    assert (loose.content, loose.transactional) == (b"at once", False)
    assert (event.op, message.content, message.transactional) == ("c", b"with it", True)
    assert run() == []
