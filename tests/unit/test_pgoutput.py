"""Seeded properties of the pgoutput decoder and of positions, on messages built here."""

import contextlib
import random
import struct

import pytest

from cdc_engine import DecodeError
from cdc_engine.debezium import fields
from cdc_engine.runtime.stream import split
from cdc_engine.sources.postgres.commit import Origin
from cdc_engine.sources.postgres.decoder import Decoder
from cdc_engine.sources.postgres.lsn import format_lsn, is_visible, parse_lsn
from cdc_engine.sources.postgres.rows import Layout
from cdc_engine.tables import Column, Table, TableName

ORIGIN = Origin("test", "shop", {})
COLUMNS = (Column("id", "integer", fields.INT32), Column("body", "text", fields.STRING))
TABLE = Table(TableName("public", "items"), COLUMNS, ("id",), "test.public.items")


def wal(body):
    return b"w" + bytes(24) + body


def row(*values):
    texts = [None if value is None else str(value).encode() for value in values]
    parts = (b"n" if text is None else b"t" + struct.pack("!I", len(text)) + text for text in texts)
    return struct.pack("!H", len(values)) + b"".join(parts)


def relation(oid):
    columns = b"".join(b"\1" + c.name.encode() + b"\0" + bytes(8) for c in COLUMNS)
    return wal(b"R" + struct.pack("!I", oid) + b"public\0items\0f\0\2" + columns)


def random_log(chance):
    """Transactions as (final LSN, messages), and the events that they stand for."""
    log, expected, lsn = [], [], 100
    for xid in range(1, chance.randint(2, 8)):
        messages = [wal(b"B" + struct.pack("!QqI", lsn, 0, xid))]
        for _ in range(chance.randint(1, 6)):
            oid, key, kind = chance.choice([1, 1, 2]), chance.randrange(9), chance.choice("IUKDT")
            body = chance.choice([None, "é" * chance.choice([0, 3, 200, 40_000])])
            head, old, new = struct.pack("!I", oid), b"O" + row(key, None), b"N" + row(key, body)
            message, events = {
                "I": (b"I" + head + new, [("c", key, body)]),
                "U": (b"U" + head + old + new, [("u", key, body)]),
                "K": (
                    b"U" + head + b"O" + row(-1, None) + new,
                    [("d", -1, None), ("c", key, body)],
                ),
                "D": (b"D" + head + old, [("d", key, None)]),
                "T": (b"T\0\0\0\1\0" + head, [("t", None, None)]),
            }[kind]
            messages.append(wal(message))
            expected += events if oid == 1 else []
        end = lsn + 48
        log.append((lsn, [*messages, wal(b"C\0" + struct.pack("!QQq", lsn, end, 0))]))
        lsn = end + chance.choice([0, 0, 500])  # The next commit may start where this one ends.
    return log, expected


def decoder_at(position):
    def describe(found):
        return Layout(1, TABLE, [int, bytes.decode], ["id"]) if found.oid == 1 else None

    return Decoder(ORIGIN, position, describe, True)


def batches_from(position, log, chance):
    """As the server resumes: with every transaction whose commit starts at or after the LSN."""
    decoder = decoder_at(position)
    keepalive = struct.pack("!cQq?", b"k", position["lsn"] - 7, 0, False)
    sent = [m for final, messages in log if final >= position["lsn"] for m in messages]
    for message in [keepalive, relation(1), relation(2), *sent]:
        decoder.feed([message])
        if chance.random() < 0.3:
            yield from filter(None, split(decoder.take(), None))
    yield decoder.take()


@pytest.mark.parametrize("seed", range(60))
def test_resuming_anywhere_gives_every_event_once(seed):
    chance = random.Random(seed)
    log, expected = random_log(chance)
    position, events, finished = ORIGIN.position(100), [], False
    while not finished:
        finished = True
        for batch in batches_from(position, log, chance):
            count = chance.randint(1, len(batch.items) + 4)
            events += batch.items[:count]
            position = batch.position
            if count <= len(batch.items):
                position = events[-1].commit.position_after(events[-1].ordinal)
            if count <= len(batch.items) or chance.random() < 0.1:
                finished = False
                break
    assert [(e.op, e.key.get("id"), (e.after or {}).get("body")) for e in events] == expected
    assert len({event.id for event in events}) == len(events)


@pytest.mark.parametrize("seed", range(20))
def test_damaged_messages_raise_only_decode_errors(seed):
    chance = random.Random(seed)
    _, messages = random_log(chance)[0][0]
    messages = [relation(1), relation(2), *messages]
    for _ in range(100):
        index = chance.randrange(len(messages))
        damaged = bytearray(messages[index])
        damaged[chance.randrange(min(len(damaged), 60))] = chance.randrange(256)
        with contextlib.suppress(DecodeError):
            decoder_at(ORIGIN.position(0)).feed([*messages[:index], bytes(damaged)])
    insert = wal(b"I\0\0\0\1N" + row(1, "text"))
    for length in range(len(insert)):
        with pytest.raises(DecodeError):
            decoder_at(ORIGIN.position(0)).feed([*messages[:3], insert[:length]])


def test_visibility_holds_across_the_wraparound_of_transaction_ids():
    chance = random.Random(1)
    for _ in range(500):
        xmax = chance.choice([1, 5]) * 2**32 + chance.randint(-20, 20)
        running = set(chance.sample(range(xmax - 30, xmax), 5))
        snapshot = f"{min(running)}:{xmax}:{','.join(map(str, sorted(running)))}"
        xid = xmax + chance.randint(-40, 10)
        assert is_visible(xid % 2**32, snapshot) == (xid < xmax and xid not in running)
        assert parse_lsn(format_lsn(xmax)) == xmax
