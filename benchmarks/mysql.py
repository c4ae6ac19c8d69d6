"""cdc_engine, Debezium's Java engine and mysql-replication, on one backlog in the binary log.

All three read it without TLS, and are timed from their first event to their last.
"""

import statistics
import struct
import threading
import time

from pymysql.constants import COMMAND
from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.row_event import WriteRowsEvent

from benchmarks.harness import chosen, consume, measure, report
from cdc_engine.sources.mysql.address import Address
from cdc_engine.sources.mysql.connection import Connection, is_eof
from tests.mysql.connector import connector
from tests.mysql.database import MySQLDatabase
from tests.mysql.server import SETUPS, MariaDB
from tests.support import debezium
from tests.support.helpers import drain

TABLE = """CREATE TABLE orders (
    id bigint PRIMARY KEY, customer int, status varchar(20), total decimal(12, 2),
    quantity smallint, weight double, paid bool, note text, created timestamp(6) NULL,
    reference char(36))"""
INSERT = """INSERT INTO orders
    SELECT i, i %% 9973, 'shipped', i %% 100000 / 7, i %% 50, i / 3e0, i %% 2,
           CONCAT('note ', LPAD(i, 32, 'x')), NOW(6), UUID()
      FROM (SELECT %s + n AS i FROM JSON_TABLE(%s, '$[*]' COLUMNS (n int PATH '$')) n) numbers"""
STATEMENT_ROWS = 1000


class Backlog:
    def __init__(self, db, rows, per_transaction, readers):
        self.db, self.rows = db, rows
        self.url = f"{db.url}?ssl_mode=disabled"
        db.reset_log()
        db.sql(TABLE)
        self.names = [f"run_{number}" for number in range(readers)]
        for name in self.names:
            drain(self.url, name)
        step = min(per_transaction, STATEMENT_ROWS)
        for first in range(0, rows, per_transaction):
            with db.transaction():
                for start in range(first, min(first + per_transaction, rows), step):
                    db.sql(INSERT, [start, str(list(range(min(step, rows - start))))])

    def ours(self, **options):
        return consume(self.url, self.rows, name=self.names.pop(), **options)

    def our_snapshot(self, **options):
        return consume(self.url, self.rows, name=f"snapshot_{time.time_ns()}", **options)

    def debezium(self, snapshot=False):
        mode = {"snapshot.mode": "initial_only"} if snapshot else {}
        return debezium.count(connector(self.db) | mode, self.rows)[0]

    def mysql_replication(self):
        address = Address(self.url)
        login = {"host": address.host, "port": address.port, "user": address.user}
        reader = BinLogStreamReader(
            login | {"ssl_disabled": True},
            server_id=184055,
            only_events=[WriteRowsEvent],
            only_tables=["orders"],
            enable_logging=False,
        )
        seen, first = 0, None
        for event in reader:
            for row in event.rows:
                for _ in row["values"].values():
                    pass
            seen += len(event.rows)
            first = first or (time.perf_counter(), seen)
        reader.close()
        assert seen == self.rows
        return (seen - first[1]) / (time.perf_counter() - first[0])

    def server_limit(self):
        """Events read and thrown away."""
        with Connection(Address(self.url), 60, threading.Event()) as connection:
            connection.query("SET @master_binlog_checksum = 'CRC32', @mariadb_slave_capability = 4")
            started = time.perf_counter()
            connection.send(COMMAND.COM_BINLOG_DUMP, struct.pack("<IHI", 4, 1, 0))
            while not is_eof(connection.packet()):
                pass
            return self.rows / (time.perf_counter() - started)

    def select_limit(self):
        """The table's rows, read and thrown away."""
        with Connection(Address(self.url), 60, threading.Event()) as connection:
            started = time.perf_counter()
            assert sum(1 for _ in connection.rows("SELECT * FROM orders")) == self.rows
            return self.rows / (time.perf_counter() - started)


def peer_rate(backlog, runs):
    peer = statistics.median(backlog.debezium() for _ in range(runs))
    report("Debezium", peer)
    report(
        "The server's limit", statistics.median(backlog.server_limit() for _ in range(runs)), peer
    )
    return peer


def peer_snapshot_rate(backlog, runs):
    peer = statistics.median(backlog.debezium(snapshot=True) for _ in range(runs))
    report("Debezium's snapshot", peer)
    return peer


def snapshots(backlog, runs, peer):
    report("A bare SELECT", statistics.median(backlog.select_limit() for _ in range(runs)), peer)
    measure("The first snapshot", backlog.our_snapshot, runs, peer)
    again = {"interface": "snapshot_again", "snapshot": "never"}
    measure("A snapshot beside the stream", backlog.our_snapshot, runs, peer, **again)


def headline(db, rows, runs):
    backlog = Backlog(db, rows, 1000, 3 * runs)
    peer = peer_rate(backlog, runs)
    library = statistics.median(backlog.mysql_replication() for _ in range(runs))
    report("mysql-replication", library, peer)
    measure("on_change", backlog.ours, runs, peer)
    measure("on_change", backlog.ours, runs, peer, plain=True)
    measure("to_json", backlog.ours, runs, peer, interface="to_json")
    snapshots(backlog, runs, peer_snapshot_rate(backlog, runs))


def one_transaction(db, rows, runs):
    backlog = Backlog(db, rows, rows, runs)
    peer = peer_rate(backlog, runs)
    result = measure("on_change", backlog.ours, runs, peer)
    # We read a transaction to its end before its first event, and Debezium does not.
    report("The same, from the start of our process", rows / result.last_event, peer)


def mariadb(db, rows, runs):
    backlog = Backlog(db, rows, 1000, runs)
    report("The server's limit", backlog.server_limit())
    measure("on_change", backlog.ours, runs)
    # Debezium's jars have no MariaDB connector. The MySQL one can snapshot it, if told it is MySQL.
    with MariaDB(version="5.7.19") as server, MySQLDatabase(server) as twin:
        peer = peer_snapshot_rate(Backlog(twin, rows, 1000, 0), runs)
    snapshots(backlog, runs, peer)


def mariadb_single_rows(db, rows, runs):
    backlog = Backlog(db, rows // 10, 1, runs)
    report("The server's limit", backlog.server_limit())
    measure("on_change", backlog.ours, runs)


CASES = {case.__name__: case for case in (headline, one_transaction, mariadb, mariadb_single_rows)}

if __name__ == "__main__":
    for name, rows, runs in chosen(__doc__, CASES, 400_000):
        setup = "mariadb-stock" if "mariadb" in name else "mysql-gtid-full"
        with SETUPS[setup]() as server, MySQLDatabase(server) as db:
            CASES[name](db, rows, runs)
