"""pgoutput messages, and the text of every type in the stream and in COPY.

A value's text is not checked against its type's range, so damaged values are only decoded.
"""

import struct
from functools import partial

from psycopg import postgres

from cdc_engine.sources.postgres.commit import Origin, PostgresCommit
from cdc_engine.sources.postgres.decoder import Decoder
from cdc_engine.sources.postgres.rows import Layout, snapshot_rows
from cdc_engine.sources.postgres.types import Types
from cdc_engine.tables import Table, TableName
from tests.fuzz.target import Target, written
from tests.postgres.every_type import COLUMNS

_ORIGIN = Origin("fuzz", "shop", {})
_OWN_TYPES = {"address": 20_000, "hstore": 20_001}
_AS_SENT = {"c_interval": ("P3DT4H5M6.7S", "P1Y2M-3DT-0.5S"), "c_bool": ("t", "f")}


class Catalog:
    """Answers the queries of `Types` from psycopg's list of built-in types."""

    def value(self, query):
        return 2

    def rows(self, query, values):
        if isinstance(values, list):
            return [("street", 25, -1), ("number", 23, -1)]
        oid = values["oid"]
        for name, own in _OWN_TYPES.items():
            if oid == own:
                return [(name, name, "bc"[name == "address"], False, 0, -1, None, ",", 0, [], 1)]
        if (info := postgres.types.get(oid)) is None:
            return []
        subtype = getattr(info, "range_oid", None) or getattr(info, "subtype_oid", None)
        kind = "m" if hasattr(info, "range_oid") else "r" if subtype else "b"
        element = info.oid if oid == info.array_oid else None
        return [(info.name, info.name, kind, True, 0, -1, element, info.delimiter, subtype, [], 0)]


_TYPES = Types(Catalog())


def _oid(type):
    name = type.removesuffix("[]").partition("(")[0]
    info = postgres.types.get(name) or postgres.types["text"]
    return _OWN_TYPES.get(name) or (info.array_oid if type.endswith("[]") else info.oid)


def _layout(oid, columns, key, whole=True):
    """`columns` are names, type ids and modifiers."""
    types = [_TYPES.get(type, typmod) for _, type, typmod in columns]
    shown = tuple(type.column(c[0], True) for c, type in zip(columns, types, strict=True))
    table = Table(TableName("public", "t"), shown, tuple(key), "t", None if whole else "fix")
    return Layout(oid, table, [type.load for type in types], key)


def _describe(relation):
    key = [attribute.name for attribute in relation.attributes if attribute.is_identity]
    columns = [attribute[:3] for attribute in relation.attributes]
    layout = _layout(relation.oid, columns, key, relation.identity == "f")
    layout.deferrable = relation.identity == "f"
    return layout


def _decoded(messages):
    decoder = Decoder(_ORIGIN, _ORIGIN.position(0), _describe, True)
    decoder.feed(messages)
    return decoder.take().items


def items_in(messages):
    return written(_decoded(messages))


def wal(*parts):
    return b"w" + bytes(24) + b"".join(parts)


def relation(identity, types):
    columns = (
        struct.pack("!?2sxIi", index == 0, b"c%d" % index, type, -1)
        for index, type in enumerate(types)
    )
    return wal(b"R\0\0\0\1public\0t\0", identity, struct.pack("!H", len(types)), *columns)


def row(*texts):
    special = {None: b"n", ...: b"u"}
    parts = (special.get(text) or b"t" + struct.pack("!I", len(text)) + text for text in texts)
    return struct.pack("!H", len(texts)) + b"".join(parts)


BEGIN = wal(b"B", struct.pack("!QqI", 100, 0, 7))


def _log(identity, old):
    full = row(b"1", b'{"a": 1}', b"text")
    return [
        wal(b"M\0", struct.pack("!Q", 90), b"prefix\0\0\0\0\2hi"),
        BEGIN,
        wal(b"O", struct.pack("!Q", 5), b"origin\0"),
        wal(b"Y\0\0\x50\0\0int4\0"),
        relation(identity, [23, 3802, 25]),
        wal(b"I\0\0\0\1N", full),
        wal(b"U\0\0\0\1N", row(b"1", ..., None)),
        wal(b"U\0\0\0\1", old, full, b"N", row(b"2", ..., b"")),
        wal(b"D\0\0\0\1", old, full),
        wal(b"T\0\0\0\1\0\0\0\0\1"),
        wal(b"M\1", struct.pack("!Q", 95), b"prefix\0\0\0\0\2hi"),
        wal(b"C\0", struct.pack("!QQq", 100, 148, 0)),
        struct.pack("!cQq?", b"k", 200, 0, True),
    ]


def _streamed(type, texts):
    inserts = (wal(b"I\0\0\0\1N", row(text)) for text in texts)
    return _decoded([BEGIN, relation(b"f", [type]), *inserts])


def copied(type, lines):
    layout = _layout(1, [("id", 23, -1), ("value", type, -1)], ["id"])
    return snapshot_rows(lines, layout, PostgresCommit(_ORIGIN, 0, 0, 0, 0), 0)


def targets():
    yield Target("postgres-messages", [(items_in, _log(b"d", b"K")), (items_in, _log(b"f", b"O"))])
    samples = [
        (_oid(type), [text.encode() for text in _AS_SENT.get(name, texts)])
        for name, (type, *texts) in COLUMNS.items()
    ]
    yield Target("postgres-values", [(partial(_streamed, t), v) for t, v in samples], text=True)
    escaped = [(t, v[0].replace(b"\\", b"\\\\").replace(b"\t", b"\\t")) for t, v in samples]
    lines = [(partial(copied, type), [b"1\t%s\n" % text]) for type, text in escaped]
    yield Target("postgres-copy", lines, text=True)
