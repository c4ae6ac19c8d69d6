"""The trigger sources, for the contract suite."""

import copy
import sqlite3
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.postgres.database import PostgresDatabase
from tests.postgres.server import restartable_server
from tests.support.database import Database
from tests.support.helpers import PATIENCE


class TriggerDatabase(PostgresDatabase):
    has_start_at = False

    @property
    def url(self):
        return super().url.replace("postgresql:", "postgresql+triggers:")

    def connect(self):
        self.connection = psycopg.connect(super().url, autocommit=True)

    def lose_history(self):
        if self.value("SELECT to_regclass('cdc_engine.readers')"):
            self.sql("DELETE FROM cdc_engine.readers")


class SQLiteDatabase(Database):
    has_truncate = has_start_at = has_transactions = has_server = False

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.path = Path(self._folder.name, "app.db")

    @property
    def url(self):
        return f"sqlite:///{self.path}"

    def __enter__(self):
        self.connect()
        return self

    def __exit__(self, *exception):
        self.close()
        self._folder.cleanup()

    def connect(self):
        self.connection = sqlite3.connect(
            self.path, timeout=PATIENCE, isolation_level=None, check_same_thread=False
        )
        self.sql("PRAGMA synchronous = OFF")

    def close(self):
        self.connection.close()

    def another_connection(self):
        twin = copy.copy(self)
        twin.connect()
        return twin

    def sql(self, query, values=()):
        return self.connection.execute(query.replace("%s", "?"), values).fetchall()

    def value(self, query, values=()):
        return self.sql(query, values)[0][0]

    def create(self, table, whole_old_rows=False):
        self.sql(f"CREATE TABLE {table} (id integer PRIMARY KEY, n int, body text)")

    def insert(self, table, keys, n=0, body="text"):
        query = f"INSERT INTO {table} SELECT value, ?, ? FROM json_each(?)"
        self.sql(query, [n, body, str(list(keys))])

    update = PostgresDatabase.update
    delete = PostgresDatabase.delete

    @contextmanager
    def transaction(self):
        self.sql("BEGIN IMMEDIATE")
        with self.connection:
            yield

    def rows(self, table):
        cursor = self.connection.execute(f"SELECT * FROM {table}")
        names = [column[0] for column in cursor.description]
        return {row[0]: dict(zip(names, row, strict=True)) for row in cursor}

    def lose_history(self):
        self.sql("DELETE FROM cdc_engine_readers")


KINDS = {
    "triggers-postgres": lambda: TriggerDatabase(restartable_server()),
    "triggers-sqlite": SQLiteDatabase,
}
