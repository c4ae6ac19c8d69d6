import pytest

from tests.postgres.database import PostgresDatabase
from tests.postgres.server import common_server, own_server


@pytest.fixture
def db():
    with PostgresDatabase(common_server()) as database:
        yield database


@pytest.fixture
def own_db():
    """A database on a server that the test may stop or reconfigure."""
    with own_server() as server:
        database = PostgresDatabase(server).__enter__()
        yield database
        database.close()
