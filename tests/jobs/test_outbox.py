import asyncio
import json
import uuid

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.orm import Session

from cdc_engine import ConfigurationError
from cdc_engine.outbox import Outbox, Relay
from cdc_engine.transforms import mask
from tests.jobs.conftest import OUTBOX
from tests.mysql.database import MySQLDatabase
from tests.mysql.server import common_server
from tests.support.database import all_kinds
from tests.support.helpers import PATIENCE, drain
from tests.unlogged.database import SQLiteDatabase


@pytest.fixture(params=["outbox", None], ids=["table", "log"])
def outbox(request, db):
    db.sql(OUTBOX)
    return Outbox(request.param)


def relayed(db, outbox, *kinds, type=None, **options):
    relay, messages = Relay(db.url, outbox, name="test", **options), []
    relay.on_event(*kinds, type=type)(messages.append)
    relay.run(until_caught_up=True, timeout=PATIENCE)
    return messages


def test_only_committed_messages_arrive_and_once(db, outbox):
    assert relayed(db, outbox) == []
    with db.transaction():
        id = outbox.send(db.connection, "order", 7, "Placed", {"note": "it's 100%s {}"})
    with db.transaction():
        outbox.send(db.connection, "order", 8, "Placed", {})
        raise psycopg.Rollback
    db.sql("DELETE FROM outbox")
    (message,) = relayed(db, outbox)
    assert (message.id, message.aggregate_id, message.type) == (id, "7", "Placed")
    assert (message.topic, message.payload) == ("outbox.event.order", {"note": "it's 100%s {}"})
    assert relayed(db, outbox) == []


def test_each_kind_of_connection_can_send(db, outbox):
    async def send_async():
        async with await psycopg.AsyncConnection.connect(db.url) as connection:
            with pytest.raises(ConfigurationError, match="send_async"):
                outbox.send(connection, "order", 1, "async", {})
            await outbox.send_async(connection, "order", 1, "async", {})

    relayed(db, outbox)
    outbox.send(db.connection.cursor(), "order", 1, "cursor", {})
    asyncio.run(send_async())
    pool = sqlalchemy.create_engine(db.url.replace("postgresql:", "postgresql+psycopg:"))
    with pool.begin() as connection:
        outbox.send(connection, "order", 1, "core", {})
    with Session(pool) as session, session.begin():
        outbox.send(session, "order", 1, "session", {})
    pool.dispose()
    assert [each.type for each in relayed(db, outbox)] == ["cursor", "async", "core", "session"]


def test_filters_transforms_and_async_handlers(db, outbox):
    relay, seen = Relay(db.url, outbox, name="test", transforms=mask("payload.card")), []

    @relay.on_event("order", type="Paid")
    async def paid(message):
        seen.append(message.payload)

    with relay:
        relay.wait_ready(PATIENCE)
        for kind, type in [("order", "Placed"), ("user", "Paid"), ("order", "Paid")]:
            outbox.send(db.connection, kind, 1, type, {"card": "4111", "kind": kind})
        relay.wait_caught_up(PATIENCE)
    assert seen == [{"card": "****", "kind": "order"}]


def test_rows_that_were_waiting_come_first_and_in_order_for_each_aggregate(db):
    def write(numbers):
        for n in numbers:
            row = [uuid.uuid4(), n % 5, str(n)]
            db.sql("INSERT INTO outbox VALUES (%s, 'order', %s, 'Step', %s)", row)

    db.sql(OUTBOX)
    write(range(100))
    messages = relayed(db, Outbox(), concurrency=4)
    write(range(100, 200))
    messages += relayed(db, Outbox(), concurrency=4)
    for aggregate in range(5):
        steps = [each.payload for each in messages if each.aggregate_id == str(aggregate)]
        assert steps == list(range(aggregate, 200, 5))


def test_as_a_transform_it_gives_the_event_routers_record(db):
    db.sql(OUTBOX.replace("aggregateid", "subject"))
    outbox = Outbox(columns={"aggregateid": "subject"}, topic="{}.events")
    outbox.send(db.connection, "order", 7, "Placed", {"total": 5})
    (event,) = drain(db.url, tables="outbox", transforms=outbox)
    assert (event.topic, event.key_json()) == ("order.events", b'"7"')
    assert json.loads(event.to_json()) == {"total": 5}
    with pytest.raises(ConfigurationError, match="aggregateid"):
        relayed(db, Outbox())


def test_a_name_that_is_no_identifier_is_not_sent_as_sql(db):
    with pytest.raises(ConfigurationError, match="no plain SQL name"):
        Outbox("outbox; DROP TABLE orders").send(db.connection, "order", 1, "Placed", {})


def test_an_outbox_on_mariadb():
    outbox = Outbox()
    with MySQLDatabase(common_server("mariadb-stock")) as db:
        db.sql(OUTBOX.replace("uuid", "char(36)").replace("jsonb", "json"))
        for n in range(3):
            outbox.send(db.connection, "order", 1, "Step", {"n": n})
        messages = relayed(db, outbox)
        outbox.send(db.connection, "order", 1, "Step", {"n": 3})
        assert [each.payload["n"] for each in messages + relayed(db, outbox)] == [0, 1, 2, 3]
        with pytest.raises(ConfigurationError, match="Only PostgreSQL"):
            Relay(db.url, Outbox(None), name="test")


def test_an_outbox_on_sqlite():
    outbox = Outbox()
    with SQLiteDatabase() as db:
        db.sql(OUTBOX)
        messages = []
        for n in range(2):
            outbox.send(db.connection, "order", 1, "Step", {"n": n})
            messages += relayed(db, outbox)
    assert [each.payload for each in messages] == [{"n": 0}, {"n": 1}]


def test_an_outbox_on_mongodb():
    outbox = Outbox()
    with all_kinds()["mongodb"]() as db:
        db.create("outbox")
        messages = []
        for n in range(2):
            db.database.outbox.insert_one(outbox.row("order", 1, "Step", {"n": n}))
            messages += relayed(db, outbox)
    assert [(each.aggregate_id, each.payload) for each in messages] == [
        ("1", {"n": 0}),
        ("1", {"n": 1}),
    ]
