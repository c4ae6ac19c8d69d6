"""Rows are read with the columns that they had, whatever was migrated while we were stopped."""

from random import Random

import pytest
from pymysql import MySQLError

from cdc_engine import DecodeError, Engine
from cdc_engine.sources.mysql.sql.statements import Alter, definition_from, effects_of
from cdc_engine.sources.mysql.sql.tokens import Dialect
from tests.mysql.conftest import on
from tests.support.helpers import PATIENCE, collecting, drain, rebuild

STOCK = on("mysql-stock", "mariadb-stock")

MIGRATIONS = [
    ("ALTER TABLE t ADD x int unsigned AFTER id", "x = 4000000000"),
    ("ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a", "a = 1, b = 2"),
    ("ALTER TABLE t MODIFY a int FIRST, ALGORITHM = COPY", "a = 3, b = 4"),
    ("alter /* why */ table `t` change `x` `the ``x``` enum('p, q','it''s ') -- retyped", "a = 5"),
    ("ALTER TABLE t DROP b, ADD (c varchar(9) CHARSET latin1, d set('ü','v'))", "c = 'é', d = 3"),
    ("ALTER DATABASE CHARACTER SET latin1", "`the ``x``` = 2"),
    ("ALTER TABLE t MODIFY c VARCHAR(99)", "c = '😀'"),
    ("ALTER TABLE t DROP d, DROP `the ``x```, CONVERT TO CHARACTER SET utf16", "c = 'Ж'"),
    ("CREATE TABLE IF NOT EXISTS t (other int)", "a = 6"),
    ("ALTER TABLE t /*!50100 ADD e decimal(6,2) */ /*!999999 , ADD never int */", "e = -1.5"),
    ("CREATE INDEX by_a ON t (a)", "a = 7"),
    ("ALTER TABLE t ADD f datetime(3) DEFAULT NULL COMMENT 'first, after id'", "f = '2020-01-02'"),
]


def test_migrations_made_while_stopped(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int, b int)")
    drain(db.url)
    expected = []
    for key, (migration, values) in enumerate(MIGRATIONS):
        if db.is_mariadb:  # It lets a column be named with its table.
            migration = migration.replace("MODIFY c", "MODIFY t.c")
        db.run(migration, f"INSERT INTO t SET id = {key}, {values}")
        expected.append(list(db.rows("t")[key].items()))
        db.delete("t", key)
    db.sql("DROP TABLE t")  # So that the catalog is of no help.

    created = [event for event in drain(db.url) if event.op == "c"]
    assert [list(event.after.items()) for event in created] == expected


def test_the_schema_is_stored_with_the_position(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int, b int)")
    drain(db.url)
    db.sql("ALTER TABLE t RENAME COLUMN a TO c")
    drain(db.url)
    db.run("INSERT INTO t VALUES (1, 2, 3)", "ALTER TABLE t RENAME COLUMN c TO d")

    assert [event.after for event in drain(db.url)] == [{"id": 1, "c": 2, "b": 3}]


def test_tables_swapped_in_are_followed_and_read_again(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, a int)", "CREATE TABLE old (b int, id int KEY)")
    drain(db.url, tables="t")
    db.run(
        "CREATE TABLE ghost LIKE t",
        "ALTER TABLE ghost ADD z char(2) FIRST",
        "RENAME TABLE t TO retired, ghost TO t",
        "INSERT INTO t VALUES ('zz', 1, 2)",
        "INSERT INTO old VALUES (7, 8)",
        "ALTER TABLE t RENAME TO ghost",
        "ALTER TABLE old RENAME t",
        "INSERT INTO t VALUES (3, 4)",
        "ALTER TABLE t RENAME COLUMN b TO c",
    )

    engine, events = collecting(db.url, tables="t")
    notices = []
    engine.on_schema_change(notices.append)
    engine.run(until_caught_up=True, timeout=PATIENCE)
    created = [event.after for event in events if event.op == "c"]
    assert created == [{"z": "zz", "id": 1, "a": 2}, {"b": 3, "id": 4}]
    assert rebuild(event for event in events if event.op == "r") == db.rows("t")
    assert [n.detail["to"].split(".")[1] for n in notices if n.kind == "rename"] == [
        *("retired", "t", "ghost", "t")
    ]


