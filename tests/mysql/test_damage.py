"""Damaged logs that once gave a wrong result, another error, a hang or a huge allocation."""

import struct
import time
import tracemalloc
import zlib
from contextlib import suppress

import pytest

from cdc_engine import DecodeError
from cdc_engine.commits import Commit
from cdc_engine.sources.mysql import binary_json, protocol, table_map
from cdc_engine.sources.mysql.charsets import Charsets
from cdc_engine.sources.mysql.decoder import Decoder
from cdc_engine.sources.mysql.shapes import Shapes
from cdc_engine.sources.mysql.sql.statements import Truncate, Write, effects_of
from cdc_engine.sources.mysql.sql.tokens import Dialect, Unsure
from cdc_engine.tables import TableName
from tests.fuzz.mysql import events_in, payload, tracker_for
from tests.mysql.test_decoder import TABLE, Log

MYSQL = Dialect(mariadb=False)


def header(kind, size):
    return struct.pack("<IBIIIH", 1, kind, 1, size, 0, 0)


def gtid(number=1, committed_us=1):
    return struct.pack("<B16sq17xQ", 0, bytes(16), number, committed_us)[:-1]


def test_a_commit_that_is_damaged_into_any_other_event_is_not_lost():
    for kind in set(range(256)) - {protocol.XID}:
        log = Log()
        log.begin()
        packet = bytearray(log.packet(protocol.XID, bytes(8)))
        packet[5] = kind
        with pytest.raises(DecodeError):
            log.decoder.take(bytes(packet))


def test_an_event_before_any_file_is_named():
    with pytest.raises(DecodeError, match="no file"):
        Decoder(lambda table: True).take(Log().packet(protocol.PREVIOUS_GTIDS, bytes(8)))


@pytest.mark.parametrize("body", [gtid(number=0), gtid(number=-1), gtid(committed_us=2**54)])
def test_a_gtid_that_no_position_or_event_could_hold(body):
    assert Log().take(protocol.GTID, gtid()) is None
    with pytest.raises(DecodeError, match="out of range"):
        Log().take(protocol.GTID, body)


@pytest.mark.parametrize(
    ("mariadb", "body"),
    [
        (True, b"\2\0\0\0" + bytes(16)),
        (False, b"\1"),
        (False, struct.pack("<Q16sQQQ", 1, b"", 2, 1, 5)),
        (False, struct.pack("<Q16sQQQ", 1, b"", 1, 5, 1)),
    ],
)
def test_a_malformed_list_of_earlier_gtids(mariadb, body):
    log = Log()
    rotate = log.packet(protocol.ROTATE, struct.pack("<Q", 4) + b"log.000001")
    described = log.packet(protocol.FORMAT_DESCRIPTION, b"\4" + bytes(89) + b"\1")
    listed = log.packet(protocol.MARIADB_GTID_LIST if mariadb else protocol.PREVIOUS_GTIDS, body)
    with pytest.raises(DecodeError, match="GTIDs at the start"):
        events_in([rotate, described, listed], tracker_for(mariadb))


@pytest.mark.parametrize("column", [b"\xfc\1\5", b"\xfc\1\0", b"\x12\1\7", b"\xf6\2\2\3"])
def test_a_column_of_an_impossible_size(column):
    with pytest.raises(ValueError, match="has the size"):
        table_map.parse(b"\1d\0\1t\0\1" + column + b"\0", False)


def test_stated_lengths_allocate_nothing_and_bound_what_is_inflated():
    bomb = b"\x81\x09" + zlib.compress(bytes(20 << 20))
    huge = payload(header(protocol.XID, 2**32 - 1), size=2**32)
    log = Log()
    log.begin()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="stated length"):
            protocol.inflate(bomb)
        with pytest.raises(DecodeError, match="ends early"):
            log.take(protocol.TRANSACTION_PAYLOAD, huge)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_a_compressed_transaction_holds_no_other_and_nothing_beyond_its_length():
    commit = header(protocol.XID, 19)
    nested = header(protocol.TRANSACTION_PAYLOAD, 19 + len(payload(commit))) + payload(commit)
    for body in (payload(nested), payload(commit * 2, size=19)):
        log = Log()
        log.begin()
        with pytest.raises(DecodeError, match="compressed transaction"):
            log.take(protocol.TRANSACTION_PAYLOAD, body)


def test_json_whose_values_share_their_bytes():
    array = struct.pack("<HH", 0, 4)
    for _ in range(60):  # It would be read as 2**60 arrays.
        array = struct.pack("<HHBHBH", 2, 10 + len(array), 2, 10, 2, 10) + array
    with pytest.raises(ValueError, match="overlap"):
        binary_json.to_text(b"\2" + array)


def test_json_that_partial_updates_nest_without_end():
    empty = b"\2" + struct.pack("<HH", 0, 4)
    paths = (b"$" + b"[0]" * depth for depth in range(1, 1200))
    changes = b"".join(b"\1\xfc" + struct.pack("<H", len(p)) + p + b"\5" + empty for p in paths)
    with pytest.raises(ValueError, match="path is malformed"):
        binary_json.patched_text(empty, changes)


def test_json_with_a_number_that_is_none():
    with pytest.raises(ValueError, match="not finite"):
        binary_json.to_text(b"\x0b" + struct.pack("<d", float("nan")))


@pytest.mark.parametrize("row", [b"\1x\xfb\xfb\xfb\xfb", b"\x017", b"\xfb\xfb\xfb\xfb\5a"])
def test_a_malformed_row_of_a_snapshot(row):
    layout = Shapes("test", Charsets(None)).for_query(TableName("d", "t"), TABLE)
    with pytest.raises(DecodeError, match="malformed row of d.t"):
        layout.read(row, Commit(0), 0)


@pytest.mark.parametrize(
    "clauses",
    ["MODIFY i int FIRST, MODIFY i text", "ADD UNIQUE ()", f"ADD x char({'9' * 5000})"],
    ids=["changed-twice", "empty-key", "long-number"],
)
def test_an_alteration_that_makes_no_sense_leaves_the_table_in_doubt(clauses):
    (effect,) = effects_of(f"ALTER TABLE t {clauses}", "d", MYSQL)
    assert not effect.alteration.apply(TABLE, "utf8mb4", MYSQL).sure


@pytest.mark.parametrize("tail", ["/* " * 50_000, "\\'" * 50_000, "(" * 1100 + ")" * 1100], ids=len)
def test_statements_take_linear_time_and_bounded_depth(tail):
    started = time.process_time()
    with suppress(Unsure):
        effects_of(f"UPDATE {tail}", "d", MYSQL)
    assert time.process_time() - started < 5


def test_columns_after_using_are_no_tables():
    effects = effects_of("DELETE FROM a USING a JOIN b USING (t)", "d", MYSQL)
    assert set(effects) == {Write(TableName("d", "a")), Write(TableName("d", "b"))}


def test_only_mariadb_runs_its_own_comments():
    text = "/*M! DROP TABLE a */ /*M!100000 , b */"
    assert len(effects_of(text, "d", Dialect(mariadb=True))) == 2
    assert effects_of(f"{text} TRUNCATE t", "d", MYSQL) == [Truncate(TableName("d", "t"))]
