"""What only a PostgreSQL target does: sync both ways, and tables that were prepared for it."""

import secrets
from urllib.parse import urlsplit

import pytest

from cdc_engine import HandlerError
from cdc_engine.sinks.replication import Replication
from tests.replication.conftest import assert_verified, checksum, replicate, rows
from tests.replication.processes import example
from tests.support.helpers import PATIENCE, wait_until
from tests.support.writers import writing


@pytest.fixture
def target(database):
    return database("postgres")


def test_one_postgres_into_two_others(source, target, database):
    search = database("postgres")
    for table in ("items", "products"):
        source.create(table)
        source.insert(table, range(50))
    with example("replicate_postgres", source.url, target.url, search.url):
        source.update("products", 1, n=5)
        source.delete("items", 2)
    assert checksum(target, "items") == checksum(source, "items")
    assert checksum(target, "products") == checksum(search, "products")
    assert checksum(search, "products") == checksum(source, "products")
    assert search.value("SELECT to_regclass('items')") is None


def test_a_gradual_migration_with_writers_on_both_sides(source, target):
    source.create("items")
    source.insert("items", range(100))
    source.sql("CREATE TABLE log (side text); ALTER TABLE log REPLICA IDENTITY FULL")
    with example("replicate_both_ways", source.url, target.url):
        for db, side in ((source, "old"), (target, "new")):
            db.sql("INSERT INTO log VALUES (%s)", [side])
        target.insert("items", range(1_000_000, 1_000_100))
        with writing(source, range(100)), writing(target, range(1_000_000, 1_000_100), seed=2):
            wait_until(lambda: source.sql("SELECT 1 FROM items WHERE id > 1000150"))
            wait_until(lambda: target.sql("SELECT 1 FROM items WHERE id BETWEEN 150 AND 999999"))
    assert checksum(target, "items") == checksum(source, "items")
    assert rows(source, "log") == rows(target, "log") == [("new",), ("old",)]
    assert source.slots() == target.slots() == []


def test_a_change_passes_along_a_chain_of_two_way_syncs(source, target, database):
    last = database("postgres")
    source.sql("CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL")
    links = [(source, target), (target, last), (last, target), (target, source)]
    copies = [
        replicate(*link, f"link{n}", two_way=True, snapshot="initial" if n < 2 else "never")
        for n, link in enumerate(links)
    ]
    source.sql("INSERT INTO log VALUES (1)")
    last.sql("INSERT INTO log VALUES (2)")
    for copy in copies * 2:
        copy.run(until_caught_up=True, timeout=PATIENCE)
    for copy in copies:
        copy.drop()
    assert [rows(db, "log") for db in (source, target, last)] == [[(1,), (2,)]] * 3


def test_a_loop_is_refused_until_the_other_direction_is_dropped(source, target):
    source.create("items")
    forward = replicate(source, target, "forward")
    replicate(target, source, "back", snapshot="never")
    target.insert("items", [1])
    with pytest.raises(HandlerError, match="'forward' copies public.items the other way"):
        replicate(target, source, "back", snapshot="never")
    forward.drop()
    replicate(target, source, "back", snapshot="never")
    assert rows(source, "items") == rows(target, "items")


PREPARED = """
CREATE TABLE parents (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int,
                      twice int GENERATED ALWAYS AS (2 * n) STORED);
CREATE TABLE children (id int PRIMARY KEY DEFERRABLE,
                       parent int REFERENCES parents ON DELETE CASCADE);
ALTER TABLE children REPLICA IDENTITY FULL;
CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY HASH (id);
CREATE TABLE parts_0 PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN NEW.n = NEW.n + 1; RETURN NEW; END';
CREATE TRIGGER bump BEFORE INSERT OR UPDATE ON parents FOR EACH ROW EXECUTE FUNCTION bump();
"""


def test_a_restored_schema_takes_rows_without_firing_its_triggers(source, target):
    for db in (source, target):
        db.sql(PREPARED)
    source.sql("INSERT INTO parents (n) VALUES (1), (2); INSERT INTO parts VALUES (1), (2)")
    source.sql("INSERT INTO children VALUES (1, 1), (2, 2), (3, 1)")
    replicate(source, target)
    source.sql("UPDATE parents SET n = 9; UPDATE children SET id = 4 - id")
    source.sql("DELETE FROM parents WHERE id = 2; DELETE FROM parts WHERE id = 1")
    assert_verified(replicate(source, target))
    for table in ("parents", "children", "parts"):
        assert rows(target, table) == rows(source, table)


def test_an_ordinary_role_is_told_each_grant_that_it_needs(source, target):
    role = f"role_{secrets.token_hex(4)}"
    target.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
    target.sql(
        f"ALTER DATABASE {target.name} OWNER TO {role}; SET ROLE {role}; {PREPARED} RESET ROLE"
    )
    source.sql(f"{PREPARED} INSERT INTO parents (n) VALUES (1)")
    address = urlsplit(target.url)
    url = address._replace(netloc=f"{role}:secret@{address.hostname}:{address.port}").geturl()
    copy = Replication(source.url, url, name="copy", two_way=True)
    for needed in ("pg_replication_origin_create", "session_replication_role"):
        with pytest.raises(HandlerError, match=needed) as caught:
            copy.run(until_caught_up=True, timeout=PATIENCE)
        if target.version < 15 and needed == "session_replication_role":
            target.sql(f"ALTER ROLE {role} SUPERUSER")
        else:
            target.sql("GRANT" + str(caught.value).partition("GRANT")[2].partition(";")[0])
    copy.run(until_caught_up=True, timeout=PATIENCE)
    copy.drop()
    assert rows(target, "parents") == rows(source, "parents")


@pytest.mark.parametrize("kind", ["postgres", "mariadb-stock"])
def test_a_cut_connection_to_the_target_repeats_nothing(source, database, kind):
    target = database(kind)
    source.sql("CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL")
    with target.proxied() as (proxy, url), Replication(source.url, url, name="copy") as copy:
        for n in range(3):
            copy.wait_caught_up(PATIENCE)
            source.sql("INSERT INTO log SELECT generate_series(1, 2000)")
            wait_until(lambda: copy.status().events > 2000 * n)  # noqa: B023
            proxy.cut()
        copy.wait_caught_up(PATIENCE)
    assert rows(target, "log") == rows(source, "log")
