import copy
from contextlib import contextmanager, suppress

import pymysql
from pymysql.cursors import DictCursor

from tests.mysql.server import restartable_server
from tests.support.database import Database
from tests.support.helpers import wait_until


class MySQLDatabase(Database):
    def __enter__(self):
        self.server.sql(f"CREATE DATABASE {self.name} CHARACTER SET utf8mb4")
        self.connect()
        return self

    def __exit__(self, *exception):
        self.close()
        with self.server.connect() as connection, connection.cursor() as cursor:
            query = "SELECT ID FROM information_schema.PROCESSLIST WHERE DB = %s"
            cursor.execute(query, [self.name])
            for (thread,) in cursor.fetchall():
                with suppress(pymysql.OperationalError):
                    cursor.execute(f"KILL {thread}")
            cursor.execute(f"DROP DATABASE IF EXISTS {self.name}")
            with suppress(pymysql.Error):
                cursor.execute(
                    "DELETE FROM cdc_engine.offsets WHERE name LIKE %s", [f"{self.name}/%"]
                )

    def connect(self):
        self.connection = self.server.connect(self.name)

    def close(self):
        if self.connection.open:
            self.connection.close()

    def another_connection(self):
        twin = copy.copy(self)
        twin.connect()
        return twin

    def sql(self, query, values=None):
        with self.connection.cursor() as cursor:
            cursor.execute(query, values)
            return list(cursor.fetchall())

    def run(self, *queries):
        for query in queries:
            self.sql(query)

    def value(self, query, values=None):
        return self.sql(query, values)[0][0]

    @property
    def is_mariadb(self):
        return "MariaDB" in self.connection.server_version

    @property
    def version(self):
        return tuple(map(int, self.value("SELECT VERSION()").partition("-")[0].split(".")))

    @contextmanager
    def globally(self, **settings):
        """Server settings that hold inside the block."""
        old = {name: self.value(f"SELECT @@GLOBAL.{name}") for name in settings}
        try:
            for name, value in settings.items():
                self.server.sql(f"SET GLOBAL {name} = %s", [value])
            yield
        finally:
            for name, value in old.items():
                self.server.sql(f"SET GLOBAL {name} = %s", [value])

    @contextmanager
    def tls(self):
        """On MySQL, whose first login with a password needs it."""
        if self.is_mariadb:
            yield
            return
        with self.globally(tls_version="TLSv1.3"):
            self.sql("ALTER INSTANCE RELOAD TLS")
            yield
        self.sql("ALTER INSTANCE RELOAD TLS NO ROLLBACK ON ERROR")

    def create(self, table, whole_old_rows=False):
        self.sql(f"CREATE TABLE `{table}` (id int PRIMARY KEY, n int, body longtext)")

    def insert(self, table, keys, n=0, body="text"):
        keys = ",".join(str(int(key)) for key in keys)
        numbers = "JSON_TABLE(%s, '$[*]' COLUMNS (id int PATH '$')) numbers"
        self.sql(f"INSERT INTO `{table}` SELECT id, %s, %s FROM {numbers}", [n, body, f"[{keys}]"])

    def update(self, table, key, /, **values):
        assignments = ", ".join(f"{name} = %s" for name in values)
        self.sql(f"UPDATE `{table}` SET {assignments} WHERE id = %s", [*values.values(), key])

    def delete(self, table, key):
        self.sql(f"DELETE FROM `{table}` WHERE id = %s", [key])

    def truncate(self, table):
        self.sql(f"TRUNCATE `{table}`")

    @contextmanager
    def transaction(self):
        self.connection.begin()
        try:
            yield
        except BaseException:
            self.connection.rollback()
            raise
        self.connection.commit()

    def rows(self, table):
        with self.connection.cursor(DictCursor) as cursor:
            cursor.execute(f"SELECT * FROM `{table}`")
            return {row["id"]: row for row in cursor}

    def restart_server(self):
        self.close()
        self.server.stop()
        self.server.start()
        self.connect()

    def head(self):
        """The newest file of the log, and its size."""
        return self.sql("SHOW BINARY LOGS")[-1][:2]

    def purge(self):
        """Begin a new file of the log, and remove all others."""
        self.sql("FLUSH BINARY LOGS")

        def purged():  # The server keeps a file until it notices that its readers have left.
            self.sql("PURGE BINARY LOGS TO %s", [self.head()[0]])
            return len(self.sql("SHOW BINARY LOGS")) == 1

        wait_until(purged)

    def reset_log(self):
        renamed = not self.is_mariadb and self.version >= (8, 2)
        self.sql("RESET BINARY LOGS AND GTIDS" if renamed else "RESET MASTER")

    def lose_history(self):
        self.run("CREATE TABLE never_read (id int)", "DROP TABLE never_read")
        self.purge()

    def gtids(self):
        variable = "gtid_binlog_pos" if self.is_mariadb else "gtid_executed"
        return self.value(f"SELECT @@GLOBAL.{variable}")

    def current_position(self):
        return self.gtids() or "{}:{}".format(*self.head())


def _kind(setup):
    return lambda: MySQLDatabase(restartable_server(setup))


KINDS = {setup: _kind(setup) for setup in ("mysql-gtid-full", "mysql-stock", "mariadb-stock")}
