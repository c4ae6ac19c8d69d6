import pytest

from tests.mysql.database import KINDS, MySQLDatabase
from tests.mysql.server import common_server, restartable_server


def on(*setups):
    """Runs a test on these servers only. It takes `db` or `own_db`."""
    return pytest.mark.parametrize("setup", setups)


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "setup" in metafunc.fixturenames and all(mark.args[0] != "setup" for mark in marks):
        metafunc.parametrize("setup", KINDS)


@pytest.fixture
def db(setup):
    with MySQLDatabase(common_server(setup)) as database:
        yield database


@pytest.fixture
def own_db(setup):
    """A database on a server that the test may restart or reconfigure, if it puts things back."""
    with MySQLDatabase(restartable_server(setup)) as database:
        yield database
