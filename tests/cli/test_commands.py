import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from cdc_engine.cli.throwaway import free_port
from tests.mysql.database import MySQLDatabase
from tests.mysql.server import common_server
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server
from tests.support.helpers import PATIENCE, collecting, drain, summary

APP = """
    from pathlib import Path
    from cdc_engine import Engine, retry
    from cdc_engine.dead_letters import DeadLetters

    engine = Engine({url!r}, name="app", {options})

    @engine.on_change("items")
    def handle(event):
        if Path("broken").exists():
            raise ValueError("out of order")
        print("handled", event.key["id"])
"""


@pytest.fixture
def db(db):
    db.create("items")
    db.insert("items", [1, 2])
    return db


def keys_in(lines):
    return [json.loads(line)["after"]["id"] for line in lines.splitlines()]


def test_run_an_applications_engine(cli, module, db):
    app = module(APP.format(url=db.url, options=""))
    assert cli("run", f"{app}:engine", "--until-caught-up").out == "handled 1\nhandled 2\n"
    db.insert("items", [3])
    Path("broken").touch()
    failure = cli("run", f"{app}.py", "--until-caught-up", code=1).err
    assert "ValueError: out of order" in failure and f"{app}.py, line 11" in failure
    Path("broken").unlink()
    assert cli("run", f"{app}:engine", "--until-caught-up").out == "handled 3\n"
    db.lose_history()
    assert "Changes may be missing" in cli("run", f"{app}.py", "--until-caught-up", code=4).err


def test_run_a_debezium_file(cli, module, db):
    address = urlsplit(db.url)
    config = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": address.hostname,
        "database.port": str(address.port),
        "database.user": address.username,
        "database.password": address.password,
        "database.dbname": db.name,
        "plugin.name": "pgoutput",
        "topic.prefix": "shop",
        "table.include.list": "public.items",
    }
    Path("shop.json").write_text(json.dumps({"name": "shop", "config": config}))
    assert keys_in(cli("run", "shop.json", "--until-caught-up").out) == [1, 2]
    db.insert("items", [3])
    handler = module("def show(event): print(event.topic, event.key)") + ":show"
    shown = cli("run", "shop.json", "--until-caught-up", "--handler", handler).out
    assert shown == "shop.public.items {'id': 3}\n"


def test_the_url_can_come_from_the_environment(cli, db, monkeypatch):
    db.create("other")
    db.insert("other", [9])
    monkeypatch.setenv("DATABASE_URL", db.url)
    assert keys_in(cli("run", "items", "--name", "pipe", "--until-caught-up").out) == [1, 2]


def test_status_snapshot_and_drop_beside_a_running_engine(cli, db):
    db.create("other")
    named = db.url, "--name", "test"
    assert "No position is stored" in cli("status", *named, code=2).err
    engine, events = collecting(db.url, tables="items")
    with engine:
        engine.wait_caught_up(PATIENCE)
        report = json.loads(cli("status", *named, "--json").out)
        assert report["running"] and report["snapshots"] == {"public.items": "done"}
        assert "/" in report["position"] and report["lag_bytes"] >= 0
        assert "not captured" in cli("snapshot", *named, "other", code=2).err
        cli("snapshot", *named, "--wait")
        assert summary(events) == [("r", 1), ("r", 2)] * 2
        cli("drop", *named, "--yes", code=5)
    assert "test is not running" in cli("status", *named, code=1).out
    assert "Nothing runs test" in cli("snapshot", *named, "items", "--wait", code=1).err
    assert summary(drain(db.url, tables="items")) == [("r", 1), ("r", 2)]
    assert "--yes" in cli("drop", *named, code=2).err
    assert db.slots()
    cli("drop", *named, "--yes")
    assert db.slots() == db.publications() == []


def test_dead_letters_are_listed_retried_and_discarded(cli, module, db):
    app = module(APP.format(url=db.url, options="on_error=retry(0, then=DeadLetters())")) + ".py"
    Path("broken").touch()
    cli("run", app, "--until-caught-up")
    assert "r public.items {'id': 2}\n  ValueError: out of order" in cli("dead-letters", app).out
    listing = cli("dead-letters", db.url, "--name", "app", "--json").out
    first, second = map(json.loads, listing.splitlines())
    assert second["events"][0]["after"]["id"] == 2
    assert "0 succeeded, 2 failed" in cli("dead-letters", app, "--retry", "all", code=1).out
    cli("dead-letters", app, "--discard", first["id"])
    assert "no dead letter" in cli("dead-letters", app, "--discard", first["id"], code=2).err
    Path("broken").unlink()
    assert cli("dead-letters", app, "--retry", second["id"]).out.startswith("handled 2\n")
    assert cli("dead-letters", app).out == ""


