import pytest

from tests.postgres.database import PostgresDatabase
from tests.postgres.server import common_server


@pytest.fixture
def db():
    with PostgresDatabase(common_server()) as database:
        database.create("items")
        yield database
