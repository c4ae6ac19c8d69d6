"""Change stream documents, and the documents of a snapshot."""

from functools import partial

import bson

from cdc_engine.selection import Selection
from cdc_engine.sources.base import Context
from cdc_engine.sources.mongodb import rows
from cdc_engine.sources.mongodb.decoder import Decoder
from tests.fuzz.target import Target, written
from tests.mongodb import samples

_NAMESPACE = {"db": "shop", "coll": "a"}


def _encoded(document):
    return bson.encode(document, codec_options=rows.OPTIONS)


def change(kind, **fields):
    token = f"82{1_700_000_000 << 32:016X}2B042C01002B026E5A1004{'A' * 32}04"
    common = {"_id": {"_data": token}, "operationType": kind, "wallTime": samples.INSTANT}
    return common | {"ns": _NAMESPACE} | fields


def items_in(sharded, changes):
    position = {"time": 0, "skip": 0, "server": None, "witness": None}
    everything, items = Selection(frozenset(), ("*",), None), []
    decoder = Decoder(Context("fuzz", "fuzz"), everything, position, sharded)
    for raw in changes:
        decoder.decode(raw, items)
    return written(items)


def _documents(raws):
    return [(rows.load(raw), rows.element_at(raw, "_id")) for raw in raws]


def targets():
    documents = [{"_id": 1, name: value} for name, value in samples.EVERY_TYPE.items()]
    documents.append(samples.raw(*samples.DEPRECATED, _id=1))
    key = {"a.b": 1, "_id": 1}
    description = {
        "updatedFields": {"a.b": 2, "list.1": None},
        "removedFields": ["gone"],
        "truncatedArrays": [{"field": "list", "newSize": 2}],
    }
    update = change("update", documentKey=key, updateDescription=description)
    images = {"fullDocument": {"_id": 1, "a": {"b": 1}}, "fullDocumentBeforeChange": {"_id": 1}}
    logs = [
        *([change("insert", documentKey={"_id": 1}, fullDocument=d)] for d in documents),
        *[[update], [update | images]] * 4,
        [change("delete", documentKey=key, lsid={"id": samples.A_UUID}, txnNumber=1)],
        [change("rename", to=_NAMESPACE | {"coll": "b"})],
        [change("drop"), change("dropDatabase"), change("invalidate")],
        [
            update | {"splitEvent": {"fragment": 1, "of": 2}},
            images | {"splitEvent": {"fragment": 2, "of": 2}},
        ],
    ]
    logs = [list(map(_encoded, log)) for log in logs]
    seeds = [(partial(items_in, sharded), log) for log in logs for sharded in (False, True)]
    yield Target("mongodb-changes", seeds)
    yield Target("mongodb-documents", [(_documents, [_encoded(d)]) for d in documents])