@on("mariadb-stock")
@pytest.mark.parametrize(
    ("definition", "change", "values"),
    [
        ("id int KEY, e enum('a ', 'b') CHARSET binary, s set('', 'a')", "FORCE", "1, 1, 3"),
        ("id int KEY, j json CHECK (LENGTH(j))", "FORCE", "1, '[\"é\"]'"),
        ("id int UNIQUE, n int NOT NULL UNIQUE", "MODIFY id int NOT NULL", "1, 2"),
        (
            "id int, a date, z date, PERIOD FOR p (a, z), PRIMARY KEY (id, p WITHOUT OVERLAPS)",
            "FORCE",
            "1, '2020-01-01', '2021-01-01'",
        ),
    ],
    ids=["odd-labels", "json-under-another-check", "two-unique-keys", "period-in-key"],
)
def test_odd_definitions_give_the_same_row_and_key_as_a_snapshot(db, definition, change, values):
    drain(db.url)
    db.run(f"CREATE TABLE t ({definition})", f"ALTER TABLE t {change}")
    db.sql(f"INSERT INTO t VALUES ({values})")

    (created,), (read,) = drain(db.url, snapshot="never"), drain(db.url, "second")
    assert (created.after, created.key) == (read.after, read.key)


@on("mariadb-stock")
def test_a_table_is_read_again_after_alter_ignore_deleted_rows_unseen(db):
    db.create("t")
    db.insert("t", [1, 2])
    drain(db.url)
    db.sql("ALTER IGNORE TABLE t ADD UNIQUE (n)")

    engine, events = collecting(db.url)
    notices = []
    engine.on_schema_change(notices.append)
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert [notice.kind for notice in notices] == ["rewrite"]
    assert [(event.op, event.after) for event in events] == [("r", *db.rows("t").values())]


def test_new_tables_take_their_databases_character_set_of_then(db):
    drain(db.url)
    db.run(
        "ALTER DATABASE CHARACTER SET cp1251",
        "CREATE TABLE t (id serial, body tinytext)",
        "ALTER DATABASE CHARACTER SET latin1",
        "INSERT INTO t (body) VALUES ('Ж')",
        "CREATE TABLE copied AS SELECT body FROM t",
        "DROP TABLE t, copied",
    )

    assert [(event.table, event.key, event.after) for event in drain(db.url)] == [
        ("t", {"id": 1}, {"id": 1, "body": "Ж"}),
        ("copied", {}, {"body": "Ж"}),
    ]


@STOCK
def test_statements_are_read_in_their_sessions_mode_and_character_set(db):
    drain(db.url)
    db.connection.set_character_set("latin1")
    db.run(
        "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'",
        r"""CREATE TABLE "t" ("größe" enum('a\', 'ü'))""",
        "INSERT INTO t VALUES (1), (2)",
        "DROP TABLE t",
    )

    assert [event.after for event in drain(db.url)] == [{"größe": "a\\"}, {"größe": "ü"}]


def test_statements_about_other_things_never_stop_the_stream(db):
    db.create("t")
    drain(db.url, tables="t")
    db.run(
        "CREATE TABLE other (id int KEY, n int) PARTITION BY RANGE (id)"
        " (PARTITION a VALUES LESS THAN (5), PARTITION b VALUES LESS THAN (9))",
        "ALTER TABLE other DROP PARTITION a",
        "CREATE PROCEDURE p() BEGIN ALTER TABLE t DROP n; DELETE FROM t; END",
        "CREATE VIEW v AS SELECT * FROM t",
        "CREATE TRIGGER g BEFORE INSERT ON other FOR EACH ROW UPDATE t SET n = 1",
        "CREATE TEMPORARY TABLE t (x int)",
        "DROP TEMPORARY TABLE t",
        "ANALYZE TABLE t",
        "OPTIMIZE TABLE t",
        "TRUNCATE other",
        "DROP TABLE other",
    )
    db.insert("t", [1])

    assert [event.after for event in drain(db.url, tables="t")] == [db.rows("t")[1]]


@STOCK
def test_an_unlogged_migration_is_taken_from_the_catalog_only_while_that_is_certain(db):
    db.create("t")
    drain(db.url)
    unlogged = ["SET sql_log_bin = 0", "ALTER TABLE t ADD {} int FIRST", "SET sql_log_bin = 1"]
    db.run(*(query.format("x") for query in unlogged), "INSERT INTO t (x, id) VALUES (5, 1)")
    assert rebuild(drain(db.url)) == db.rows("t")

    db.run(*(query.format("y") for query in unlogged), "INSERT INTO t (y, id) VALUES (6, 2)")
    db.sql("ALTER TABLE t RENAME COLUMN x TO y, RENAME COLUMN y TO x")
    with pytest.raises(DecodeError, match="cannot be told.*binlog_row_metadata = FULL.*drop"):
        drain(db.url)


@on("mysql-gtid-full", "mariadb-full")
def test_full_metadata_needs_no_statements(db):
    db.create("t")
    drain(db.url)
    db.run("SET sql_log_bin = 0", "DROP TABLE t")
    db.sql("CREATE TABLE t (a enum('x'), b int unsigned, c text, PRIMARY KEY (c(3), b))")
    db.run("SET sql_log_bin = 1", "INSERT INTO t VALUES ('x', 4000000000, 'é')", "DROP TABLE t")

    (event,) = drain(db.url)
    assert event.after == {"a": "x", "b": 4_000_000_000, "c": "é"}
    assert list(event.key) == ["c", "b"]


