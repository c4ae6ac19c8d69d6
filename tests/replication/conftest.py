import sqlite3
from contextlib import ExitStack, closing

import pytest

from cdc_engine.sinks.replication import Replication
from tests.mysql import server as mysql
from tests.mysql.database import MySQLDatabase
from tests.postgres import server as postgres
from tests.postgres.database import PostgresDatabase
from tests.support.helpers import PATIENCE


class SQLiteDatabase:
    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path}"

    def sql(self, query):
        with closing(
            sqlite3.connect(self.path, timeout=PATIENCE, isolation_level=None)
        ) as connection:
            return connection.execute(query).fetchall()


@pytest.fixture
def database(tmp_path):
    """Makes a fresh database of a kind: postgres, sqlite, or one of MySQL's set-ups."""
    with ExitStack() as stack:

        def make(kind):
            if kind == "sqlite":
                return SQLiteDatabase(tmp_path / "copy.db")
            if kind == "postgres":
                return stack.enter_context(PostgresDatabase(postgres.common_server()))
            return stack.enter_context(MySQLDatabase(mysql.common_server(kind)))

        yield make


@pytest.fixture
def source(database):
    return database("postgres")


@pytest.fixture(params=["postgres", "sqlite", "mariadb-stock"])
def target(request, database):
    return database(request.param)


def into(*kinds):
    return pytest.mark.parametrize("target", kinds, indirect=True)


def replicate(source, target, name="copy", **options):
    copy = Replication(source.url, target.url, name=name, **options)
    copy.run(until_caught_up=True, timeout=PATIENCE)
    return copy


def rows(db, table, columns="*"):
    return sorted(db.sql(f"SELECT {columns} FROM {table}"), key=repr)


def checksum(db, table):
    """By PostgreSQL itself, of every value's text."""
    query = f"SELECT count(*), md5(string_agg(t::text, '' ORDER BY t::text)) FROM {table} t"
    return db.sql(query)[0]


def assert_verified(copy):
    comparisons = copy.verify()
    assert comparisons
    assert [str(each) for each in comparisons if not each.equal] == []
