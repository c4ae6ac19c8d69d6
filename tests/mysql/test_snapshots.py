"""Snapshots meet the stream exactly, take no lock, and leave comparing keys to the server."""

import itertools
import threading
from contextlib import contextmanager

import pytest

from cdc_engine import ConfigurationError
from cdc_engine.sources.base import Scan
from cdc_engine.tables import TableName
from tests.mysql.conftest import on
from tests.mysql.direct import opened, read_all
from tests.support.helpers import rebuild, wait_until

KEYS = {
    "varchar(9) COLLATE utf8mb4_general_ci": ["'a'", "'B'", "'c'", "'Z'", "'é'", "'x''; --'"],
    "char(3) CHARSET latin1": ["'a'", "'Å'", "'z'", "'€'"],
    "varbinary(9)": ["X''", "X'00'", "X'27'", "X'ff'"],
    "bigint unsigned": ["0", "18446744073709551614", "18446744073709551615"],
    "decimal(30,20)": ["-1", "1.00000000000000000001", "1.00000000000000000002"],
    "float": ["-1e30", "0.1", "1.1", "16777216"],
    "enum('z','y','x')": ["1", "2", "3"],
    "set('b','a')": ["0", "1", "2", "3"],
    "bit(9)": ["0", "1", "256"],
    "year": ["0", "1999", "2020"],
    "date": ["'0000-00-00'", "'0999-01-01'", "'2020-02-30'", "'2020-03-01'"],
    "time(1)": ["'-100:00:00'", "'-00:00:00.5'", "'09:00:00'", "'100:00:00'"],
    "timestamp(3)": ["'2020-01-01'", "'2020-01-01 00:00:00.001'", "'2030-01-01'"],
}
MARIADB_KEYS = {"uuid": ["UUID()"] * 4, "inet6": ["'::2'", "'::10'", "'1::'"]}


def scanned(reader, table, **options):
    return [event for chunk in reader.scan(Scan(table, **options)) for event in chunk.events]


@contextmanager
def writers(db, count):
    done = threading.Event()

    def write(session, key):
        while not done.is_set():
            session.sql(f"UPDATE t SET n = n + 1 WHERE id = {key}")

    threads = [
        threading.Thread(target=write, args=(db.another_connection(), key)) for key in range(count)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()


def test_a_view_tells_exactly_which_commits_it_holds(db):
    db.create("t")
    db.insert("t", range(3))
    table, chunks = TableName(db.name, "t"), []
    with opened(db.url) as reader:
        with writers(db, 3):
            wait_until(lambda: db.value("SELECT MIN(n) FROM t"))
            for _ in range(12):
                chunks += reader.scan(Scan(table))
                reader.end_scans()
        changes = read_all(reader)

    for chunk in chunks:
        held = [change for change in changes if change.commit.visible_in(chunk.view)]
        assert chunk.inexact is None
        assert rebuild(held) == rebuild(chunk.events)
    assert rebuild(chunks[0].events) != rebuild(chunks[-1].events)


@on("mysql-stock", "mariadb-stock")
def test_every_kind_of_key_resumes_behind_each_row(db):
    keys = KEYS | (MARIADB_KEYS if db.is_mariadb else {})
    db.sql("SET sql_mode = 'ALLOW_INVALID_DATES'")
    for number, type in enumerate(keys):
        db.sql(f"CREATE TABLE t{number} (n int, k {type} NOT NULL, PRIMARY KEY (k, n))")
    with opened(db.url) as reader:
        for number, (type, values) in enumerate(keys.items()):
            rows = ", ".join(f"({n}, {value})" for value in values for n in (1, 2))
            db.sql(f"INSERT INTO t{number} VALUES {rows}")
            table, streamed = TableName(db.name, f"t{number}"), read_all(reader)
            reader.end_scans()
            (chunk,) = reader.scan(Scan(table))
            assert len(chunk.events) == len(streamed) == 2 * len(values)
            for index in range(0, len(chunk.events), 1 if db.is_mariadb else 3):
                cursor, later = chunk.cursor_after(index), chunk.events[index + 1 :]
                later_keys = [event.key for event in later]
                assert [e.key for e in scanned(reader, table, after=cursor)] == later_keys, type
                assert reader.beyond(streamed, cursor) == [e.key in later_keys for e in streamed], (
                    type
                )


@on("mariadb-stock")
def test_where_takes_values_and_never_sql(db):
    db.create("t")
    db.sql("INSERT INTO t VALUES (1, 1, 'a'), (2, NULL, %s), (3, 3, 'c')", ["' OR 1 -- \\"])
    table = TableName(db.name, "t")
    with opened(db.url) as reader:

        def found(**where):
            return [e.key["id"] for e in scanned(reader, table, where=where, fresh=True)]

        assert found(body="' OR 1 -- \\") == found(n=None) == [2]
        assert found(n=[3, None, "1"], body=["a", "c"]) == [1, 3]
        assert found(n=[]) == []
        with pytest.raises(ConfigurationError, match="no value for the column n"):
            found(n="1 OR 1")
        with pytest.raises(ConfigurationError, match="the columns are id, n, body"):
            found(missing=1)


@on("mysql-stock", "mariadb-stock")
def test_each_fresh_chunk_is_read_when_it_is_asked_for(db):
    db.create("t")
    db.insert("t", range(100))
    with opened(db.url) as reader:
        chunks = reader.scan(Scan(TableName(db.name, "t"), fresh=True))
        first = next(chunks).events
        db.run("UPDATE t SET n = 1", "SET lock_wait_timeout = 5", "ALTER TABLE t DROP body")
        rest = [event.after for chunk in chunks for event in chunk.events]

    assert rest == [{"id": key, "n": 1} for key in range(len(first), 100)] != []


@on("mysql-stock", "mariadb-stock")
def test_a_table_that_is_swapped_in_is_not_read_as_it_once_was(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE ghost (id bigint PRIMARY KEY)")
    db.sql(f"INSERT INTO t VALUES {', '.join(f'({key})' for key in range(100))}")
    with opened(db.url) as reader:
        chunks = reader.scan(Scan(TableName(db.name, "t")))
        first = next(chunks)
        db.sql("INSERT INTO ghost SELECT * FROM t")
        swap = threading.Thread(target=db.sql, args=["RENAME TABLE t TO old, ghost TO t"])
        swap.start()
        wait_until(lambda: reader.keep_alive() or not swap.is_alive())
        events = [event for chunk in itertools.chain([first], chunks) for event in chunk.events]

    assert [event.key["id"] for event in events] == list(range(100))


@on("mariadb-stock")
def test_chunks_stay_small_when_rows_grow_and_with_no_key(db):
    db.create("t")
    db.insert("t", range(100))
    db.insert("t", range(100, 140), body="x" * 600_000)
    db.sql("CREATE TABLE keyless AS SELECT * FROM t")
    with opened(db.url) as reader:
        for name in ("t", "keyless"):
            chunks = list(reader.scan(Scan(TableName(db.name, name))))
            assert [e.after["id"] for chunk in chunks for e in chunk.events] == list(range(140))
            assert max(chunk.size for chunk in chunks) < 2_000_000
