"""Damaged input that once gave another error or a hang. MySQL's is in tests/mysql."""

import struct

import bson
import orjson
import pytest

from cdc_engine import DecodeError
from cdc_engine.sources.mongodb import rows
from cdc_engine.sources.postgres import values
from tests.fuzz import kafka, mongodb, postgres
from tests.fuzz.target import is_refused


def test_a_commit_time_that_no_event_could_hold():
    with pytest.raises(DecodeError):
        postgres.items_in([postgres.wal(b"B", struct.pack("!QqI", 100, 2**62, 7))])


@pytest.mark.parametrize("line", [b"1\n", b"1\t\xff\n"])
def test_a_malformed_line_of_copy(line):
    with pytest.raises(DecodeError, match="malformed row"):
        postgres.copied(25, [line])


@pytest.mark.parametrize(
    ("load", "text"),
    [
        (values.array_of(bytes, b","), b"{" + b'\\"' * 100_000),
        (values.load_hstore, b'\\"' * 100_000),
        (values.multirange_of(values.range_of(int)), b"(" * 200_000),
    ],
    ids=["array", "hstore", "multirange"],
)
def test_what_is_left_open_takes_linear_time(load, text):
    assert not is_refused(values.lossless(load), text)


def test_every_cut_of_a_document():
    raw = bson.encode({"a": 0, "b": {"c": "text"}, "d": bson.Regex("x")})
    for length in range(len(raw)):
        with pytest.raises(DecodeError):
            rows.load(raw[:length])


def test_a_document_that_is_nested_without_end():
    raw = b"\5\0\0\0\1"
    for _ in range(3000):
        raw = rows.pack({"a": (rows.DOCUMENT, raw)})
    with pytest.raises(DecodeError):
        rows.load(raw)


@pytest.mark.parametrize(
    "fields",
    [
        {"ns": {"db": "shop"}},
        {"documentKey": [1]},
        {"fullDocument": [1]},
        {"updateDescription": {"updatedFields": [1], "removedFields": []}},
        {"updateDescription": {"updatedFields": {}, "removedFields": [], "truncatedArrays": [{}]}},
    ],
)
def test_a_change_of_the_wrong_form(fields):
    change = mongodb.change("update", documentKey={"_id": 1}) | fields
    with pytest.raises(DecodeError, match="malformed change"):
        mongodb.items_in(False, [bson.encode(change)])


@pytest.mark.parametrize(
    ("schema", "connector", "after"),
    [({"fields": []}, "mysql", {}), (None, "mongodb", "102"), (None, "mongodb", "[" * 9000)],
    ids=["no-row-in-schema", "no-document", "nested"],
)
def test_a_record_of_the_wrong_form(schema, connector, after):
    payload = {"op": "c", "after": after, "source": {"connector": connector, "ts_ms": 1}}
    with pytest.raises(DecodeError, match="no Debezium envelope"):
        kafka.event_in([None, orjson.dumps({"schema": schema, "payload": payload})])
