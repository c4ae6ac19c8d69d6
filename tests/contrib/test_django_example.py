import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.contrib.apps import EXAMPLES, Server, environment
from tests.support.helpers import PATIENCE, wait_until
from tests.unlogged.database import SQLiteDatabase

PROJECT = EXAMPLES / "django_cache"
GUNICORN = "-m gunicorn config.wsgi --bind 127.0.0.1:PORT --timeout 120 --no-control-socket"


def manage(db, *arguments, code=0, project=PROJECT):
    done = subprocess.run(
        [sys.executable, "manage.py", *arguments],
        cwd=project,
        env=environment(DATABASE_URL=db.url),
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def set_up(db):
    script = "from django.core.management import call_command as c; import config.wsgi, config.asgi"
    manage(db, "shell", "-c", f"{script}; c('migrate'); c('createcachetable')")
    db.sql("INSERT INTO shop_product VALUES (1, 'lamp', 0)")


def history(db):
    return [int(new) for (new,) in db.sql("SELECT c.new FROM shop_pricechange c ORDER BY id")]


def owner(db):
    """The id of the process that holds the lease, once the position is stored too."""
    key = "django" if hasattr(db, "slots") else f"{db.name}/django"
    query = "SELECT state FROM cdc_engine.offsets WHERE name = %s"
    if db.sql("SELECT 1 FROM information_schema.tables WHERE table_schema = 'cdc_engine'"):
        lease, state = db.sql(query, [f"{key}/lease"]), db.sql(query, [key])
        if lease and lease[0][0] and state and b'"position":null' not in state[0][0]:
            return int(lease[0][0].split()[0])


def workers(server):
    pid = server.process.pid
    return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@contextmanager
def rising_prices(db):
    prices, ending = [], threading.Event()

    def write():
        with closing(db.another_connection()) as writer:
            for price in itertools.count(1):
                writer.sql("UPDATE shop_product SET price = %s", [price])
                prices.append(price)
                if ending.wait(0.02):
                    return

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield prices
    finally:
        ending.set()
        thread.join()


def test_restarts_and_kills_under_gunicorn_lose_and_repeat_nothing(sql_db):
    db = sql_db
    set_up(db)
    preload = " --preload" * hasattr(db, "slots")  # Each way of loading on one of the databases.
    with Server(PROJECT, f"{GUNICORN} --workers 3{preload}", DATABASE_URL=db.url) as server:
        wait_until(lambda: owner(db))  # No request has come yet.
        assert server.http.get("/products/1").json()["price"] == "0.00"
        states = set()
        wait_until(
            lambda: (
                states.add(server.http.get("/health").json()["state"])
                or states >= {"streaming", "standby"}
            )
        )
        with rising_prices(db) as prices:
            for blow in (signal.SIGHUP, signal.SIGTERM, signal.SIGKILL):
                handled = len(history(db))
                wait_until(lambda handled=handled: len(history(db)) > handled + 10)
                old = wait_until(lambda: owner(db))
                assert old in workers(server)
                before = workers(server) if blow == signal.SIGHUP else {old}
                os.kill(server.process.pid if blow == signal.SIGHUP else old, blow)
                wait_until(lambda before=before: before.isdisjoint(workers(server)))
                wait_until(lambda before=before: owner(db) not in (None, *before))
        wait_until(lambda: prices[-1] in history(db))
        assert server.http.get("/products/1").json()["price"] == f"{prices[-1]}.00"
        last = wait_until(lambda: owner(db))
        assert server.stop() == 0
    assert history(db) == prices
    assert owner(db) != last  # It stopped cleanly, and gave up its lease.


@pytest.mark.parametrize(
    "command",
    [
        "-m uvicorn config.asgi:application --port PORT --lifespan on",
        "manage.py runserver 127.0.0.1:PORT",
        "manage.py cdc run",
    ],
)
def test_other_ways_to_run_it(db, command):
    set_up(db)
    with Server(PROJECT, command, DATABASE_URL=db.url) as server:
        reloads = "runserver" in command
        assert wait_until(lambda: owner(db)) in (
            workers(server) if reloads else {server.process.pid}
        )
        db.sql("UPDATE shop_product SET price = 5")
        wait_until(lambda: history(db) == [5])
        if not reloads:
            server.stop()
            assert owner(db) is None


MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    names = models.UniqueConstraint(models.functions.Lower("name"), name="names")
    operations = [
        migrations.AddConstraint("product", names),
        migrations.AlterField("product", "name", models.CharField(max_length=200)),
        migrations.RunSQL("UPDATE shop_product SET price = 2"),
        migrations.AddField("product", "note", models.TextField(null=True)),
        migrations.AddField("product", "spare", models.TextField(null=True)),
        migrations.RemoveField("product", "spare"),
        migrations.RemoveConstraint("product", "names"),
        migrations.AlterField("product", "name", models.CharField(max_length=300)),
        migrations.RunSQL("UPDATE shop_product SET price = 3, note = 'new'"),
    ]
"""


def is_streaming(server):
    with suppress(httpx.ConnectError):
        return server.http.get("/health").json()["state"] == "streaming"


def test_on_sqlite_through_a_migration_that_rebuilds_the_table(tmp_path):
    project = shutil.copytree(PROJECT, tmp_path / "project")
    with SQLiteDatabase() as db:
        set_up(db)
        command = "manage.py runserver 127.0.0.1:PORT --noreload"
        with Server(project, command, DATABASE_URL=db.url) as server:
            wait_until(lambda: is_streaming(server))
            assert server.http.get("/products/1").json()["price"] == "0.00"
            db.sql("UPDATE shop_product SET price = 1")
            wait_until(lambda: history(db) == [1])
            (project / "shop" / "migrations" / "0002_rebuild.py").write_text(MIGRATION)
            manage(db, "migrate", project=project)
            db.sql("UPDATE shop_product SET price = 4")
            wait_until(lambda: history(db) == [1, 2, 3, 4])
            assert server.http.get("/products/1").json()["price"] == "4.00"
        db.sql("UPDATE shop_product SET price = 5")
        with Server(project, "manage.py cdc run", DATABASE_URL=db.url):
            wait_until(lambda: history(db) == [1, 2, 3, 4, 5])
        assert "Ran 1 test" in manage(db, "test", "--noinput")


def test_migrations_tests_and_checks_start_no_engine_and_report_faults(db):
    set_up(db)
    assert "Ran 1 test" in manage(db, "test", "--noinput")
    assert db.slots() == [] and owner(db) is None
    assert "no issues" in manage(db, "check", "--database", "default")
    db.sql("ALTER TABLE shop_product REPLICA IDENTITY DEFAULT")
    warning = manage(db, "check", "--database", "default")
    assert "cdc_engine.W003" in warning and "REPLICA IDENTITY FULL" in warning
    assert "REPLICA IDENTITY FULL" in manage(db, "cdc", "doctor", code=2)
    assert "REPLICA IDENTITY DEFAULT" in manage(db, "sqlmigrate", "shop", "0001", "--backwards")