def test_doctor_reports_every_fault_at_once_with_its_sql(cli):
    with own_server(wal_level="replica", max_slot_wal_keep_size="64MB") as server:
        db = PostgresDatabase(server).__enter__()
        db.create("items")
        db.sql("CREATE TABLE keyless (n int); CREATE ROLE plain LOGIN PASSWORD 'hush'")
        url = f"postgresql://plain:hush@127.0.0.1:{server.port}/{db.name}"
        report = cli("doctor", url, "itmes", "keyless", code=2).out
        db.close()
    for fix in (
        "Did you mean 'public.items'",
        "SET wal_level = logical",
        'ALTER ROLE "plain" REPLICATION',
        "REPLICA IDENTITY FULL",
        "CREATE SCHEMA cdc_engine",
        "SET max_slot_wal_keep_size",
    ):
        assert fix in report


def test_doctor_passes_a_good_set_up_and_points_out_an_abandoned_slot(cli, db):
    drain(db.url, name="forgotten")
    report = cli("doctor", db.url).out
    assert f"pg_drop_replication_slot('{db.slots()[0]}')" in report
    assert report.endswith("Ready to capture 1 table.\n") and len(db.slots()) == 1


def test_a_role_that_only_reads_names_a_publication(cli, db):
    db.sql(f"""
        CREATE ROLE {db.name} LOGIN REPLICATION PASSWORD 'hush';
        GRANT SELECT ON items TO {db.name};
        CREATE SCHEMA cdc_engine AUTHORIZATION {db.name};
        CREATE PUBLICATION changes FOR TABLE items WITH (publish_via_partition_root = true);
    """)
    url = f"postgresql://{db.name}:hush@{db.url.rpartition('@')[2]}"
    named = "--publication", "changes", "--name", "reader"
    try:
        assert "--publication" in cli("doctor", url, code=2).out
        assert "Ready to capture 1 table" in cli("doctor", url, *named).out
        assert keys_in(cli("run", url, *named, "--until-caught-up").out) == [1, 2]
        cli("drop", url, *named, "--yes")
        cli("replicate", url, "sqlite:///copy.db", *named, "--verify")
        cli("replicate", url, "sqlite:///copy.db", *named, "--drop")
        assert db.slots() == [] and db.publications() == ["changes"]
    finally:
        db.sql(f"DROP OWNED BY {db.name} CASCADE; DROP ROLE {db.name}")


def test_a_run_that_is_stopped_does_not_pass_for_caught_up(cli, module, db):
    app = module(f"""
        from cdc_engine import Engine

        engine = Engine({db.url!r}, name="app")
        engine.on_change("items")(lambda event: engine.stop())
    """)
    cli("run", f"{app}.py", "--until-caught-up", code=130)
    cli("run", f"{app}.py")


def test_the_commands_on_mariadb(cli):
    with MySQLDatabase(common_server("mariadb-stock")) as db:
        db.create("items")
        db.insert("items", [1])
        named = db.url, "--name", "pipe"
        assert "Ready to capture 1 table" in cli("doctor", db.url).out
        assert keys_in(cli("run", *named, "--until-caught-up").out) == [1]
        assert "snapshot done" in cli("status", *named, code=1).out
        cli("drop", *named, "--yes")
        cli("status", *named, code=2)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("tail", "set CDC_ENGINE_URL"),
        ("tail app:hush@localhost/shop", "not a URL"),
        ("tail oracle://localhost/shop", "no source"),
        ("tail orders postgresql://app:hush@localhost/shop", "before any table"),
        ("tail postgresql://app:hush@localhost/shop --ops insert", "Combine the letters"),
        ("postgresql://app:hush@localhost/shop", "invalid choice"),
        ("app:hush@localhost/shop", "invalid choice"),
        ("status postgresql://app:hush@localhost/shop", "--name"),
        ("status --url=postgresql://app:hush@localhost/shop", "unrecognized"),
        ("tail mysql://app:hush@localhost/shop --publication p", "postgresql:// URL"),
        ("run nowhere:engine", "No module named 'nowhere'"),
        ("run nowhere", "module:engine"),
        ("run nowhere.py", "no file"),
        ("run nowhere.json", "nowhere.json"),
        ("run json:missing", "no attribute 'missing'"),
        ("run json:loads", "no Engine"),
    ],
)
def test_a_mistake_gets_one_message_and_no_password(cli, arguments, said):
    message = cli(*arguments.split(), code=2).err
    assert said in message and "hush" not in message


def test_an_error_in_the_applications_module_gives_its_line(cli, module):
    app = module("import os\nos.environ['UNSET_VARIABLE']")
    assert f"{app}.py, line 2" in cli("run", f"{app}:engine", code=2).err


@pytest.mark.parametrize("command", ["tail", "doctor"])
def test_a_server_that_is_down_ends_the_command(cli, command):
    message = cli(command, f"postgresql://app:hush@127.0.0.1:{free_port()}/shop", code=3).err
    assert "Cannot reach" in message and "hush" not in message
