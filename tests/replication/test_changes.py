"""What every SQL target does with rows and with changes of schema."""

import pytest

from cdc_engine import ConfigurationError, HandlerError
from cdc_engine.sinks.replication import Replication
from tests.replication.conftest import assert_verified, into, replicate, rows
from tests.support.helpers import PATIENCE


def test_rows_and_every_kind_of_change_arrive(source, target):
    for table in ("items", "emptied", "never_used"):
        source.create(table)
    source.sql("CREATE TABLE tags (a text, b int, PRIMARY KEY (a, b))")
    source.sql("INSERT INTO tags VALUES ('a', 1), ('A', 1), ('a ', 1), ('a', 2)")
    source.sql("CREATE TABLE log (n int, note text); ALTER TABLE log REPLICA IDENTITY FULL")
    source.sql(
        "INSERT INTO log VALUES (1, 'x'), (1, 'x'), (1, 'x'), (1, 'X'), (2, NULL), (2, NULL)"
    )
    source.insert("items", range(10))
    source.insert("emptied", range(3))
    replicate(source, target)
    assert rows(target, "items") == rows(source, "items")

    source.insert("items", [10, 11])
    source.update("items", 1, n=5, body=None)
    source.update("items", 2, id=20)
    source.delete("items", 3)
    source.delete("items", 4)
    source.insert("items", [4], n=44)
    source.delete("items", 11)
    source.insert("emptied", [7])
    source.truncate("emptied")
    source.insert("emptied", [8])
    source.sql("DELETE FROM tags WHERE a = 'A'; INSERT INTO tags VALUES ('b', 1)")
    source.sql("DELETE FROM log WHERE ctid IN ('(0,1)', '(0,2)', '(0,5)')")
    source.sql("INSERT INTO log VALUES (3, 'y'), (3, 'y'); UPDATE log SET n = 4 WHERE n = 3")
    copy = replicate(source, target)
    for table in ("items", "emptied", "never_used", "tags", "log"):
        assert rows(target, table) == rows(source, table)
    assert_verified(copy)
    assert not source.value("SELECT to_regnamespace('cdc_engine')")


def test_added_columns_are_followed_with_what_their_defaults_did_to_old_rows(source, target):
    source.create("items")
    source.insert("items", range(5))
    replicate(source, target)
    source.insert("items", [5])
    source.sql("ALTER TABLE items ADD rank int DEFAULT 7, DROP n")
    source.sql("ALTER TABLE items RENAME body TO note")
    source.update("items", 1, rank=8)
    copy = replicate(source, target)
    assert rows(target, "items", "id, note, items.rank") == rows(source, "items")
    assert_verified(copy)


def test_a_table_created_later_is_copied_while_it_runs(source, target):
    source.create("items")
    with Replication(source.url, target.url, name="copy") as copy:
        copy.wait_caught_up(PATIENCE)
        source.sql("CREATE SCHEMA billing; CREATE TABLE billing.bills (id int PRIMARY KEY)")
        source.sql("INSERT INTO billing.bills VALUES (1)")
        copy.wait_caught_up(PATIENCE)
        name = "billing.bills" if target.url.startswith("postgres") else "billing_bills"
        assert rows(target, name) == [(1,)]


def test_a_new_snapshot_sweeps_stale_rows_also_across_a_stop(source, target):
    source.create("items")
    source.sql("CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL")
    source.insert("items", range(300))
    source.sql("INSERT INTO log VALUES (1), (1), (2)")
    replicate(source, target).drop()
    source.sql("DELETE FROM items WHERE id % 3 = 0; DELETE FROM log WHERE n = 2")
    source.update("items", 1, n=9)

    def stop_midway(event):
        if event.after.get("id") == 151:
            stopped.stop()
        return event

    stopped = Replication(source.url, target.url, name="copy", transforms=stop_midway)
    stopped.run(timeout=PATIENCE)
    assert len(rows(target, "items")) == 300
    replicate(source, target)
    assert rows(target, "items") == rows(source, "items")
    assert rows(target, "log") == [(1,), (1,)]

    target.sql("INSERT INTO items VALUES (999, 0, 'stray')")
    stopped.snapshot("items")
    replicate(source, target)
    assert rows(target, "items") == rows(source, "items")


