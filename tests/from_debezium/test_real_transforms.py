"""One configuration gives the same records from the real Debezium and from an engine."""

import json
from itertools import islice

import pytest

from cdc_engine.sinks.records import Encoder
from tests.from_debezium.support import connector, drain
from tests.support import debezium

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

MASKS = {
    "column.exclude.list": "public.t.type",
    "column.mask.with.3.chars": "public.t.aggregatetype",
    "column.truncate.to.2.chars": "public.t.aggregateid",
    "column.mask.hash.SHA-256.with.salt.one": "public.t.a",
    "column.mask.hash.v2.SHA-256.with.salt.two": "public.t.(b|c)",
    "transforms": "u",
    "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.u.delete.tombstone.handling.mode": "rewrite-with-tombstone",
    "transforms.u.add.fields": "op,table,source.schema:place",
}
OUTBOX = {
    "table.include.list": "public.t",
    "transforms": "o",
    "transforms.o.type": "io.debezium.transforms.outbox.EventRouter",
    "transforms.o.table.expand.json.payload": "true",
}


@pytest.mark.parametrize(("options", "count"), [(MASKS, 5), (OUTBOX, 2)], ids=["masks", "outbox"])
def test_the_same_records(db, options, count):
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, aggregatetype text, aggregateid text, type text,"
        " payload jsonb, a text, b text, c varchar(12))"
    )
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    insert = "INSERT INTO t VALUES (%s, 'order', 'north', 'Paid', '{\"n\": 1}', 'é😀', 'é😀', 'x')"
    db.sql(insert, [1])
    config = connector(db) | {"table.include.list": "public.t"} | options
    with debezium.records(config) as stream:
        theirs, events = [next(stream)], drain(config)
        db.sql(insert, [2])
        db.sql(
            "UPDATE t SET aggregatetype = NULL, aggregateid = NULL, a = NULL, b = NULL WHERE id = 1"
        )
        db.delete("t", 2)
        theirs += islice(stream, count - 1)
    ours = [
        {"topic": topic, "key": json.loads(key), "value": json.loads(value or "null")}
        for topic, key, value, _ in Encoder(False, True, {}).records(events + drain(config))
    ]
    assert ours == theirs
