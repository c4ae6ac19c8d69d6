"""The offset state of every source. Those of triggers are resumed in `test_change_tables`."""

import json
from base64 import b64decode

import pytest

from cdc_engine import OffsetStoreError
from cdc_engine.runtime.state import decode
from cdc_engine.sources import source_from_url
from cdc_engine.sources.mongodb import rows
from cdc_engine.sources.mysql.positions import Point, Position
from cdc_engine.sources.polling import PollingSource
from cdc_engine.sources.postgres.reader import object_name
from tests.formats.record import KINDS, NAME, states_of
from tests.formats.samples import FOLDER, states, store_with
from tests.kafka.broker import change
from tests.support.helpers import drain, summary

GTIDS = "acc9da36-08dc-11f2-aca3-02fc00000001:1-5"


def read(kind, url):
    source = source_from_url(url)
    return source, *(decode(state, source.kind, NAME) for state in states(kind))


@pytest.mark.parametrize(
    ("kind", "scheme", "cursor", "position"),
    [
        ("postgres", "postgresql", ["2"], "0/2E725D0"),
        ("mysql-gtid-full", "mysql", {"id": 2}, GTIDS),
        ("mysql-stock", "mysql", {"id": 2}, "binlog.000001:1564"),
        ("mariadb-stock", "mariadb", {"id": 2}, "0-47991-5"),
        ("mongodb", "mongodb", "DQAAABBpZAACAAAAAA==", "1799135488.1:1"),
    ],
)
def test_the_state_of_a_log_is_read(kind, scheme, cursor, position):
    source, in_snapshot, in_stream = read(kind, f"{scheme}://127.0.0.1/unused")
    ((name, table),) = in_snapshot.tables.items()
    assert (name.name, table.snapshot, table.cursor) == ("items", "running", cursor)
    assert in_snapshot.clean
    assert in_stream.tables[name].snapshot == "done"
    assert source.describe_position(in_stream.position) == position


@pytest.mark.parametrize("kind", ["mysql-gtid-full", "mysql-stock", "mariadb-stock"])
def test_a_binlog_position_holds_the_definitions_and_a_half_read_transaction(kind):
    _, in_snapshot, in_stream = read(kind, "mysql://127.0.0.1/unused")
    point, schema, done = Position.from_json(in_stream.position)
    ((name, definition),) = schema.tables.items()
    columns = [(c.name, c.type, c.size, c.labels) for c in definition.columns]
    assert columns[1:] == [("n", "decimal", (5, 2), ()), ("body", "enum", (), ("text",))]
    assert (definition.key, definition.sure) == (("id",), True)
    assert (point.gtids is None, point.mariadb) == (kind == "mysql-stock", "mariadb" in kind)
    assert list(done.values()) == [1 << 32 | 1]
    assert Point.from_json(in_snapshot.tables[name].seams[-1][1]).place == point.place


def test_a_document_cursor_holds_the_last_id():
    _, in_snapshot, _ = read("mongodb", "mongodb://127.0.0.1/unused")
    (table,) = in_snapshot.tables.values()
    assert rows.load(b64decode(table.cursor)) == {"id": 2}


def portable(state):
    """The state, with only the type of each value that differs from server to server."""

    def types(value):
        if isinstance(value, dict):
            return {key: types(item) for key, item in value.items()}
        return list(map(types, value)) if isinstance(value, list) else type(value)

    fields = json.loads(state)
    position, (table,) = fields["position"], fields["tables"]
    ordinals = [*position.pop("done", {}).values(), *position.get("open", [])[1:]]
    fields["position"] = types(position), ordinals, position.get("skip")
    table |= {key: types(table.get(key)) for key in ("namespace", "token", "seams")}
    return fields


@pytest.mark.parametrize(
    "kind",
    [
        "postgres",
        "mariadb-stock",
        *(pytest.param(k, marks=pytest.mark.long) for k in ("mysql-gtid-full", "mysql-stock")),
        pytest.param("mongodb", marks=pytest.mark.long),
    ],
)
def test_the_same_stops_still_give_the_same_states(kind):
    """A log cannot be a sample. So ordinals and cursors must still mean what they did."""
    with KINDS[kind]() as db:
        assert list(map(portable, states_of(db))) == list(map(portable, states(kind)))


def test_a_slot_keeps_its_name():
    assert object_name("Order mails", "shop") == "cdc_order_mails_aa3f1a1e69"


@pytest.mark.parametrize(
    ("state", "expected"),
    [(0, [("r", 3), *(("c", key) for key in range(4, 10))]), (1, [("c", 9)])],
    ids=["snapshot", "stream"],
)
def test_polling_resumes(state, expected):
    with KINDS["triggers-sqlite"]() as db:
        db.create("items")
        db.insert("items", range(1, 10))
        source = PollingSource(db.url, increasing="id", window=0.01)
        store = store_with(states("polling")[state])
        assert summary(drain(source, NAME, tables=["items"], offsets=store)) == expected


def test_kafka_resumes_from_an_outside_store(broker):
    broker.create("shop.public.items")
    broker.send("shop.public.items", map(change, range(1, 10)))
    store = store_with(*states("kafka"))
    assert summary(drain(broker.source(), NAME, tables=["items"], offsets=store)) == [("c", 9)]


@pytest.mark.parametrize("kind", sorted(path.stem for path in (FOLDER / "states").iterdir()))
def test_a_newer_state_is_refused(kind):
    fields = json.loads(states(kind)[-1])
    with pytest.raises(OffsetStoreError, match="has format 2.*Upgrade"):
        decode(json.dumps(fields | {"format": 2}).encode(), fields["source"], NAME)
