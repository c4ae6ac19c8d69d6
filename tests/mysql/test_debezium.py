"""Our JSON equals the real Debezium's, but for the differences that docs/mysql.md lists."""

import gzip
import json
import struct
from datetime import date, timedelta

import pytest

from tests.mysql.conftest import on
from tests.mysql.record_debezium import MODES, RECORDING, TYPES, create_tables, write
from tests.support.helpers import drain

OF_THE_RUN = {"ts_ms", "ts_us", "ts_ns", "server_id", "gtid", "file", "pos", "thread"}
OTHER_SCHEMA = ("boolean", "float(7,2)")


def is_no_date(type, value):
    return type.startswith(("date", "timestamp")) and isinstance(value, str)


def is_listed_difference(type, value, ours, theirs, modes):
    """`value` is the Python value, and the other two are on the wire."""
    if is_no_date(type, value):
        return theirs is None and ours is not None
    if isinstance(value, date) and value.year <= 100:  # Debezium reads 0034 as 2034.
        return theirs is not None
    if isinstance(value, timedelta):
        return bool(modes and value.days) and theirs is None
    match type:
        case "bigint unsigned":
            return ours == theirs + 2**64
        case "year":
            return (ours, theirs) == (0, 1900)
        case "boolean":
            return bool(ours) is theirs
        case "float" | "float(7,2)":
            return struct.pack("f", ours) == struct.pack("f", theirs)
        case "json":
            return json.loads(ours) == json.loads(theirs)
        case "json null":  # Debezium writes times and binary strings inside JSON in its own way.
            mine, its = (json.loads(text)["values"] for text in (ours, theirs))
            return [mine[n] for n in (0, 3, 5, 6)] == [its[n] for n in (0, 3, 5, 6)]
        case "text character set sjis":
            return ours == theirs.replace("＼", "\\")
    return type.startswith("enum") and ours == theirs.replace("\\,", ",")


@on("mysql-gtid-full", pytest.param("mysql-stock", marks=pytest.mark.long))
def test_events_equal_debeziums(db):
    create_tables(db)
    drain(db.url, "peer")
    write(db)
    events = drain(db.url, "peer")
    recording = json.loads(
        gzip.decompress(RECORDING.read_bytes()).replace(b"shop", db.name.encode())
    )

    for name, modes in MODES.items():
        for event, record in zip(events, recording[name], strict=True):
            ours, theirs = json.loads(event.to_json(schema=True, **modes)), record["value"]
            assert event.topic == record["topic"]
            assert json.loads(event.key_json(schema=True, **modes) or "null") == record["key"]
            if event.table == "t":
                excuse_listed_differences(event, ours, theirs, modes)
            assert ours["schema"] == theirs["schema"]
            for payload in (ours["payload"], theirs["payload"]):
                for block in (payload, payload["source"]):
                    block.update(dict.fromkeys(OF_THE_RUN & block.keys()))
            assert json.dumps(ours["payload"]) == json.dumps(theirs["payload"])


def excuse_listed_differences(event, ours, theirs, modes):
    mine, its = ours["payload"]["after"], theirs["payload"]["after"]
    for index, (column, type) in enumerate(TYPES.items(), 1):
        value = event.after[column]
        if repr(mine[column]) != repr(its[column]):
            wire = mine[column], its[column]
            assert is_listed_difference(type, value, *wire, modes), (type, *wire)
            its[column] = mine[column]
        if type in OTHER_SCHEMA or is_no_date(type, value):
            for image in (0, 1):
                field = ours["schema"]["fields"][image]["fields"][index]
                theirs["schema"]["fields"][image]["fields"][index] = field
