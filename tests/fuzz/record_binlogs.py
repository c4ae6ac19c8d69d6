"""Records the binary logs that the fuzzer starts from: python -m tests.fuzz.record_binlogs

Each log is short and creates its own table, so it can be decoded with no server.
"""

import gzip
import json
from pathlib import Path
from random import Random

from tests.mysql import columns
from tests.mysql.database import MySQLDatabase
from tests.mysql.server import SETUPS

RECORDING = Path(__file__).with_name("binlogs.json.gz")
_COLUMNS_PER_TABLE = 8
_LONGEST_LITERAL = 500

_PLAIN = "CREATE TABLE t (id int PRIMARY KEY, body text, doc json)"
_WRITES = [
    """INSERT INTO t VALUES (1, REPEAT('a', 300), '{"a": [1, "two", [3]], "b": {"c": "long"}}')""",
    "UPDATE t SET doc = JSON_REMOVE(JSON_SET(doc, '$.a[0]', 7, '$.b.c', 'x'), '$.a[1]')",
    "UPDATE t SET id = 2, doc = JSON_REPLACE(doc, '$.a[last]', NULL)",
    "DELETE FROM t",
]
_COMMON = [
    [_PLAIN, "XA START 'x'", *_WRITES[:1], "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'"],
    [_PLAIN, "BEGIN", _WRITES[0], "SAVEPOINT s", _WRITES[1], "ROLLBACK TO s", "COMMIT"],
    [
        "CREATE TABLE t (a char(9), b enum('x'), c text, PRIMARY KEY (a(3), b), UNIQUE (c(9)))",
        "ALTER TABLE t ADD d int unsigned FIRST, RENAME COLUMN c TO e",
        "INSERT INTO t VALUES (1, 'a', 'x', 'é')",
        "TRUNCATE t",
    ],
]
_MYSQL = [
    [_PLAIN, "SET binlog_row_value_options = 'PARTIAL_JSON'", *_WRITES],
    [_PLAIN, "SET binlog_transaction_compression = ON", "BEGIN", *_WRITES, "COMMIT"],
]
_TAGGED = [[_PLAIN, "SET gtid_next = 'AUTOMATIC:tag'", _WRITES[0]], [_PLAIN]]
_MARIADB = [
    ["CREATE TABLE t (id int KEY, body text, UNIQUE (body))", "INSERT INTO t VALUES (1, 'a')"],
    ["SET GLOBAL log_bin_compress = 1, GLOBAL log_bin_compress_min_len = 10", _PLAIN, *_WRITES],
]


def _short(draw, random):
    while len(literal := draw(random)) > _LONGEST_LITERAL or "14000" in literal:
        pass
    return literal


def _every_type(db):
    random = Random(1)
    types = [pair for pair in columns.types_on(db).items() if len(pair[0]) < 1000]
    for start in range(0, len(types), _COLUMNS_PER_TABLE):
        some = types[start : start + _COLUMNS_PER_TABLE]
        declared = ", ".join(f"c{index} {type}" for index, (type, _) in enumerate(some))
        rows = (", ".join([str(n), *(_short(draw, random) for _, draw in some)]) for n in range(2))
        yield [
            "SET sql_mode = 'ALLOW_INVALID_DATES'",
            f"CREATE TABLE t (id int PRIMARY KEY, {declared})",
            f"INSERT INTO t VALUES ({'), ('.join(rows)})",
        ]


def _logs(setup):
    with SETUPS[setup]() as server, MySQLDatabase(server) as db:
        scenes = [*_every_type(db), *_COMMON, *(_MARIADB if db.is_mariadb else _MYSQL)]
        for scene in scenes + (_TAGGED if "gtid" in setup else []):
            db.run("DROP DATABASE IF EXISTS d", "FLUSH BINARY LOGS")
            file, session = db.head()[0], db.another_connection()
            session.run("CREATE DATABASE d CHARACTER SET utf8mb4", "USE d", *scene)
            session.close()
            db.sql("FLUSH BINARY LOGS")
            yield (server.data / file).read_bytes().hex()


if __name__ == "__main__":
    setups = ("mysql-gtid-full", "mysql-stock", "mariadb-stock", "mariadb-full")
    logs = {setup: list(_logs(setup)) for setup in setups}
    RECORDING.write_bytes(gzip.compress(json.dumps(logs).encode(), mtime=0))
