import asyncio
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from cdc_engine import ConfigurationError, Engine, SnapshotEvent
from cdc_engine.testing import adeliver, deliver, event
from tests.support.helpers import summary


def build(**options):
    return Engine("postgresql://localhost/unused", name="offline", **options)


def test_the_rows_tell_the_operation():
    row = {"id": 1}
    events = [
        event("orders", after=row),
        event("orders", before=row, after=row),
        event("orders", before=row),
        event("orders", "r", after=row),
        event("orders", "t"),
    ]
    assert summary(events) == [("c", 1), ("u", 1), ("d", 1), ("r", 1), ("t", None)]
    assert len({each.id for each in events}) == 5


@pytest.mark.parametrize("given", [{}, {"op": "d", "after": {}}, {"op": "cr", "after": {}}])
def test_rows_that_no_server_would_send_are_refused(given):
    with pytest.raises(ConfigurationError, match="does not fit"):
        event("orders", **given)


def test_an_event_has_debeziums_json():
    row = {"no": 7, "total": Decimal("1.50"), "day": date(1970, 1, 3), "tags": {"a": 1}}
    made = event("billing.invoices", after=row | {"at": datetime(2024, 1, 1, tzinfo=UTC)}, key="no")
    assert json.loads(made.to_json(decimal="string", schema=True))["payload"]["after"] == {
        "no": 7,
        "total": "1.50",
        "day": 2,
        "tags": '{"a":1}',
        "at": "2024-01-01T00:00:00.000000Z",
    }
    assert made.key_json() == b'{"no":7}'
    assert (made.source.schema, made.source.table) == ("billing", "invoices")


def test_tables_operations_and_columns_filter():
    engine, paid, billing, unused = build(), [], [], []
    engine.on_change("orders", ops="u", columns="status")(paid.append)
    engine.on_change("billing.*")(billing.append)
    engine.on_change("users", "audit_*")(unused.append)
    new = {"id": 1, "status": "new", "note": ""}
    deliver(
        engine,
        event("orders", after=new),
        event("orders", before=new, after=new | {"note": "fragile"}),
        event("orders", before=new, after=new | {"status": "paid"}),
        event("billing.invoices", after={"id": 2}),
        event("other", after={"id": 3}),
    )
    assert [each.after["status"] for each in paid] == ["paid"]
    assert (summary(billing), unused) == ([("c", 2)], [])


def test_tables_that_the_engine_does_not_capture_reach_nobody():
    engine, seen = build(tables="orders"), []
    engine.on_change(seen.append)
    deliver(engine, event("users", after={"id": 1}), event("orders", after={"id": 2}))
    assert summary(seen) == [("c", 2)]


def test_transforms_run_and_an_event_can_be_delivered_again():
    def double(change):
        change.after["n"] *= 2
        return change if change.after["n"] else None

    engine, seen = build(transforms=double), []
    engine.on_change(seen.append)
    once = event("orders", after={"id": 1, "n": 1})
    deliver(engine, once, event("orders", after={"id": 2, "n": 0}))
    deliver(engine, once)
    assert [(each.id, each.after["n"]) for each in seen] == [(once.id, 2)] * 2


def test_one_call_is_one_transaction_with_batches_of_the_asked_size():
    engine, batches, transactions, notices = build(), [], [], []
    engine.on_batch(max_size=2)(batches.append)
    engine.on_transaction(transactions.append)
    engine.on_snapshot(notices.append)
    deliver(engine, *(event("orders", after={"id": key}) for key in range(3)))
    deliver(engine, end := SnapshotEvent("public", "orders", "end"))
    assert ([*map(len, batches)], [*map(len, transactions)], notices) == ([2, 1], [3], [end])


def test_async_handlers_run_with_or_without_a_loop():
    engine, loops, plain = build(), [], []
    engine.on_change(plain.append)

    @engine.on_change
    async def note(change):
        loops.append(asyncio.get_running_loop())

    async def in_async_test():
        await adeliver(engine, event("orders", after={"id": 2}))
        assert loops[1] is asyncio.get_running_loop()
        with pytest.raises(ConfigurationError, match="adeliver"):
            deliver(engine, event("orders", after={"id": 3}))

    deliver(engine, event("orders", after={"id": 1}))
    asyncio.run(in_async_test())
    assert summary(plain)[:2] == [("c", 1), ("c", 2)]


def test_a_handlers_exception_reaches_the_test():
    engine = build(on_error=lambda error: "skip")
    engine.on_change(lambda change: change.after["missing"])
    with pytest.raises(KeyError, match="missing"):
        deliver(engine, event("orders", after={"id": 1}))
