"""SIGKILL at random moments, during the snapshot and after it, under concurrent writers."""

import random

import pytest

from tests.support.helpers import wait_until
from tests.support.worker import Worker, expected_rows
from tests.support.writers import writing

KEYS = range(0, 12_000, 2)


def kill_repeatedly(db, folder, kills, **options):
    """Returns the last worker, which ran until it had caught up."""
    db.create("items", whole_old_rows=options.get("totals", False))
    db.insert("items", KEYS, n=1)
    chance, during_snapshot = random.Random(kills), 0
    # About half of the kills land in the snapshot.
    batch = len(KEYS) // kills // 5
    with writing(db, KEYS, pause=0.01):
        for _ in range(kills):
            with Worker(db.url, folder, batch=batch, pace=0.03, **options) as worker:
                calls = chance.randint(0, 24)
                wait_until(lambda: worker.calls() >= calls)  # noqa: B023
            during_snapshot += not worker.query(f"SELECT 1 FROM items WHERE id > {KEYS[-50]}")
    assert during_snapshot
    worker = Worker(db.url, folder, until_caught_up=True, batch=1000, **options)
    worker.finish()
    assert worker.rows() == expected_rows(db)
    return worker


KILLS = [4, pytest.param(50, marks=[pytest.mark.long, pytest.mark.timeout(1200)])]


@pytest.mark.parametrize("kills", KILLS)
def test_kills_lose_nothing(db, tmp_path, kills):
    kill_repeatedly(db, tmp_path, kills)


@pytest.mark.parametrize("kills", KILLS)
def test_a_running_total_stays_exact_through_kills(db, tmp_path, kills):
    worker = kill_repeatedly(db, tmp_path, kills, totals=True)
    rows = db.rows("items").values()
    assert worker.query("SELECT * FROM totals") == [(len(rows), sum(row["n"] for row in rows))]
