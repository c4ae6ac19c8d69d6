"""Only committed rows are delivered, once they are visible, however the server logged them."""

import threading

import pytest

from cdc_engine import PositionLost
from tests.mysql.conftest import on
from tests.mysql.direct import opened, read_items
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary, wait_until


def prepare(db, xid, keys):
    session = db.another_connection()
    session.sql(f"XA START '{xid}'")
    session.insert("t", keys)
    session.run(f"XA END '{xid}'", f"XA PREPARE '{xid}'")
    return session


def created(events):
    return [event.key["id"] for event in events]


def stop_after(count, url, **options):
    engine, events = collecting(url, **options)
    engine.on_change(lambda event: len(events) == count and engine.stop())
    engine.run(until_caught_up=True, timeout=PATIENCE)
    return events


def test_resuming_inside_a_large_transaction(db):
    db.create("t")
    drain(db.url)
    db.insert("t", range(50_000), body="x" * 30)

    first, rest = stop_after(1234, db.url), drain(db.url)
    assert 1234 <= len(first) < 50_000
    assert created(first + rest) == list(range(50_000))
    assert len({event.id for event in first + rest}) == 50_000


@on("mariadb-stock")
def test_resuming_inside_a_transaction_with_other_tables_selected(db):
    db.create("a")
    db.create("t")
    drain(db.url, tables=["a", "t"], snapshot="never")
    with db.transaction():
        db.insert("a", range(10))
        db.insert("t", range(10))

    first = stop_after(12, db.url, tables=["a", "t"], snapshot="never")
    rest = drain(db.url, tables="t", snapshot="never")
    assert created(first[10:] + rest) == list(range(10))


def test_compressed_events(own_db):
    db = own_db
    db.create("t")
    drain(db.url)
    file, pos = db.head()
    settings = {"log_bin_compress": 1, "log_bin_compress_min_len": 10} if db.is_mariadb else {}
    with db.globally(**settings):
        if not db.is_mariadb:
            db.sql("SET binlog_transaction_compression = ON")
        db.sql("ALTER TABLE t ADD extra int")
        with db.transaction():
            db.sql("INSERT INTO t VALUES (1, 0, REPEAT('a', 2000), 1), (2, 0, 'b', 2)")
            db.update("t", 1, body="c" * 3_000_000)
            db.delete("t", 2)

    events = drain(db.url)
    assert summary(events) == [("c", 1), ("c", 2), ("u", 1), ("d", 2)]
    assert rebuild(events) == db.rows("t")
    logged = {row[2] for row in db.sql("SHOW BINLOG EVENTS IN %s FROM %s", [file, pos])}
    assert logged & {"Transaction_payload", "Update_rows_compressed_v1"}


def test_rotation_and_checksums_that_come_and_go(own_db):
    db = own_db
    db.create("t")
    drain(db.url)
    db.insert("t", [1])
    with db.globally(binlog_checksum="NONE"):
        db.insert("t", [2])
        assert created(drain(db.url)) == [1, 2]
        db.insert("t", [3])
    db.sql("FLUSH BINARY LOGS")
    db.insert("t", [4])

    assert created(drain(db.url)) == [3, 4]


def test_rows_undone_by_a_savepoint_or_a_rollback(db):
    db.create("t")
    db.sql("CREATE TABLE journal (id int) ENGINE = MyISAM")
    drain(db.url, tables="t")
    # After either of these, MariaDB logs rows that it then undoes.
    taints = ["INSERT INTO journal VALUES (1)", "CREATE TEMPORARY TABLE scratch (id int)"]
    for base, taint in zip((0, 100), taints if db.is_mariadb else ["DO 0"] * 2, strict=True):
        with db.transaction():
            db.insert("t", [base + 1])
            db.sql("SAVEPOINT Outer_One")
            db.insert("t", [base + 2], body="x" * 2_000_000)
            db.run("SAVEPOINT inner_one", taint)
            db.insert("t", [base + 3])
            db.sql("ROLLBACK TO inner_one")
            db.insert("t", [base + 4])
            db.sql("ROLLBACK TO outer_one")
            db.insert("t", [base + 5])
    db.run("BEGIN", "CREATE TEMPORARY TABLE another (id int)")
    db.insert("t", [999])
    db.sql("ROLLBACK")

    assert created(drain(db.url, tables="t")) == list(db.rows("t")) == [1, 5, 101, 105]


def test_tables_without_transactions(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY) ENGINE = MyISAM")
    db.sql("INSERT INTO t VALUES (1)")
    assert summary(drain(db.url)) == [("r", 1)]
    db.run("BEGIN", "INSERT INTO t VALUES (2)", "ROLLBACK")
    assert summary(drain(db.url)) == [("c", 2)]


def test_xa_rows_wait_for_their_commit_across_restarts(db):
    db.create("t")
    before_start = prepare(db, "early", [1])
    assert drain(db.url) == []
    kept, undone = prepare(db, "kept", [2, 3]), prepare(db, "undone", [4])
    db.sql("FLUSH BINARY LOGS")
    db.insert("t", [5])
    assert created(drain(db.url)) == [5]

    undone.sql("XA ROLLBACK 'undone'")
    kept.sql("XA COMMIT 'kept'")
    before_start.sql("XA COMMIT 'early'")
    prepare(db, "kept", [6]).sql("XA ROLLBACK 'kept'")
    prepare(db, "kept", [7]).sql("XA COMMIT 'kept'")
    db.run("XA START 'once'", "INSERT INTO t (id) VALUES (8)", "XA END 'once'")
    db.sql("XA COMMIT 'once' ONE PHASE")

    assert created(stop_after(1, db.url) + drain(db.url)) == [2, 3, 1, 7, 8]
    assert drain(db.url) == []


@on("mysql-stock")
def test_an_xa_commit_whose_rows_were_purged_is_a_gap(own_db):
    db = own_db
    db.create("t")
    session = prepare(db, "old", [1])
    db.purge()
    drain(db.url)
    session.sql("XA COMMIT 'old'")

    with pytest.raises(PositionLost, match="XA transaction"):
        drain(db.url)


def test_a_change_waits_until_it_is_visible(own_db):
    """With no replica to acknowledge it, a semi-synchronous commit is logged but not visible."""
    db = own_db
    db.create("t")
    role = "master" if db.is_mariadb else "source"
    if not db.sql("SHOW VARIABLES LIKE %s", [f"rpl_semi_sync_{role}_enabled"]):
        db.sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
    waiting = {
        f"rpl_semi_sync_{role}_wait_point": "AFTER_SYNC",
        f"rpl_semi_sync_{role}_timeout": 60_000,
    }
    writer = threading.Thread(target=db.another_connection().insert, args=("t", [1]))
    with opened(db.url) as reader, db.globally(**waiting):
        with db.globally(**{f"rpl_semi_sync_{role}_enabled": 1}):
            before = db.head()
            writer.start()
            wait_until(lambda: db.head() != before)
            wait_until(lambda: not read_items(reader) and reader._stream._received)
            assert read_items(reader) == []
            assert db.rows("t") == {}
            assert not reader.reached(reader.mark())
        writer.join()
        assert created(wait_until(lambda: read_items(reader))) == [1]
