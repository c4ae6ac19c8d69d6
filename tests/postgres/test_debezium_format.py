"""The same SQL through us and through the real Debezium, whose output is recorded."""

import json

import pytest

from tests.postgres.database import PostgresDatabase
from tests.postgres.every_type import CHANGES, SET_UP
from tests.postgres.record_debezium import MODES, RECORDINGS, SNAPSHOT_ROWS
from tests.postgres.server import common_server
from tests.support.helpers import drain

# Debezium leaves these out. We write their text.
UNKNOWN_TO_DEBEZIUM = {
    *("c_jsonpath", "c_line", "c_lseg", "c_box", "c_boxes", "c_path", "c_polygon", "c_circle"),
    *("c_tsquery", "c_lsn", "c_multirange", "c_composite"),
}
# Where Debezium loses or alters a value: the column, what it writes, and what we write.
CORRECTED = [
    ("c_numeric", None, "NaN"),
    ("c_numeric_bare", {"scale": 1, "value": "Dw=="}, {"scale": 2, "value": "AJY="}),
    ("c_date", -703383, -735160),
    ("c_date_far", -622191234, "infinity"),
    ("c_date_far", -2147472692, "infinity"),
    ("c_date_far", "-5877611-06-21Z", "infinity"),
    ("c_time", "00:00:00Z", "24:00:00"),
    ("c_timestamp", "+294247-01-10T04:00:25.2Z", "infinity"),
    ("c_timestamp3", "-290308-12-21T19:59:27.6Z", "-infinity"),
    ("c_timestamp0", None, "12345-01-01 00:00:00"),
    ("c_grid", [None, None], [[1, 2], [3, 4]]),
    ("c_name", None, "a_name"),
    ("c_name", None, ""),
]
DIFFERS_BY_RUN = {"ts_ms", "ts_us", "ts_ns", "db", "sequence", "txId", "lsn"}


@pytest.fixture(scope="module")
def events():
    with PostgresDatabase(common_server()) as db:
        for statement in SET_UP:
            db.sql(statement)
        found = drain(db.url, topic_prefix="peer")
        for statement in [*CHANGES, "TRUNCATE every_type"]:
            db.sql(statement)
        return found + drain(db.url, topic_prefix="peer")


def recorded(name):
    return [json.loads(line) for line in (RECORDINGS / f"{name}.jsonl").read_text().splitlines()]


def assert_same_envelope(ours, theirs):
    assert list(ours) == list(theirs)
    assert list(ours["source"]) == list(theirs["source"])
    for block, other in ((ours, theirs), (ours["source"], theirs["source"])):
        for name in block.keys() - {"before", "after", "source"}:
            if name not in DIFFERS_BY_RUN:
                assert block[name] == other[name]
            elif name != "txId" or ours["op"] != "r":
                assert type(block[name]) is type(other[name])
    for side in ("before", "after"):
        if theirs[side] is None:
            assert ours[side] is None
            continue
        assert [name for name in ours[side] if name not in UNKNOWN_TO_DEBEZIUM] == list(
            theirs[side]
        )
        for name, value in theirs[side].items():
            assert ours[side][name] == value or (name, value, ours[side][name]) in CORRECTED


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "schema"])
def test_values_and_keys_match(events, mode):
    records = recorded(mode)
    ours = events if mode == "default" else events[SNAPSHOT_ROWS : SNAPSHOT_ROWS + 2]
    for event, record in zip(ours, records, strict=True):
        key = event.key_json(**MODES[mode])
        assert (event.topic, key and json.loads(key)) == (record["topic"], record["key"])
        assert json.loads(event.to_json(**MODES[mode])) == event.to_dict(**MODES[mode])
        assert_same_envelope(event.to_dict(**MODES[mode]), record["value"])


def test_the_connect_schema_matches(events):
    (record,) = recorded("schema")
    ours = json.loads(events[0].to_json(schema=True))
    assert json.loads(events[0].key_json(schema=True)) == record["key"]
    assert_same_envelope(ours["payload"], record["value"]["payload"])
    for row, theirs in zip(
        ours["schema"]["fields"][:2], record["value"]["schema"]["fields"], strict=False
    ):
        row["fields"] = [f for f in row["fields"] if f["field"] not in UNKNOWN_TO_DEBEZIUM]
        # An array of enums can hold NULL like any other.
        theirs["fields"][-1]["items"]["optional"] = True
    assert ours["schema"] == record["value"]["schema"]


def test_a_column_has_the_same_value_in_snapshot_and_stream(events):
    for read, created in zip(events[:3], events[3:6], strict=True):
        assert repr({**read.after, "id": 0}) == repr({**created.after, "id": 0})
        assert read.exact_after == created.exact_after


def test_the_schema_fits_a_payload_that_was_masked(events):
    event = events[0].replace(after={"id": 1, "c_numeric": "***", "added": True})
    wrapped = event.to_dict(schema=True)
    assert wrapped["payload"]["after"] == event.after
    types = [field["type"] for field in wrapped["schema"]["fields"][1]["fields"]]
    assert types == ["int32", "string", "boolean"]
