import pytest

from tests.mongodb.database import MongoDatabase
from tests.mongodb.server import common_server, restartable_server


@pytest.fixture
def db():
    with MongoDatabase(common_server()) as database:
        yield database


@pytest.fixture
def own_db():
    """A database on a server that asks for a login, and whose oplog the test may roll."""
    with MongoDatabase(restartable_server()) as database:
        yield database
