"""SIGKILL during the snapshot and after it, under pgbench's own load."""

import random
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.postgres import every_type
from tests.postgres.server import binaries
from tests.replication.conftest import checksum, rows
from tests.replication.processes import command, started
from tests.support.helpers import wait_until

PGBENCH = [f"pgbench_{name}" for name in ("accounts", "branches", "history", "tellers")]
LONG = [pytest.mark.long, pytest.mark.timeout(1200)]


def pgbench(db, *options):
    program = [f"{binaries()}/pgbench", *options, db.url]
    return subprocess.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@contextmanager
def under_load(db, folder):
    """pgbench's own transaction, and one that changes, adds and removes rows of every type."""
    columns = ", ".join(every_type.COLUMNS)
    script = folder / "types.sql"
    script.write_text(
        "\\set key random(100, 120)\n\\set model random(1, 2)\n"
        "DELETE FROM every_type WHERE id = :key + 1;\n"
        f"INSERT INTO every_type SELECT :key, {columns} FROM every_type WHERE id = :model"
        " ON CONFLICT (id) DO UPDATE SET c_int4 = :key, c_json = excluded.c_json;\n"
    )
    scripts = ["--builtin=tpcb-like@9", f"--file={script}@1"]
    with pgbench(db, "--no-vacuum", "--client=2", "--rate=150", "--time=1200", *scripts) as load:
        try:
            wait_until(lambda: db.value("SELECT count(*) FROM pgbench_history"))
            yield
            assert load.poll() is None
        finally:
            load.kill()
    query = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench' AND datname = %s"
    wait_until(lambda: not db.sql(query, [db.name]))


def count(db, table):
    with suppress(Exception):  # It does not exist yet.
        return db.sql(f"SELECT count(*) FROM {table}")[0][0]
    return 0


def kill_after_progress(source, target, table, more):
    wanted = count(target, table) + more
    with started(source.url, target.url, "--quiet") as process:

        def advanced():
            assert process.poll() is None, process.stderr.read()
            return count(target, table) >= min(wanted, count(source, table))

        wait_until(advanced, 150)


@pytest.mark.parametrize(
    "target, kills",
    [
        pytest.param("postgres", 6, marks=pytest.mark.timeout(400)),
        pytest.param("postgres", 50, marks=LONG),
        pytest.param("sqlite", 20, marks=LONG),
        pytest.param("mariadb-stock", 20, marks=LONG),
    ],
    indirect=["target"],
)
def test_pgbench_and_every_type_stay_exact_through_kills(source, target, kills, tmp_path):
    assert pgbench(source, "--initialize", "--scale=1").wait() == 0
    source.sql("ALTER TABLE pgbench_history REPLICA IDENTITY FULL")
    for statement in every_type.SET_UP:
        source.sql(statement)
    if target.url.startswith(("mysql", "maria")):  # Its edges are what MySQL cannot hold.
        source.sql("DELETE FROM every_type WHERE id = 2")
    chance, in_snapshot = random.Random(kills), 0
    with under_load(source, tmp_path):
        for kill in range(kills):
            table = "pgbench_accounts" if kill < kills // 3 else "pgbench_history"
            kill_after_progress(source, target, table, chance.randint(1, 100))
            in_snapshot += 0 < count(target, "pgbench_accounts") < 100_000
    assert in_snapshot
    code, output = command(source.url, target.url, "--verify")
    assert code == 0, output
    if target.url.startswith("postgres"):
        for table in [*PGBENCH, "every_type"]:
            assert checksum(target, table) == checksum(source, table)
    for table, columns in [
        ("pgbench_history", "aid, delta"),
        ("pgbench_accounts", "aid, abalance"),
    ]:
        assert rows(target, table, columns) == rows(source, table, columns)