def test_rows_can_trade_unique_values_and_a_real_collision_loses_nothing(source, target):
    source.create("items")
    source.sql("INSERT INTO items VALUES (1, 1, 'a'), (2, 2, 'b')")
    target.sql("CREATE TABLE items (id int PRIMARY KEY, n int UNIQUE, body text, own int)")
    replicate(source, target)
    target.sql("UPDATE items SET own = 5")
    source.update("items", 1, body="c")
    replicate(source, target)
    assert rows(target, "items") == [(1, 1, "c", 5), (2, 2, "b", 5)]

    source.sql("UPDATE items SET n = 3 - n")
    replicate(source, target)
    before = rows(source, "items")
    assert rows(target, "items", "id, n, body") == before
    source.insert("items", [3], n=1)
    with pytest.raises(HandlerError, match="(?i)refuses a change to public.items.*(unique|dupl)"):
        replicate(source, target)
    assert rows(target, "items", "id, n, body") == before


def test_large_values_that_an_update_leaves_out_are_kept(source, target):
    source.create("items")
    source.sql("ALTER TABLE items ALTER body SET STORAGE EXTERNAL")
    source.insert("items", [1, 2], body="x" * 10_000)
    replicate(source, target)
    source.sql("UPDATE items SET n = 1")
    source.delete("items", 2)
    replicate(source, target)
    assert rows(target, "items") == [(1, 1, "x" * 10_000)]
    source.sql("UPDATE items SET n = 2; ALTER TABLE items DROP body")
    replicate(source, target)
    assert rows(target, "items", "id, n") == [(1, 2)]


def test_odd_names_stay_names(source, target):
    table, column = '"a ""b"" `c` %s; --"', '"x%y?{0}\\\'"'
    source.sql(f'CREATE TABLE {table} ({column} text PRIMARY KEY, "select" int)')
    source.sql(f"INSERT INTO {table} VALUES ('%s''); --\\', 1), ('gone', 1)")
    replicate(source, target)
    source.sql(f"UPDATE {table} SET \"select\" = 2; DELETE FROM {table} WHERE {column} = 'gone'")
    assert_verified(replicate(source, target))
    name = '`a "b" ``c`` %s; --`' if target.url.startswith(("mysql", "maria")) else table
    assert rows(target, name) == [("%s'); --\\", 2)]


def test_verify_names_each_kind_of_difference(source, target):
    source.create("items")
    source.sql("CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL")
    source.insert("items", range(100))
    source.sql("INSERT INTO log VALUES (1), (1)")
    copy = replicate(source, target)
    target.sql("UPDATE items SET body = 'Text' WHERE id = 7")
    target.sql("UPDATE items SET id = 500 WHERE id = 8")
    target.sql("INSERT INTO log VALUES (1)")
    source.sql("ALTER TABLE log ADD note text")
    source.create("unseen")
    assert list(map(str, copy.verify())) == [
        "public.items: 100 rows, 1 missing, 1 extra, 1 different (keys: 500; 7; 8)",
        "public.log: 2 rows, 1 extra, the target lacks the column note",
        "public.unseen: 0 rows, the target lacks the table",
    ]


def test_rows_from_elsewhere_are_not_swept_unasked(source, target):
    source.create("items")
    source.insert("items", [1])
    target.sql("CREATE TABLE items (id int PRIMARY KEY, n int, body text)")
    target.sql("INSERT INTO items VALUES (2, 0, 'precious')")
    with pytest.raises(ConfigurationError, match="not copied from this source.*--overwrite"):
        replicate(source, target)
    assert source.slots() == []
    source.create("first")
    replicate(source, target, tables="first")
    with pytest.raises(HandlerError, match="not copied from this source"):
        replicate(source, target)
    assert rows(target, "items") == [(2, 0, "precious")]
    replicate(source, target, overwrite=True)
    assert rows(target, "items") == rows(source, "items")


@into("sqlite")
@pytest.mark.parametrize("other", ["a.b_c", '"A_B_C"'])
def test_two_tables_never_share_one_copy(source, target, other):
    source.sql("CREATE SCHEMA a")
    source.create("a_b_c")
    source.create(other)
    with pytest.raises(HandlerError, match="would both be copied") as caught:
        replicate(source, target)
    assert isinstance(caught.value.__cause__, ConfigurationError)


def test_a_database_is_not_copied_into_itself(source):
    source.sql("CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL")
    source.sql("INSERT INTO log VALUES (1)")
    with pytest.raises(HandlerError, match="the same database"):
        replicate(source, source, overwrite=True)
    assert rows(source, "log") == [(1,)]
