import pytest

from tests.postgres.database import PostgresDatabase
from tests.postgres.server import common_server

ORDERS = """
CREATE TABLE orders (id int PRIMARY KEY, customer text, phone text, total numeric, status text);
ALTER TABLE orders REPLICA IDENTITY FULL
"""
OUTBOX = """
CREATE TABLE outbox (
    id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL,
    type text NOT NULL, payload jsonb)
"""


@pytest.fixture
def db():
    with PostgresDatabase(common_server()) as database:
        database.sql(ORDERS)
        yield database


@pytest.fixture
def other_db():
    with PostgresDatabase(common_server()) as database:
        yield database
