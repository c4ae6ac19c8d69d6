import json
import random
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

from cdc_engine import ConfigurationError, Engine, PositionLost
from cdc_engine.offsets import MemoryStore
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary
from tests.unlogged.database import SQLiteDatabase

COMPUTED_INDEXES = [
    "(lower(body))",
    "(n / 4 DESC, -- a ), comment\n substr(body || ',)', 1, 9) COLLATE NOCASE ASC) /* ( */",
    "([body]) where items.n>=2.5e+0 AND `n` <> 0x7 AND body != x'00' -- the end",
]


@pytest.fixture
def db():
    with SQLiteDatabase() as database:
        yield database


def test_values_are_exact_and_the_same_in_snapshot_and_stream(db):
    values = [0.1 + 0.2, 3.0, 5e-324, float("inf"), 2**63 - 1, -(2**63), b"\0\xff", "a\0😀", None]
    db.sql('CREATE TABLE "odd ""name" (id integer PRIMARY KEY, a, "b c" real, d text, e decimal)')
    drain(db.url, "stream")
    for value in values:
        db.sql('INSERT INTO "odd ""name" VALUES (NULL, ?, ?, ?, ?)', [value] * 4)
    expected = repr(db.rows('"odd ""name"'))
    db.sql('UPDATE "odd ""name" SET id = id')
    streamed, read = drain(db.url, "stream"), drain(db.url, "snapshot")
    assert repr(rebuild(streamed[: len(values)])) == repr(rebuild(read)) == expected
    assert repr({each.key["id"]: each.before for each in streamed[len(values) :]}) == expected
    assert json.loads(read[4].to_json(schema=True))["payload"]["after"]["a"] == 2**63 - 1


@pytest.mark.parametrize("recursive", ["ON", "OFF"])
@pytest.mark.parametrize(
    "key", ["integer PRIMARY KEY)", "int PRIMARY KEY)", "int PRIMARY KEY) WITHOUT ROWID"]
)
@pytest.mark.parametrize("index", [None, "(body COLLATE NOCASE)", *COMPUTED_INDEXES])
def test_every_way_to_resolve_a_conflict_gives_an_exact_history(db, key, recursive, index):
    constraint = "" if index else "UNIQUE COLLATE NOCASE"
    db.sql(f"CREATE TABLE items (n int, body text {constraint}, id {key}")
    if index:
        db.sql(f'CREATE UNIQUE INDEX "odd (name" ON items {index}')
    db.sql("CREATE UNIQUE INDEX some ON items (n) WHERE n < 3")
    db.sql(f"PRAGMA recursive_triggers = {recursive}")
    drain(db.url)
    statements = [
        *(f"INSERT OR {way} INTO items VALUES (?, ?, ?)" for way in ("REPLACE", "IGNORE", "FAIL")),
        "INSERT INTO items VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET n = n + 10",
        "UPDATE OR REPLACE items SET n = ?, body = ?, id = ?3 + 1 WHERE id = ?3",
        "UPDATE OR REPLACE items SET n = ?, body = ? WHERE id > ?",
        "UPDATE OR IGNORE items SET n = ?, body = ? WHERE id = ?",
        "DELETE FROM items WHERE n = ? OR body = ? AND id = ?",
    ]
    chance = random.Random(3)
    for _ in range(600):
        with suppress(sqlite3.IntegrityError):
            values = [chance.randrange(8), chance.choice("abcdeABC"), chance.randrange(9)]
            db.sql(chance.choice(statements), values)
    rows = {}
    for event in drain(db.url):
        assert rows.pop(event.key["id"], None) == event.before
        rows |= {event.key["id"]: event.after} if event.after else {}
    assert {tuple(row.values()) for row in rows.values()} == set(db.sql("SELECT * FROM items"))


@pytest.mark.parametrize("index", ["(n, lower(body))", "(n) WHERE body = 'open'"])
def test_a_write_costs_no_more_in_a_larger_table(db, index):
    def steps_of_one_insert(id):
        steps = []
        db.connection.set_progress_handler(lambda: steps.append(1), 1)
        db.sql("INSERT INTO items VALUES (?, 0, ?)", [id, "open" if id == 2 else str(id)])
        db.connection.set_progress_handler(None, 1)
        db.sql("DELETE FROM items WHERE id = ?", [id])
        return len(steps)

    db.create("items")
    db.sql(f"CREATE UNIQUE INDEX one ON items {index}")
    drain(db.url)
    small = [steps_of_one_insert(id) for id in (1, 2)]
    for id in range(10, 510):
        db.insert("items", [id], body=str(id))
    assert max(steps_of_one_insert(id) for id in (1, 2)) < 2 * max(small)


def test_a_row_replaced_through_an_index_that_was_just_added_is_swept(db):
    db.create("items")
    db.insert("items", [1])
    drain(db.url)
    db.sql("CREATE UNIQUE INDEX bodies ON items (body)")
    db.sql("REPLACE INTO items SELECT 2, n, body FROM items")
    assert summary(drain(db.url)) == [("c", 2), ("r", 2)]


