"""The decoder and the position logic, on bytes that no server is needed for."""

import struct
import zlib
from random import Random
from uuid import UUID

import pytest

from cdc_engine import DecodeError, PositionLost
from cdc_engine.commits import Commit
from cdc_engine.sources.mysql import binary_json, protocol, table_map
from cdc_engine.sources.mysql.charsets import Charsets
from cdc_engine.sources.mysql.decoder import COMMITTED, MAX_PAYLOAD, Decoder, Framer
from cdc_engine.sources.mysql.definitions import Definition, Schema
from cdc_engine.sources.mysql.gtids import DomainPositions, GtidSet
from cdc_engine.sources.mysql.shapes import Shapes
from cdc_engine.sources.mysql.spool import Entry, Spool
from cdc_engine.sources.mysql.sql.statements import definition_from
from cdc_engine.sources.mysql.sql.tokens import Dialect
from cdc_engine.tables import TableName

TABLE = definition_from(
    "CREATE TABLE t (i int KEY, s varchar(5), d dec(4,2), j json, e enum('a')) CHARSET utf8mb4",
    Dialect(mariadb=False),
)
TABLE_ID = bytes([9, 0, 0, 0, 0, 0, 0, 0])
MAP = b"\1d\0\1t\0\5" + bytes([3, 15, 246, 245, 254, 7, 20, 0, 4, 2, 4, 247, 1, 0b11110])
DOCUMENT = bytes([0, 1, 0, 14, 0, 11, 0, 1, 0, 12, 12, 0]) + b"k\1v"
ROW = b"\0" + struct.pack("<i", -7) + b"\2hi\x8c\x22" + bytes([15, 0, 0, 0]) + DOCUMENT + b"\1"
ROWS = TABLE_ID + b"\2\0\5\xff" + ROW
WRITE_ROWS = 30


class Log:
    def __init__(self, pos=4):
        self.pos = pos
        self.decoder = Decoder(lambda table: True)
        self.decoder.take(self.packet(protocol.ROTATE, struct.pack("<Q", pos) + b"log.000001", 0))
        self.decoder.take(self.packet(protocol.FORMAT_DESCRIPTION, b"\4" + bytes(89) + b"\1", 0))
        self.pos = pos

    def packet(self, kind, body, end=None, flags=0):
        size = 19 + len(body) + 4
        self.pos += size
        end = self.pos % 2**32 if end is None else end
        event = struct.pack("<IBIIIH", 1, kind, 1, size, end, flags) + body
        return b"\0" + event + struct.pack("<I", zlib.crc32(event))

    def take(self, *event, **options):
        return self.decoder.take(self.packet(*event, **options))

    def begin(self):
        self.take(protocol.MARIADB_GTID, struct.pack("<QIB", 5, 0, 0) + bytes(6))

    def transaction(self, inner_end=None):
        self.begin()
        self.take(protocol.TABLE_MAP, TABLE_ID + MAP, inner_end)
        self.take(WRITE_ROWS, ROWS, inner_end)
        return self.take(protocol.XID, bytes(8))


def decoded(body):
    layout = Shapes("test", Charsets(None)).for_log(table_map.parse(MAP, False), TABLE)
    return [event.after for event in layout.read(WRITE_ROWS, body, Commit(0), 0, 0)]


