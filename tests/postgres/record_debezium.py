"""Records what the real Debezium writes for the table of every type."""

import itertools
import json
from pathlib import Path

from tests.postgres.connector import connector
from tests.postgres.database import PostgresDatabase
from tests.postgres.every_type import CHANGES, SET_UP
from tests.postgres.server import own_server
from tests.support import debezium

RECORDINGS = Path(__file__).with_name("debezium")
# Name: the options of `to_dict`, and the same as Debezium's properties.
MODES = {
    "default": {},
    "schema": {"schema": True},
    "string_connect_hex": {"decimal": "string", "time": "connect", "binary": "hex"},
    "double_isostring_url": {"decimal": "double", "time": "isostring", "binary": "base64-url-safe"},
    "nanoseconds": {"time": "nanoseconds"},
}
_PROPERTIES = {
    "schema": "converter.schemas.enable",
    "decimal": "decimal.handling.mode",
    "time": "time.precision.mode",
    "binary": "binary.handling.mode",
}
SNAPSHOT_ROWS = 3


def record(server, options):
    with PostgresDatabase(server) as db:
        for statement in SET_UP:
            db.sql(statement)
        properties = connector(db) | {
            "table.include.list": "public.every_type",
            "skipped.operations": "none",
            "tombstones.on.delete": "false",
            **{_PROPERTIES[name]: str(value).lower() for name, value in options.items()},
        }
        with debezium.records(properties) as records:
            found = list(itertools.islice(records, SNAPSHOT_ROWS))
            for statement in [*CHANGES, "TRUNCATE every_type"]:
                db.sql(statement)
            while found[-1]["value"].get("payload", found[-1]["value"])["op"] != "t":
                found.append(next(records))
    return found


def main():
    RECORDINGS.mkdir(exist_ok=True)
    with own_server() as server:
        for name, options in MODES.items():
            records = record(server, options)
            # One of each kind is enough to show the long schema, and to show a mode.
            kept = (
                records if name == "default" else records[:1] if name == "schema" else records[3:5]
            )
            lines = (json.dumps(each, ensure_ascii=False) + "\n" for each in kept)
            (RECORDINGS / f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