def test_a_stop_inside_a_key_change_repeats_nothing(db):
    db.create("items")
    db.insert("items", [1])
    drain(db.url)
    db.update("items", 1, id=2)
    engine, events = collecting(db.url)
    engine.on_change(lambda event: engine.stop())
    engine.run(timeout=PATIENCE)
    assert (summary(events), summary(drain(db.url))) == ([("d", 1)], [("c", 2)])


@pytest.mark.parametrize("index", ["(body)", *COMPUTED_INDEXES])
def test_migrations_work_and_are_followed(db, index):
    db.create("items")
    db.sql(f"CREATE UNIQUE INDEX bodies ON items {index}")
    db.insert("items", [1])
    drain(db.url)
    db.sql("DROP INDEX bodies")
    db.sql("ALTER TABLE items DROP COLUMN body")
    db.sql("INSERT INTO items VALUES (2, 0)")
    assert [each.after for each in drain(db.url)] == [{"id": 2, "n": 0}]
    db.sql("ALTER TABLE items RENAME n TO m")
    db.sql("ALTER TABLE items ADD added text DEFAULT 'old'")
    db.update("items", 2, added="new")
    assert rebuild(drain(db.url)) == db.rows("items")
    db.update("items", 1, m=7)
    assert [each.after for each in drain(db.url)] == [db.rows("items")[1]]


@pytest.mark.parametrize("index", COMPUTED_INDEXES)
def test_a_replaced_row_is_seen_after_its_indexed_column_was_renamed(db, index):
    db.create("items")
    db.sql(f"CREATE UNIQUE INDEX bodies ON items {index}")
    db.insert("items", [1], n=3)
    drain(db.url)
    db.sql("ALTER TABLE items RENAME body TO words")
    db.sql("REPLACE INTO items SELECT 2, n, words FROM items")
    assert summary(drain(db.url))[:2] == [("d", 1), ("c", 2)]


def test_a_rebuilt_table_is_a_gap(db):
    db.create("items")
    drain(db.url)
    db.create("fresh")
    db.insert("fresh", [1])
    db.sql("DROP TABLE items")
    db.sql("ALTER TABLE fresh RENAME TO items")
    for _ in range(2):
        with pytest.raises(PositionLost, match="items"):
            drain(db.url)
    assert summary(drain(db.url, snapshot="when_needed")) == [("r", 1)]


def test_another_trigger_that_writes_the_row_leaves_the_copy_right(db):
    db.create("items")
    drain(db.url)
    db.sql("CREATE TRIGGER t AFTER INSERT ON items BEGIN UPDATE items SET n = 9; END")
    db.insert("items", [1])
    events = drain(db.url)
    db.insert("items", [2])
    assert rebuild(events + drain(db.url)) == db.rows("items")


def test_rows_are_pruned_once_every_name_has_them_and_drop_removes_the_rest(db):
    def kept():
        return db.value("SELECT count(*) FROM cdc_engine_changes WHERE shape")

    db.create("items")
    for name in ("one", "two"):
        drain(db.url, name)
    db.insert("items", range(5))
    assert (len(drain(db.url, "one")), kept()) == (5, 5)
    assert (len(drain(db.url, "two")), kept()) == (5, 0)
    for name in ("one", "two"):
        Engine(db.url, name=name).drop()
    names = db.sql("SELECT name FROM sqlite_master WHERE name LIKE 'cdc%'")
    assert names == [("cdc_engine_offsets",)]


def test_a_restored_backup_is_a_gap(db, tmp_path):
    store = MemoryStore()
    db.create("items")
    drain(db.url, offsets=store)
    backup = shutil.copy(db.path, tmp_path)
    db.insert("items", [1])
    drain(db.url, offsets=store)
    with closing(sqlite3.connect(backup)) as old:
        old.backup(db.connection)
    with pytest.raises(PositionLost, match="restored"):
        drain(db.url, offsets=store)


def test_odd_keys_and_no_key_are_read_whole(db):
    db.sql("CREATE TABLE keyed (a COLLATE NOCASE, b, pad, PRIMARY KEY (a, b))")
    db.sql("CREATE TABLE bare (a, b, pad)")
    keys = [None, 1, 2.5, "a", "B", "it's\0", b"\1"]
    for table in ("keyed", "bare"):
        for pair in [(a, b) for a in keys for b in keys[:3]]:
            db.sql(f"INSERT INTO {table} VALUES (?, ?, zeroblob(600000))", pair)
    events = drain(db.url)
    for table in ("keyed", "bare"):
        found = [(e.after["a"], e.after["b"]) for e in events if e.table == table]
        assert sorted(found, key=repr) == sorted(db.sql(f"SELECT a, b FROM {table}"), key=repr)


def test_bad_input_is_refused_and_creates_nothing(db, tmp_path):
    with pytest.raises(ConfigurationError, match="no database at"):
        drain(f"sqlite:///{tmp_path}/typo.db")
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(ConfigurationError, match="needs a SQLite file"):
        Engine("sqlite:///:memory:", name="test")
    db.sql("CREATE VIEW report AS SELECT 1")
    with pytest.raises(ConfigurationError, match="PollingSource"):
        drain(db.url, tables="report")
