"""Dumps of databases with triggers, whose reader stopped with changes left."""

import json
import sqlite3
from contextlib import closing

import pytest

from cdc_engine import ConfigurationError, Engine
from tests.formats.record import KINDS, NAME
from tests.formats.samples import load_sqlite, states, store_with, text
from tests.support.helpers import drain, summary

LEFT = [("c", 9), ("u", 1), ("d", 2), ("c", 20), ("d", 3)]


def resume(url, store):
    return drain(url, NAME, tables=["items"], offsets=store)


def check_stream(url, store, sql, readers):
    """What the sample holds, what its triggers write now, and what a newer release would."""
    sql("INSERT INTO items VALUES (10, 0, 'new')")
    events = resume(url, store)
    assert summary(events) == [*LEFT, ("c", 10)]
    assert events[1].before == {"id": 1, "n": 0, "body": "text"}
    assert events[1].after == {"id": 1, "n": 1, "body": "ü"}
    sql(f"UPDATE {readers} SET format = 2")
    for name in (NAME, "other"):
        with pytest.raises(ConfigurationError, match="newer.*Upgrade"):
            drain(url, name, tables=["items"], offsets=store)
    with pytest.raises(ConfigurationError, match="newer.*Upgrade"):
        Engine(url, name=NAME, offsets=store).drop()


def test_sqlite_resumes_its_stream(tmp_path):
    url = load_sqlite("triggers-sqlite.sql", tmp_path / "app.db")
    store = store_with(states("triggers-sqlite")[1])
    with closing(sqlite3.connect(tmp_path / "app.db", isolation_level=None)) as connection:
        check_stream(url, store, connection.execute, "cdc_engine_readers")


def test_sqlite_resumes_its_snapshot(tmp_path):
    url = load_sqlite("triggers-sqlite-in-snapshot.sql", tmp_path / "app.db")
    events = resume(url, store_with(states("triggers-sqlite")[0]))
    assert summary(events) == [("r", key) for key in (3, 4, 5, 6)]


def test_postgres_resumes_its_stream():
    with KINDS["triggers-postgres"]() as db:
        db.sql(text("triggers-postgres.sql"))
        # The ids of the server, the table and the triggers differ here, and its clock may lag.
        newest = db.value("SELECT max(xid::text::bigint) FROM cdc_engine.changes")
        while db.value("SELECT pg_current_xact_id()::text::bigint") <= newest:
            pass
        oid = db.value("SELECT 'items'::regclass::oid")
        db.sql(f"UPDATE cdc_engine.changes SET relation = {oid}")
        db.sql(f"UPDATE cdc_engine.readers SET tables = ARRAY[{oid}]")
        state = json.loads(states("triggers-postgres")[1])
        system = db.value("SELECT system_identifier::text FROM pg_control_system()")
        state["position"]["system"] = system
        triggers = db.value(f"SELECT array_agg(xmin::text) FROM pg_trigger WHERE tgrelid = {oid}")
        state["tables"][0]["token"] = [oid, triggers]
        check_stream(db.url, store_with(json.dumps(state).encode()), db.sql, "cdc_engine.readers")
