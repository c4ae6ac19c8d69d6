"""Reading goes on exactly where it stopped, or the gap is an error."""

from datetime import UTC, datetime, timedelta

import pytest

from cdc_engine import ConfigurationError, PositionLost, SourceUnavailable
from cdc_engine.offsets import MemoryStore
from tests.mysql.conftest import on
from tests.mysql.database import MySQLDatabase
from tests.mysql.direct import opened, read_all, read_items
from tests.mysql.server import GTIDS, SETUPS, MariaDB, MySQL
from tests.mysql.test_transactions import created, stop_after
from tests.support.helpers import PATIENCE, collecting, drain, wait_until


def test_the_position_moves_while_captured_tables_are_quiet(own_db):
    db = own_db
    db.create("t")
    db.create("other")
    engine, _ = collecting(db.url, tables="t")
    with engine:
        engine.wait_ready(PATIENCE)
        db.insert("other", [1])
        db.purge()
        engine.wait_caught_up(PATIENCE)
    db.insert("t", [2])

    assert created(drain(db.url, tables="t")) == [2]


@on("mysql-gtid-full", "mariadb-stock")
def test_gtids_bridge_a_purge_that_lost_nothing(own_db):
    db, store = own_db, MemoryStore()
    db.create("t")
    drain(db.url, offsets=store)
    db.purge()
    db.insert("t", [1])

    assert created(drain(db.url, offsets=store)) == [1]


def test_a_reset_log_is_a_gap_even_once_it_has_grown_again(own_db):
    db, store = own_db, MemoryStore()
    db.reset_log()
    db.create("t")
    drain(db.url, offsets=store)
    began = db.value("SELECT UNIX_TIMESTAMP()")
    wait_until(lambda: db.value("SELECT UNIX_TIMESTAMP()") > began)  # Files tell whole seconds.
    db.insert("t", [0])
    db.reset_log()
    with pytest.raises(PositionLost, match="reset"):
        drain(db.url, offsets=store)
    for key in range(1, 9):
        db.insert("t", [key])
    with pytest.raises(PositionLost, match="reset"):
        drain(db.url, offsets=store)


def test_a_reset_under_a_running_engine_is_a_gap(own_db):
    db = own_db
    db.create("t")
    engine, events = collecting(db.url, offsets=MemoryStore())
    engine.start()
    engine.wait_ready(PATIENCE)
    db.insert("t", range(1000))
    wait_until(lambda: len(events) == 1000)
    db.reset_log()
    db.insert("t", [1000])

    with pytest.raises(PositionLost):
        engine.wait(PATIENCE)


@on("mariadb-stock", pytest.param("mysql-stock", marks=pytest.mark.long))
def test_another_server_at_the_same_address(db, setup):
    store = MemoryStore()
    db.create("t")
    with db.proxied() as (proxy, url), SETUPS[setup]() as server:
        drain(url, offsets=store)
        twin = MySQLDatabase(server)
        twin.name = db.name
        twin.__enter__().create("t")
        proxy.retarget("127.0.0.1", server.port)
        with pytest.raises(PositionLost, match="another server"):
            drain(url, offsets=store)


def test_start_at_a_file_and_offset_or_a_time(db):
    db.create("t")
    db.insert("t", [1])
    began = db.value("SELECT UNIX_TIMESTAMP()")
    wait_until(lambda: db.value("SELECT UNIX_TIMESTAMP()") > began)  # MariaDB logs whole seconds.
    moment = datetime.fromtimestamp(began + 1, UTC)
    file, pos = db.head()
    db.insert("t", [2])
    db.sql("FLUSH BINARY LOGS")
    db.insert("t", [3])

    for name, start_at in (("by_place", f"{file}:{pos}"), ("by_time", moment)):
        engine, events = collecting(db.url, name, start_at=start_at)
        engine.run(until_caught_up=True, timeout=PATIENCE)
        assert created(events) == [2, 3]
        assert drain(db.url, f"{name}_again", start_at=engine.status().position) == []
        assert (file.partition(".")[0] in engine.status().position) == (not db.gtids())
    with pytest.raises(ConfigurationError, match=f"not between two transactions.*{file}:{pos}"):
        drain(db.url, "inside", start_at=f"{file}:{pos + 1}")


@on("mariadb-stock")
@pytest.mark.parametrize(
    ("start_at", "error", "message"),
    [
        ("0/16B3748", ConfigurationError, "no position on this server"),
        (42, ConfigurationError, "no position on this server"),
        ("gone.000001:4", PositionLost, "but the server has"),
        ("7-7-7", PositionLost, "lacks transactions"),
        (datetime(2020, 1, 1), ConfigurationError, "time zone"),
        (datetime.now(UTC) - timedelta(days=900), PositionLost, "before the oldest"),
    ],
    ids=["lsn", "number", "file", "gtid", "naive", "early"],
)
def test_a_wrong_start_at(db, start_at, error, message):
    db.create("t")
    with pytest.raises(error, match=message):
        drain(db.url, start_at=start_at)


