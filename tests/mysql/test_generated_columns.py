"""Newer MariaDB servers leave generated columns out of updates and deletes."""

import struct

import pytest

from cdc_engine import UNAVAILABLE, DecodeError
from cdc_engine.sources.mysql import table_map
from cdc_engine.sources.mysql.decoder import Group
from cdc_engine.sources.mysql.positions import LogCommit, Origin
from cdc_engine.sources.mysql.refetch import refetch
from cdc_engine.tables import TableName
from tests.mysql.conftest import on
from tests.mysql.direct import opened
from tests.support.helpers import drain, rebuild

UPDATE_ROWS = 24


@on("mariadb-stock")
def test_what_an_image_leaves_out_is_read_from_the_table(db):
    """The event is built here, since the tested server may still log whole rows."""
    db.sql("CREATE TABLE t (id int KEY, v int AS (n + 1), n int, kept int AS (n) STORED, x int)")
    db.sql("INSERT INTO t (id, n) VALUES (1, 7)")
    logged = table_map.parse(b"\1d\0\1t\0\5\3\3\3\3\3\0\x1e", True)
    logged.name = TableName(db.name, "t")
    commit = LogCommit(Origin("", "", ""), Group("log.1", 0, 4), None)
    rows = b"".join(struct.pack("<B3i", 8, key, n, n) for key in (1, 2) for n in (5, 7))
    with opened(db.url) as reader:
        layout = reader._shapes.for_log(logged, reader._catalog.definition(logged.name))
        present, gone = layout.read(UPDATE_ROWS, bytes(8) + b"\5\x1d\x1d" + rows, commit, 0, 0)
        refetch(layout.incomplete, reader._server.control, reader._catalog, reader._shapes)

    assert present.before == {"id": 1, "n": 5, "kept": 5, "x": None}
    assert list(present.after.items()) == list(db.rows("t")[1].items())
    assert (present.refetched, present.changed) == (("v",), {"v", "n", "kept"})
    assert gone.after["v"] is UNAVAILABLE
    with pytest.raises(DecodeError, match="binlog_row_image = FULL"):
        layout.read(UPDATE_ROWS, bytes(8) + b"\5\x1d\x19" + rows, commit, 0, 0)


@on("mariadb-stock", "mariadb-full")
def test_a_copy_ends_up_with_the_generated_columns(db):
    drain(db.url)
    db.run(
        "CREATE TABLE t (id int KEY, n int, twice int AS (n * 2), body text UNIQUE, KEY (twice))",
        "ALTER TABLE t ADD pair json GENERATED ALWAYS AS (JSON_ARRAY(n, id)) VIRTUAL",
        "INSERT INTO t (id, n) VALUES (1, 1), (2, 2), (3, 3)",
        "UPDATE t SET n = 5 WHERE twice = 2",
        "UPDATE t SET id = 4 WHERE id = 2",
        "UPDATE t SET n = 6 WHERE id = 3",
        "DELETE FROM t WHERE id = 3",
    )

    events = drain(db.url, snapshot="never")
    assert rebuild(events) == rebuild(drain(db.url, "second"))
    assert events[3].to_dict()["after"]["pair"] == "[5, 1]"
    assert events[3].changed == {"n", "twice", "pair"}
