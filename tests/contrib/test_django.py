import subprocess
import sys

import pytest

from tests.contrib.apps import environment
from tests.support.helpers import PATIENCE


def run_case(db, case):
    command = [sys.executable, "-m", "tests.contrib.django_cases", case]
    done = subprocess.run(command, env=environment(DATABASE_URL=db.url), timeout=2 * PATIENCE)
    assert done.returncode == 0


@pytest.mark.parametrize(
    "case",
    [
        "instances_equal_what_a_query_gives",
        "a_failed_call_leaves_no_writes_and_spares_the_others",
        "dead_letters_commit_with_the_position_and_replay_once",
        "logins_come_from_every_place_that_django_reads",
        "a_lost_connection_loses_and_repeats_no_writes",
        "connections_are_recycled_but_not_for_each_event",
    ],
)
def test_on_each_database(sql_db, case):
    run_case(sql_db, case)


@pytest.mark.parametrize(
    "case",
    [
        "an_unknown_server_starts_it_with_the_first_request_but_a_test_does_not",
        "checks_name_faults_in_the_settings",
    ],
)
def test_on_any_database(db, case):
    run_case(db, case)