@on("mysql-gtid-full", "mariadb-stock")
def test_tagged_gtids_and_several_domains(own_db):
    db = own_db
    tags = not db.is_mariadb and db.version >= (8, 3)
    switch = "SET gtid_next = 'AUTOMATIC:tag_{}'" if tags else "DO {}"
    db.create("t")
    starts, gtids = [], []
    for key in range(1, 5):
        starts.append(db.gtids())
        db.sql(("SET gtid_domain_id = {}" if db.is_mariadb else switch).format(key % 2 + 1))
        db.insert("t", [key])
        gtids.append(db.value("SELECT @@last_gtid") if db.is_mariadb else db.gtids())

    events = drain(db.url, start_at=starts[2])
    assert created(events) == [3, 4]
    if db.is_mariadb:
        assert [event.source.gtid for event in events] == gtids[2:]
    else:
        new = [db.value("SELECT GTID_SUBTRACT(%s, %s)", [gtids[n], starts[n]]) for n in (2, 3)]
        assert [event.source.gtid for event in events] == new
    db.sql("FLUSH BINARY LOGS")
    engine, _ = collecting(
        db.url, "later", start_at="{}:{}".format(*db.head()), offsets=MemoryStore()
    )
    engine.run(until_caught_up=True, timeout=PATIENCE)
    assert drain(db.url, "last", start_at=engine.status().position) == []


def test_a_silent_connection_is_found_dead_and_an_idle_one_is_not(db):
    db.create("t")
    with db.proxied() as (proxy, url), opened(url, timeout=2) as reader:
        for _ in range(3):
            assert not (batch := reader.read(1)) or not batch.items
        proxy.stall()
        with pytest.raises(SourceUnavailable, match="silent"):
            wait_until(lambda: read_items(reader))


@on("mariadb-stock")
def test_a_stalled_reader_outlasts_the_servers_write_timeout(own_db):
    db = own_db
    db.create("t")
    with db.globally(net_write_timeout=1), opened(db.url) as reader:
        db.insert("t", range(300), body="x" * 100_000)
        blocked = "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE = 'Writing to net'"
        wait_until(lambda: db.sql(blocked))
        db.sql("DO SLEEP(2.5)")  # The stall that is under test.
        assert created(read_all(reader)) == list(range(300))


@on("mysql-stock", "mariadb-stock")
def test_readers_get_distinct_ids_and_a_shared_one_is_no_gap(db):
    db.create("t")
    with opened(db.url) as one, opened(db.url) as two:
        db.insert("t", [1])
        assert created(read_all(one)) == created(read_all(two)) == [1]
    with opened(db.url, server_id=77) as one:
        db.insert("t", [2])
        read_all(one)
        with opened(db.url, server_id=77), pytest.raises(ConfigurationError, match="server_id"):
            wait_until(lambda: read_items(one))


@pytest.mark.long
@pytest.mark.parametrize("flavor", ["mysql", "mariadb"])
def test_a_promoted_replica_goes_on_and_one_that_lost_history_is_a_gap(flavor):
    def build():
        return MySQL(**GTIDS) if flavor == "mysql" else MariaDB(log_slave_updates="ON")

    def replicate(replica):
        if flavor == "mysql":
            link = "REPLICATION SOURCE TO SOURCE_AUTO_POSITION = 1, SOURCE_HOST = '127.0.0.1'"
            replica.sql(f"CHANGE {link}, SOURCE_PORT = {primary.port}, SOURCE_USER = 'root'")
        else:
            link = "MASTER TO MASTER_USE_GTID = slave_pos, MASTER_HOST = '127.0.0.1'"
            replica.sql(f"CHANGE {link}, MASTER_PORT = {primary.port}, MASTER_USER = 'root'")
        replica.sql("START REPLICA")

    def detach(replica):
        variable = "gtid_executed" if flavor == "mysql" else "gtid_binlog_pos"
        wait_until(lambda: replica.sql(f"SELECT @@GLOBAL.{variable}") == [(db.gtids(),)])
        replica.sql("STOP REPLICA")

    with build() as primary, build() as current, build() as stale:
        current.sql("FLUSH BINARY LOGS")  # So that its files and offsets differ.
        replicate(current)
        replicate(stale)
        db, store = MySQLDatabase(primary).__enter__(), MemoryStore()
        db.create("t")
        with db.proxied() as (proxy, url):
            drain(url, offsets=store)
            detach(stale)
            db.insert("t", range(5000))
            db.sql("ALTER TABLE t RENAME COLUMN n TO m")
            db.insert("t", [5000])
            detach(current)
            events = stop_after(100, url, offsets=store)
            primary.kill()

            proxy.retarget("127.0.0.1", stale.port)
            with pytest.raises(PositionLost, match="lost"):
                drain(url, offsets=store)

            proxy.retarget("127.0.0.1", current.port)
            current.sql(f"INSERT INTO {db.name}.t (id) VALUES (5001)")
            events += drain(url, offsets=store)
            assert created(events) == list(range(5002))
            assert ("n" in events[4999].after, "m" in events[5000].after) == (True, True)
            assert drain(url, offsets=store) == []

            proxy.retarget("127.0.0.1", stale.port)
            with pytest.raises(PositionLost, match="lacks transactions"):
                drain(url, offsets=store)
