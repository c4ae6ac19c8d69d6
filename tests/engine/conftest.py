"""The runtime knows no database, so its own tests use one: PostgreSQL."""

import pytest

from tests.postgres.database import PostgresDatabase
from tests.postgres.server import common_server


@pytest.fixture
def db():
    with PostgresDatabase(common_server()) as database:
        database.create("items", whole_old_rows=True)
        yield database
