"""The contract suite, on the pairings of GTIDs and metadata that `KINDS` leaves out."""

import pytest

from tests.contract.test_kills import *  # noqa: F403
from tests.contract.test_snapshot import *  # noqa: F403
from tests.contract.test_stream import *  # noqa: F403
from tests.mysql.conftest import on

pytestmark = [pytest.mark.long, on("mysql-gtid", "mysql-full", "mariadb-full")]


@pytest.fixture
def db(own_db):
    return own_db
