import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from cdc_engine import UNAVAILABLE, ConfigurationError, Engine
from cdc_engine.testing import deliver, event

ROW = {"id": 1, "total": Decimal("9.50"), "unasked": "x"}


@dataclass
class PlainOrder:
    id: int
    total: Decimal = Decimal(0)


class CheckedOrder(pydantic.BaseModel):
    id: int
    total: Decimal = Decimal(0)


@pytest.fixture
def engine():
    return Engine("postgresql://localhost/unused", name="typed")


@pytest.mark.parametrize("model", [PlainOrder, CheckedOrder])
def test_rows_have_the_handlers_type_and_other_handlers_keep_dicts(engine, model):
    typed, plain = [], []
    engine.on_change("orders", model=model)(typed.append)
    engine.on_change("orders")(plain.append)
    deliver(engine, event("orders", before=ROW | {"total": Decimal(1)}, after=ROW))
    (change,) = typed
    assert change.before == model(id=1, total=Decimal(1))
    assert change.after == model(id=1, total=Decimal("9.50"))
    assert (change.op, change.key, change.changed) == ("u", {"id": 1}, {"total"})
    assert change.raw.after == plain[0].after == ROW


def test_batches_transactions_and_async_handlers(engine):
    seen = {}

    @engine.on_batch("orders", model=PlainOrder)
    async def batch(events):
        await asyncio.sleep(0)
        seen["batch"] = [each.after.id for each in events]

    @engine.on_transaction("orders", model=PlainOrder)
    def whole(transaction):
        assert transaction.event_count == len(transaction)
        seen["whole"] = transaction[1].after.id, transaction.data_collections[0]["event_count"]

    deliver(engine, event("orders", after={"id": 1}), event("orders", after={"id": 2}))
    assert seen == {"batch": [1, 2], "whole": (2, 2)}
    assert list(engine.handlers) == [batch.__qualname__, whole.__qualname__]


def test_defaults_never_stand_in_for_columns_that_the_server_left_out(engine):
    seen = []
    engine.on_change(model=PlainOrder)(seen.append)
    delete = event("orders", before={"id": 1})
    delete.shape.old_rows_fix = "Run: ALTER TABLE ..."
    deliver(engine, delete)
    assert (seen[0].before, seen[0].key) == (None, {"id": 1})


def test_an_invalid_row_fails_the_handler_but_an_unavailable_value_does_not(engine):
    seen = []
    engine.on_change(model=CheckedOrder)(lambda change: seen.append(change.after.total))
    deliver(engine, event("orders", after={"id": 1, "total": UNAVAILABLE}))
    assert seen == [UNAVAILABLE]
    with pytest.raises(pydantic.ValidationError, match="total"):
        deliver(engine, event("orders", after={"id": 1, "total": "much"}))


@pytest.mark.parametrize("model", [dict, PlainOrder(1), "Order"])
def test_other_models_are_refused(engine, model):
    with pytest.raises(ConfigurationError, match="dataclass or a Pydantic"):
        engine.on_change(model=model)(print)
