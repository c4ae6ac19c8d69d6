import copy

import psycopg
from psycopg.rows import dict_row

from tests.postgres.server import restartable_server
from tests.support.database import Database
from tests.support.helpers import wait_until


class PostgresDatabase(Database):
    def __enter__(self):
        with psycopg.connect(self.server.url(), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {self.name}")
        self.connect()
        return self

    def __exit__(self, *exception):
        self.close()
        self.connect()
        self.lose_history()
        self.close()
        with psycopg.connect(self.server.url(), autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {self.name} WITH (FORCE)")

    def connect(self):
        self.connection = psycopg.connect(self.url, autocommit=True)

    def close(self):
        self.connection.close()

    def another_connection(self):
        twin = copy.copy(self)
        twin.connect()
        return twin

    def sql(self, query, values=None):
        cursor = self.connection.execute(query, values)
        return cursor.fetchall() if cursor.description else None

    def value(self, query, values=None):
        return self.sql(query, values)[0][0]

    @property
    def version(self):
        return self.connection.info.server_version // 10000

    def slots(self):
        query = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
        return [name for (name,) in self.sql(query)]

    def publications(self):
        return [name for (name,) in self.sql("SELECT pubname FROM pg_publication")]

    def create(self, table, whole_old_rows=False):
        self.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, n int, body text)")
        if whole_old_rows:
            self.sql(f"ALTER TABLE {table} REPLICA IDENTITY FULL")

    def insert(self, table, keys, n=0, body="text"):
        self.sql(f"INSERT INTO {table} SELECT unnest(%s::int[]), %s, %s", [list(keys), n, body])

    def update(self, table, key, /, **values):
        assignments = ", ".join(f"{name} = %s" for name in values)
        self.sql(f"UPDATE {table} SET {assignments} WHERE id = %s", [*values.values(), key])

    def delete(self, table, key):
        self.sql(f"DELETE FROM {table} WHERE id = %s", [key])

    def truncate(self, table):
        self.sql(f"TRUNCATE {table}")

    def transaction(self):
        return self.connection.transaction()

    def rows(self, table):
        cursor = self.connection.cursor(row_factory=dict_row)
        return {row["id"]: row for row in cursor.execute(f"SELECT * FROM {table}")}

    def restart_server(self):
        self.close()
        self.server.stop()
        self.server.start()
        self.connect()

    def lose_history(self):
        def dropped():
            try:
                self.sql(
                    "SELECT CASE WHEN active THEN pg_terminate_backend(active_pid)::text"
                    " ELSE pg_drop_replication_slot(slot_name)::text END"
                    " FROM pg_replication_slots WHERE database = current_database()"
                )
            except (psycopg.errors.ObjectInUse, psycopg.errors.UndefinedObject):
                return False
            return not self.slots()

        wait_until(dropped)

    def current_position(self):
        return self.value("SELECT pg_current_wal_lsn()::text")


KINDS = {"postgres": lambda: PostgresDatabase(restartable_server())}
