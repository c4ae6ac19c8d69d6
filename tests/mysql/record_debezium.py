"""Records what the real Debezium makes of the workload: python -m tests.mysql.record_debezium"""

import gzip
import json
from itertools import islice
from pathlib import Path
from random import Random

from tests.mysql import columns
from tests.mysql.connector import connector
from tests.mysql.database import MySQLDatabase
from tests.mysql.server import SETUPS
from tests.support import debezium

RECORDING = Path(__file__).with_name("debezium_recording.json.gz")
TYPES = {f"c{index}": type for index, type in enumerate(columns.COMMON | columns.MYSQL)}
ROWS = 30
MODES = {
    "default": {},
    "text": {"decimal": "string", "time": "isostring", "binary": "hex"},
    "connect": {"decimal": "double", "time": "connect", "binary": "base64"},
}


def create_tables(db):
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(map(' '.join, TYPES.items()))})")
    db.sql("CREATE TABLE pairs (a int, b varchar(5), n int, PRIMARY KEY (b, a))")
    db.sql("CREATE TABLE keyless (n int)")


def write(db):
    """Returns how many events that makes."""
    random, draws = Random(11), (columns.COMMON | columns.MYSQL).values()
    db.sql("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'")
    for key in range(ROWS):
        row = ", ".join(draw(random) for draw in draws)
        row = row.replace("2021-02-30", "2021-02-28")  # Debezium stops at that date.
        db.sql(f"INSERT INTO t VALUES ({key}, {row})")
    db.run(
        f"INSERT INTO t (id) VALUES ({ROWS})",
        "INSERT INTO pairs VALUES (1, 'x', 0), (2, 'y', 0)",
        "UPDATE pairs SET n = 1 WHERE a = 1",
        "UPDATE pairs SET a = 3 WHERE a = 2",
        "DELETE FROM pairs WHERE a = 1",
        "TRUNCATE pairs",
        "INSERT INTO keyless VALUES (1)",
    )
    return ROWS + 9


def main():
    recording = {}
    with SETUPS["mysql-gtid-full"]() as server, MySQLDatabase(server) as db:
        create_tables(db)
        count = write(db)
        common = connector(db) | {
            "skipped.operations": "none",
            "tombstones.on.delete": "false",
            "event.converting.failure.handling.mode": "warn",
        }
        for name, modes in MODES.items():
            properties = common | {
                "converter.schemas.enable": "true",
                "decimal.handling.mode": modes.get("decimal", "precise"),
                "time.precision.mode": modes.get("time", "adaptive_time_microseconds"),
                "binary.handling.mode": modes.get("binary", "bytes"),
            }
            with debezium.records(properties) as records:
                recording[name] = list(islice(records, count))
        text = json.dumps(recording).replace(db.name, "shop")
    RECORDING.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
