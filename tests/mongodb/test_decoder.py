"""Seeded property tests that need no server."""

import json
import random
import struct

import bson
import pytest
from bson import json_util

from cdc_engine import ConfigurationError, DecodeError
from cdc_engine.selection import Selection
from cdc_engine.sources.base import Context
from cdc_engine.sources.mongodb import positions, rows
from cdc_engine.sources.mongodb.decoder import Decoder
from cdc_engine.sources.mongodb.extended_json import DOCUMENTS, UPDATED_FIELDS, as_stored
from cdc_engine.tables import TableName
from tests.mongodb import samples

SEEDS = range(10)
SCALARS = [
    value
    for group in samples.EVERY_TYPE.values()
    for value in (group if isinstance(group, list) else [group])
]


def random_text(rng):
    ranges = [(0x20, 0x7F), (1, 0x800), (0x800, 0xD800), (0xE000, 0x110000)]
    return "".join(chr(rng.randrange(*rng.choice(ranges))) for _ in range(rng.randrange(8)))


def random_value(rng, depth):
    match rng.randrange(6 if depth else 4):
        case 0:
            return random_text(rng)
        case 1:
            number = struct.unpack("d", rng.randbytes(8))[0]
            return number if number == number else 0.0
        case 4:
            return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
        case 5:
            return random_document(rng, depth - 1)
    return rng.choice(SCALARS)


def random_document(rng, depth=3):
    return {f"f{random_text(rng)}": random_value(rng, depth) for _ in range(rng.randrange(6))}


def encode(document):
    return bson.encode(document, codec_options=rows.OPTIONS)


@pytest.mark.parametrize("seed", SEEDS)
def test_reading_by_element_agrees_with_the_driver(seed):
    rng = random.Random(seed)
    for _ in range(50):
        raw = encode(random_document(rng))
        assert rows.pack(rows.elements(raw)) == raw
        assert encode(rows.load_elements(raw, False)) == raw


@pytest.mark.parametrize("seed", SEEDS)
def test_the_json_of_a_document_reads_back_as_that_document(seed):
    rng = random.Random(seed)
    options = json_util.JSONOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO)
    for _ in range(50):
        raw = encode(random_document(rng))
        assert encode(json_util.loads(DOCUMENTS.write(rows.load(raw)), json_options=options)) == raw
        assert json.loads(UPDATED_FIELDS.write(rows.load(raw))).keys() == rows.load(raw).keys()


def test_an_old_type_is_written_only_while_its_value_is_unchanged():
    raw = samples.raw(*samples.DEPRECATED).raw
    document = rows.load(raw) | {"symbol": "***"}
    del document["pointer"]

    assert json.loads(DOCUMENTS.write(as_stored(document, raw))) == {
        "undefined": {"$undefined": True},
        "symbol": "***",
        "reversed_reference": {"$id": 1, "$ref": "other"},
    }


def token(time, index, collection):
    width = ((index * 2).bit_length() + 7) // 8
    number = f"{0x2A + width:02X}{index * 2:0{2 * width}X}" if index else "29"
    return f"82{time:016X}2B042C0100{number}6E5A1004{collection.upper() * 32}04"


def random_log(rng, sharded):
    """Changes in the server's order, as pairs of a time and a document."""
    log, time = [], 1_700_000_000 << 32
    for _ in range(12):
        time += rng.randrange(1, 3)
        indexes = sorted(rng.sample([0, 1, 2, 127, 128, 40_000], rng.randrange(1, 4)))
        session = {"lsid": {"id": time}, "txnNumber": 1} if len(indexes) > 1 else {}
        for index in indexes:
            for name in sorted(rng.choices("abc", k=rng.randrange(1, 4) if sharded else 1)):
                change = {
                    "_id": {"_data": token(time, index, name)},
                    "operationType": "insert",
                    "ns": {"db": "shop", "coll": name},
                    "documentKey": {"_id": len(log)},
                    "fullDocument": {"_id": len(log)},
                }
                log.append((time, change | session))
    return log


def decode(rng, log, names, position, sharded):
    """As the server would send them: filtered, from a time on, and split at random."""
    selection = Selection(frozenset(TableName("shop", name) for name in names), (), None)
    decoder, items = Decoder(Context("test", "test"), selection, position, sharded), []
    for time, change in log:
        if time >= position["time"] and change["ns"]["coll"] in names:
            fields = [dict([field]) for field in change.items()]
            parts = [
                {**part, "splitEvent": {"fragment": number, "of": len(fields)}}
                for number, part in enumerate(fields, 1)
            ]
            for part in parts if rng.random() < 0.3 else [change]:
                decoder.decode(encode(part), items)
                decoder.pass_time(time)
    return items


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_any_position_resumes_exactly_under_any_other_filter(seed, sharded):
    rng = random.Random(seed)
    log = random_log(rng, sharded)
    start = {"time": 0, "skip": 0, "server": None, "witness": None}
    everything = decode(rng, log, "abc", start, sharded)
    assert [event.key["_id"] for event in everything] == list(range(len(log)))
    assert len({event.id for event in everything}) == len(log)

    for event in rng.sample(seen := decode(rng, log, "ab", start, sharded), min(8, len(seen))):
        position = json.loads(json.dumps(event.commit.position_after(event.ordinal)))
        names = rng.choice(["a", "bc", "abc"])
        expected = [e.id for e in everything[event.key["_id"] + 1 :] if e.table in names]
        assert [e.id for e in decode(rng, log, names, position, sharded)] == expected
        shown = positions.describe(position)
        assert shown == event.id
        assert positions.start_of(shown, sharded) == (position["time"], position["skip"])


def test_the_shape_follows_a_new_shard_key_of_the_same_length():
    log = [
        {
            "_id": {"_data": token(time, 0, "a")},
            "operationType": "delete",
            "ns": {"db": "shop", "coll": "a"},
            "documentKey": {field: 1, "_id": 1},
        }
        for time, field in enumerate(["region", "customer"])
    ]
    start = {"time": 0, "skip": 0, "server": None, "witness": None}
    events = decode(random.Random(0), enumerate(log), "a", start, True)
    assert [event.shape.key for event in events] == [("region", "_id"), ("customer", "_id")]


@pytest.mark.parametrize("start_at", ["", "0/16B3748", "82", "1.2.3", "9999999999.1", 5, {"a": 1}])
def test_what_is_no_position_is_refused(start_at):
    with pytest.raises(ConfigurationError, match="resume token"):
        positions.start_of(start_at, False)


def test_a_token_of_an_unknown_layout_is_never_guessed_at():
    with pytest.raises(DecodeError, match="unknown layout"):
        positions.read_token(token(1, 1, "a").replace("2B04", "2B06"), False)
