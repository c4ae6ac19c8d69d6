"""Promoting a standby, on PostgreSQL 18."""

import pytest

from cdc_engine import PositionLost
from cdc_engine.cli.throwaway import ThrowawayPostgres
from cdc_engine.offsets import MemoryStore
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import conda_binaries
from tests.postgres.test_slot import reconfigure
from tests.support.helpers import PATIENCE, collecting, drain, summary, wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


@pytest.fixture
def pair():
    binaries = conda_binaries(18)
    with ThrowawayPostgres(binaries, fsync="off") as primary:
        db = PostgresDatabase(primary).__enter__()
        db.create("items")
        standby = ThrowawayPostgres(
            binaries, hot_standby_feedback="on", sync_replication_slots="on", fsync="off"
        )
        standby.password = primary.password
        try:
            options = ["-R", "-C", "-S", "standby", "-c", "fast", "--no-sync"]
            standby.run("pg_basebackup", "-d", primary.url(), "-D", standby.data, *options)
            standby.start()
            replica = PostgresDatabase(standby)
            replica.name = db.name
            replica.connect()
            yield db, replica
        finally:
            standby.__exit__()


def synchronize(db, replica, engine):
    def synced():
        db.sql("SELECT pg_log_standby_snapshot()")
        engine.wait_caught_up(PATIENCE)
        return replica.value("SELECT count(*) FROM pg_replication_slots WHERE NOT temporary")

    wait_until(synced, 3 * PATIENCE)


def test_a_promoted_standby_goes_on_with_no_gap(pair):
    db, replica = pair
    reconfigure(db, "synchronized_standby_slots", "standby")
    with db.proxied() as (proxy, url):
        engine, events = collecting(url)
        with engine:
            engine.wait_ready(PATIENCE)
            synchronize(db, replica, engine)
            db.insert("items", [1])
            wait_until(lambda: events)
            db.server.stop("immediate")
            replica.sql("SELECT pg_promote()")
            proxy.retarget("127.0.0.1", replica.server.port)
            replica.insert("items", [2])
            engine.wait_caught_up(PATIENCE)
    assert summary(events) == [("c", 1), ("c", 2)]


def test_a_failover_that_lost_history_is_reported(pair):
    db, replica = pair
    store = MemoryStore()
    engine, events = collecting(db.url, offsets=store)
    with engine:
        engine.wait_ready(PATIENCE)
        synchronize(db, replica, engine)
        replica.sql("SELECT pg_promote()")
        db.insert("items", [1])
        wait_until(lambda: events)
    replica.insert("items", range(2, 5000))
    with pytest.raises(PositionLost, match="failover"):
        drain(replica.url, offsets=store)