def damaged(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        data[random.randrange(len(data))] = random.randrange(256)
    return bytes(data)


@pytest.mark.parametrize("inner_end", [None, 0], ids=["logged", "left-at-zero"])
def test_offsets_go_on_past_four_gigabytes(inner_end):
    log = Log(2**32 - 400)
    for _ in range(6):
        start, group = log.pos, log.transaction(inner_end)
        assert (group.outcome, group.start, group.end) == (COMMITTED, start, log.pos)
        assert log.take(protocol.HEARTBEAT, b"log.000001", group.end % 2**32).end == group.end
        log.pos = group.end
    assert log.pos > 2**32


def test_unknown_events_stop_the_stream_unless_marked_ignorable():
    log = Log()
    assert log.take(99, b"new", flags=0x80).end == log.pos
    with pytest.raises(DecodeError, match="unknown type 99.*Upgrade"):
        log.take(99, b"new")
    with pytest.raises(PositionLost, match="failed to log"):
        log.take(protocol.INCIDENT, b"\1\0\0")


def test_rows_with_no_table_map_or_no_transaction_are_an_error():
    log = Log()
    with pytest.raises(DecodeError, match="start was not read"):
        log.take(WRITE_ROWS, ROWS)
    log.transaction()
    log.begin()
    with pytest.raises(DecodeError, match="has not described"):
        log.take(WRITE_ROWS, ROWS)


def test_any_cut_or_flipped_bit_in_an_event_is_an_error():
    log = Log()
    log.begin()
    packet = log.packet(protocol.TABLE_MAP, TABLE_ID + MAP)
    flipped = (int.from_bytes(packet) ^ 1 << bit for bit in range(8 * len(packet) - 8))
    cut = [packet[:length] for length in range(1, len(packet))]
    for wrong in cut + [number.to_bytes(len(packet)) for number in flipped]:
        with pytest.raises(DecodeError):
            log.decoder.take(wrong)


def test_cut_rows_are_an_error_and_damaged_ones_raise_nothing_else():
    (row,) = decoded(ROWS)
    assert list(map(str, row.values())) == ["-7", "hi", "12.34", "{'k': 'v'}", "a"]
    for length in range(1, len(ROW)):
        with pytest.raises(DecodeError):
            decoded(ROWS[:-length])
    random, refused = Random(1), 0
    for _ in range(3000):
        try:
            decoded(damaged(random, ROWS))
        except DecodeError:
            refused += 1
    assert refused > 500


def test_random_event_bodies_raise_only_our_errors():
    random, refused = Random(2), 0
    for _ in range(3000):
        log = Log()
        kind = random.choice([2, 4, 18, 19, 30, 33, 38, 40, 42, 162, 165])
        if random.random() < 0.7:
            log.begin()
        try:
            log.take(kind, random.randbytes(random.randrange(60)))
        except DecodeError:
            refused += 1
    assert refused > 1000


def test_json_that_points_at_itself_is_refused():
    with pytest.raises(ValueError, match="inside its container"):
        binary_json.to_text(bytes([2, 1, 0, 7, 0, 2, 0, 0]))


def test_packets_are_the_same_however_the_bytes_arrive():
    random = Random(3)
    payloads = [random.randbytes(size) for size in (1, 5, 300, MAX_PAYLOAD, 2, MAX_PAYLOAD + 1, 9)]
    pieces = [
        p[at : at + MAX_PAYLOAD] for p in payloads for at in range(0, len(p) + 1, MAX_PAYLOAD)
    ]
    stream = b"".join(len(piece).to_bytes(3, "little") + b"\0" + piece for piece in pieces)
    framer, packets, at = Framer(), [], 0
    while at < len(stream):
        size = random.choice([1, 2, 3, 1, 2, 3, 100, 0 if at < 400 else 900_000]) or 1
        packets += framer.feed(stream[at : at + size])
        at += size
    assert (packets == payloads) is True


def test_a_spool_undoes_like_a_list():
    random = Random(4)
    for _ in range(20):
        spool, model, savepoints = Spool(), [], []
        for number in range(150):
            spool.append(Entry(0, number, 0, b"", bytes(random.choice([10, 100_000]))))
            model.append(number)
            if random.random() < 0.2:
                savepoints.append((spool.count, len(model)))
            elif savepoints and random.random() < 0.1:
                del savepoints[random.randint(1, len(savepoints)) :]
                spool.undo_from(savepoints[-1][0])
                del model[savepoints[-1][1] :]
        assert [entry.offset for entry in spool] == model


def test_gtid_sets_behave_like_sets():
    random = Random(5)
    one, two = (str(UUID(int=random.getrandbits(128))) for _ in range(2))
    everything = [(origin, n) for origin in (one, two, f"{one}:tag") for n in range(1, 12)]

    def drawn():
        model, gtids = random.sample(everything, random.randrange(30)), GtidSet({})
        for gtid in model:
            gtids = gtids.plus(*gtid)
        return set(model), gtids

    def members(gtids):
        return {gtid for gtid in everything if gtids.has(*gtid)}

    for _ in range(300):
        (left, a), (right, b) = drawn(), drawn()
        assert GtidSet.parse(str(a)) == GtidSet.decode(a.encode()) == a
        assert (members(a), members(a | b), members(a - b)) == (left, left | right, left - right)
        assert a.covers(b) == (left >= right)
    assert members(GtidSet.parse(f"{one.upper()}:1-2:TAG:3,\n {two}:4")) == {
        *((one, 1), (one, 2), (f"{one}:tag", 3), (two, 4))
    }


def test_mariadb_positions_keep_the_last_gtid_of_each_domain():
    positions = DomainPositions.parse("0-1-5, 2-1-9").plus("0-7", 6)
    assert str(positions) == "0-7-6,2-1-9"
    assert positions.covers(DomainPositions.parse("0-1-5"))
    assert not positions.covers(DomainPositions.parse("3-1-1"))


def test_a_schema_survives_being_stored():
    schema = Schema({TableName("d", "t"): TABLE, TableName("d", "é"): Definition()}, {"d": "ucs2"})
    assert Schema.unpack(schema.packed) == schema
