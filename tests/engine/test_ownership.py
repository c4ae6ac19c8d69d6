"""Many processes, one name."""

import signal

import pytest

from cdc_engine import AlreadyRunning, Engine
from cdc_engine.runtime.lease import Lease
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary, wait_until
from tests.support.worker import Worker, expected_rows


def test_a_standby_is_healthy_and_takes_over_with_nothing_repeated(db):
    (owner, events), (standby, later) = collecting(db.url), collecting(db.url)
    with owner:
        owner.wait_caught_up(PATIENCE)
        standby.start()
        db.insert("items", [1])
        standby.wait_ready(PATIENCE)
        standby.wait_caught_up(PATIENCE)
        status = standby.status()
        assert (status.state, status.healthy, summary(events)) == ("standby", True, [("c", 1)])
        assert status.position
        with pytest.raises(AlreadyRunning):
            drain(db.url)
        with pytest.raises(AlreadyRunning):
            Engine(db.url, name="test").drop()
    db.insert("items", [2])
    standby.wait_caught_up(PATIENCE)
    standby.stop()
    assert summary(later) == [("c", 2)]


def test_a_frozen_owner_is_replaced_and_fenced(db, tmp_path):
    db.insert("items", [1])
    with Worker(db.url, tmp_path) as frozen:
        wait_until(frozen.calls)
        frozen.process.send_signal(signal.SIGSTOP)
        db.update("items", 1, n=1)
        with Worker(db.url, tmp_path) as successor:
            db.update("items", 1, n=2)
            wait_until(lambda: successor.rows() == expected_rows(db))
            calls = frozen.calls()
            frozen.process.send_signal(signal.SIGCONT)
            wait_until(lambda: "taken over" in frozen.log.read_text())
            assert (frozen.calls(), successor.rows()) == (calls, expected_rows(db))
            successor.stop()
        db.update("items", 1, n=3)
        wait_until(lambda: frozen.rows() == expected_rows(db))
        frozen.stop()


def test_catching_up_waits_out_the_lease_of_a_dead_owner_elsewhere(db, monkeypatch):
    db.insert("items", [1])
    store = Engine(db.url, name="test").offsets
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("cdc_engine.runtime.lease._process_space", lambda: "another machine")
        lease = Lease(store, "test")
        assert lease.is_free() and lease.take()
    store.close()
    monkeypatch.setattr("cdc_engine.runtime.lease._TAKEOVER_SECONDS", 1)
    assert summary(drain(db.url)) == [("r", 1)]


def test_an_old_process_does_not_undo_a_newer_choice_of_tables(db):
    db.create("others")
    old, _ = collecting(db.url, tables="items")
    with collecting(db.url, tables="items")[0] as first:
        first.wait_caught_up(PATIENCE)
        old.start()
        # Stands in for the old standby losing the race for the lease.
        may_take = old._runner.around.store._lock
        may_take.acquire()
    drain(db.url, tables=["items", "others"])
    may_take.release()
    db.insert("others", [1])
    wait_until(lambda: old._runner._stored.retired)
    events = drain(db.url, tables=["items", "others"])
    assert old.status().state == "standby"
    old.stop()
    assert summary(events) == [("c", 1)]


def test_with_a_two_method_store_the_slot_elects_the_reader(db):
    class Plain(dict):
        load, save = dict.get, dict.__setitem__

    store = Plain()
    first, events = collecting(db.url, offsets=store)
    second, later = collecting(db.url, offsets=store)
    with first:
        first.wait_caught_up(PATIENCE)
        second.start()
        wait_until(lambda: second.status().state == "standby")
        db.insert("items", [1])
        first.wait_caught_up(PATIENCE)
    db.insert("items", [2])
    wait_until(lambda: later)
    second.stop()
    assert summary(events + later) == [("c", 1), ("c", 2)]
    second.drop()
    assert rebuild(drain(db.url, offsets=store)) == db.rows("items")
