"""Documents of every BSON type, and the writes that the differential test makes with them."""

import struct
from datetime import UTC, datetime
from uuid import UUID

import bson
from bson import Binary, Code, DBRef, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.datetime_ms import DatetimeMS
from bson.raw_bson import RawBSONDocument

OBJECT_ID = ObjectId("65a1b2c3d4e5f60718293a4b")
A_UUID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
INSTANT = datetime(2024, 2, 29, 12, 30, 15, 120000, UTC)

EVERY_TYPE = {
    "doubles": [1.5, -0.0, 0.0, 100.0, 1e7, 9999999.0, 0.001, 1.25e-4, 1e300, -123456789.125],
    "not_finite": [float("nan"), float("inf"), float("-inf")],
    "strings": ["", 'a "b" \\ / \b\f\n\r\t\x00\x1f\x7f', "é漢€ \u00a0 e\u0301 \u200b\u2028 😀"],
    "document": {"empty": {}, "nested": {"list": [[], [1, {"a": None}]]}, 'näme "q"': 1},
    "binary": [b"", b"\x00\xff\xfe", Binary(b"old", 2), Binary(b"x" * 16, 3), Binary(b"u", 0x8A)],
    "uuid": A_UUID,
    "object_id": OBJECT_ID,
    "booleans": [True, False],
    "dates": [
        INSTANT,
        INSTANT.replace(microsecond=0),
        INSTANT.replace(microsecond=7000),
        datetime(1970, 1, 1, tzinfo=UTC),
        datetime(1969, 12, 31, 23, 59, 59, 999000, UTC),
        datetime(9999, 12, 31, 23, 59, 59, 999000, UTC),
        DatetimeMS(2**62),
        DatetimeMS(-(2**62)),
    ],
    "null": None,
    "regex": [Regex("^a.*\\d$", "imsx"), Regex("b")],
    "code": [Code("f()"), Code("g(x)", {"x": Int64(1)})],
    "int32": [0, -(2**31), 2**31 - 1],
    "int64": [Int64(1), Int64(-(2**63)), Int64(2**63 - 1)],
    "timestamps": [Timestamp(1700000000, 7), Timestamp(2**32 - 1, 2**32 - 1)],
    "decimals": [Decimal128(text) for text in ("1.50", "-0", "1E+400", "1E-7", "NaN", "-Infinity")],
    "bounds": [MinKey(), MaxKey()],
    "references": [DBRef("other", 1), DBRef("other", OBJECT_ID, "db", extra=True)],
}

# One of each class of types, in the server's order.
IDS = [
    MinKey(),
    None,
    -1.5,
    1,
    Int64(2),
    Decimal128("2.5"),
    Int64(2**40),
    "",
    "$a",
    'é"',
    {"a": 1, "b": [Int64(2), INSTANT]},
    b"\x01",
    A_UUID,
    OBJECT_ID,
    False,
    True,
    DatetimeMS(-(2**62)),
    INSTANT,
    Timestamp(5, 6),
    Code("f()"),
    MaxKey(),
]


def text(content):
    return struct.pack("<i", len(content) + 1) + content + b"\0"


def raw(*elements, **fields):
    """A document of `fields` and then of elements, as bytes, that pymongo cannot write."""
    body = bson.encode(fields)[4:-1] + b"".join(elements)
    return RawBSONDocument(struct.pack("<i", len(body) + 5) + body + b"\0")


DEPRECATED = (
    b"\x06undefined\0",
    b"\x0esymbol\0" + text(b"name"),
    b"\x0cpointer\0" + text(b"db.other") + OBJECT_ID.binary,
    b"\x03reversed_reference\0" + bson.encode({"$id": 1, "$ref": "other"}),
)


def prepare(database):
    """What the snapshot finds."""
    database.create_collection("images", changeStreamPreAndPostImages={"enabled": True})
    for collection in (database.images, database.plain):
        collection.insert_one({"_id": "snapshot", **EVERY_TYPE})
        collection.insert_one(raw(*DEPRECATED, _id="snapshot of old types"))
    return 4


def changes(database):
    """Makes one write at each step, and yields the number of its events.

    The caller reads them before the next step, so that a lookup finds just that write.
    """
    for collection in (database.plain, database.images):
        collection.insert_one({"_id": 100, **EVERY_TYPE})
        yield 1
        collection.insert_one(raw(*DEPRECATED, _id=101))
        collection.insert_one({"_id": 102, "gone": 1, "list": list(range(40)), "a": {"b": 1}})
        yield 2
        collection.update_one({"_id": 102}, {"$set": EVERY_TYPE | {"a.b": 2}})
        yield 1
        collection.update_one({"_id": 102}, {"$set": {"old": raw(*DEPRECATED[:3])}})
        yield 1
        collection.update_one({"_id": 102}, {"$unset": {"gone": 1}})
        yield 1
        collection.update_one({"_id": 102}, [{"$set": {"list": {"$slice": ["$list", 38]}}}])
        yield 1
        collection.replace_one({"_id": 100}, {"replaced": True})
        yield 1
        collection.delete_one({"_id": 101})
        yield 1
    for key in IDS:
        database.plain.insert_one({"_id": key})
    yield len(IDS)
    with database.client.start_session() as session, session.start_transaction():
        database.plain.insert_one({"_id": 103}, session=session)
        database.images.delete_one({"_id": 100}, session=session)
    yield 2