@STOCK
def test_one_log_with_both_kinds_of_metadata(own_db):
    db = own_db
    db.create("t")
    drain(db.url)
    db.insert("t", [1])
    with db.globally(binlog_row_metadata="FULL"):
        db.insert("t", [2])
    db.insert("t", [3])

    events = drain(db.url)
    assert rebuild(events) == db.rows("t")
    assert len({id(event.shape) for event in events}) == 1


@on("mariadb-stock")
def test_a_migration_that_is_logged_in_two_phases_counts_once(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, a int, b int)", "INSERT INTO t VALUES (1, 1, 1)")
    drain(db.url)
    db.sql("SET binlog_alter_two_phase = ON")
    db.sql("ALTER TABLE t CHANGE a b int, CHANGE b a int, ALGORITHM = COPY")
    db.sql("INSERT INTO t VALUES (2, 1, 9)")
    with pytest.raises(MySQLError, match="Duplicate"):
        db.sql("ALTER TABLE t CHANGE a b int, CHANGE b a int UNIQUE, ALGORITHM = COPY")
    db.run("INSERT INTO t VALUES (3, 4, 5)", "DROP TABLE t")

    rows = [{"id": 2, "b": 1, "a": 9}, {"id": 3, "b": 4, "a": 5}]
    assert [event.after for event in drain(db.url)] == rows


@on("mariadb-stock")
def test_a_migration_does_not_wait_for_a_stalled_snapshot(db):
    db.create("t")
    db.insert("t", range(60_000))
    engine, events = Engine(db.url, name="test"), []

    @engine.on_change
    def migrate(event):
        if not events:
            db.run("SET lock_wait_timeout = 20", "ALTER TABLE t DROP n, ALGORITHM = COPY")
        events.append(event)

    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert [event.after["id"] for event in events] == list(range(60_000))
    assert events[-1].after == {"id": 59_999, "body": "text"}


TYPES = [
    *("int", "INTEGER(5) UNSIGNED", "bool", "int8", "numeric(7)", "dec(5,2)", "float(30)", "real"),
    *("char", "national varchar(7)", "varchar(9) binary", "char(3) charset binary", "long"),
    *("varchar(5) collate latin1_bin", "char(2) ascii", "tinyblob", "json", "bit(3)", "year"),
    *("time(2)", "datetime", "enum('a','b ')", "set('x') character set ucs2", "point", "date"),
]


def random_clause(random, names):
    old, other = random.choice(names), random.choice(names)
    new = random.choice(["a", "b", "c", "D", "e", "f", "`first`", "`a b`"])
    column = random.choice(TYPES) + random.choice(["", " UNIQUE", " NOT NULL", " NOT NULL UNIQUE"])
    column += random.choice(["", "", " FIRST", f" AFTER {other}", f" AFTER {new}"])
    return random.choice(
        [
            *[f"ADD {new} {column}", f"ADD COLUMN {new} {column}"] * 2,
            *(f"DROP {old}", f"MODIFY {old} {column}", f"CHANGE {old} {new} {column}"),
            *(f"RENAME COLUMN {old} TO {new}", f"DROP INDEX {new}", "DROP PRIMARY KEY"),
            *(f"ADD PRIMARY KEY ({old}, {other})", f"ALTER {old} DROP DEFAULT"),
            f"DEFAULT CHARSET = {random.choice(['latin1', 'utf8mb4'])} COMMENT 'x'",
        ]
    )


@STOCK
def test_random_alterations_give_the_servers_own_columns(db):
    random, dialect, accepted = Random(7), Dialect(db.is_mariadb), 0
    db.sql("CREATE TABLE t (a int PRIMARY KEY, b text, c int)")

    def shown():
        return definition_from(db.sql("SHOW CREATE TABLE t")[0][1], dialect)

    table = shown()
    while accepted < (400 if db.is_mariadb else 25):
        names = [f"`{column.name}`" for column in table.columns]
        clauses = [random_clause(random, names) for _ in range(random.randint(1, 3))]
        statement = f"ALTER TABLE t {', '.join(clauses)}"
        try:
            db.sql(statement)
        except MySQLError:
            continue
        accepted += 1
        (effect,) = effects_of(statement, db.name, dialect)
        assert isinstance(effect, Alter)
        followed, before, table = effect.alteration.apply(table, "utf8mb4", dialect), table, shown()
        if followed.sure or not db.is_mariadb:  # MariaDB accepts clauses that contradict others.
            assert (followed.columns, followed.key) == (table.columns, table.key), (
                statement,
                before,
            )
