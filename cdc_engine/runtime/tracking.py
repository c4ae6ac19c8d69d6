"""Keeps the stored tables in step with the selected ones, and finds gaps in single tables."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Final

from cdc_engine.commits import Json
from cdc_engine.errors import PositionLost
from cdc_engine.runtime.outlet import Outlet
from cdc_engine.runtime.plan import Plan
from cdc_engine.runtime.state import Checkpoint, TableState
from cdc_engine.runtime.status import logger
from cdc_engine.runtime.stream import columns_of
from cdc_engine.sources.base import Capture, Reader
from cdc_engine.tables import TableName

_RETIRED_KEPT: Final = 8


def is_outdated(plan: Plan, stored: Checkpoint | None, started_at: float) -> bool:
    """Whether another process replaced this one's selection after this one had started."""
    return stored is not None and stored.retired.get(plan.digest, 0.0) > started_at


def with_selection(checkpoint: Checkpoint, plan: Plan) -> Checkpoint:
    """The checkpoint under this process's selection, without the tables that left it."""
    retired = {**checkpoint.retired, checkpoint.selection: time.time()}
    recent = [item for item in retired.items() if item[0] not in ("", plan.digest)]
    tables = {name: t for name, t in checkpoint.tables.items() if plan.selection.matches(name)}
    return Checkpoint(checkpoint.position, tables, plan.digest, dict(recent[-_RETIRED_KEPT:]))


def first_tables(plan: Plan, capture: Capture, reader: Reader, beside: bool) -> Checkpoint:
    tokens = reader.track(capture, {})
    tables = {name: TableState(tokens[name]) for name in capture.tables}
    if plan.settings.start_at is not None and not beside:
        tables = {name: replace(table, snapshot="done") for name, table in tables.items()}
    return _with_duties(Checkpoint(tables=tables), plan, capture, reader, beside)


def track(plan: Plan, capture: Capture, reader: Reader, outlet: Outlet) -> None:
    old = outlet.checkpoint
    tokens = reader.track(capture, {name: table.token for name, table in old.tables.items()})
    # A named table that is gone stays known: another under its name would not be the same one.
    tables = {name: table for name, table in old.tables.items() if name in plan.selection.names}
    for name in capture.tables:
        table = old.tables.get(name)
        if table and table.token != tokens[name]:
            table = _drifted(plan, reader, name, table, tokens[name])
        tables[name] = table or TableState(tokens[name])
    new = _with_duties(replace(old, tables=tables), plan, capture, reader, beside=True)
    if new.tables != old.tables:
        outlet.move(new)


def _drifted(
    plan: Plan, reader: Reader, name: TableName, table: TableState, token: Json
) -> TableState:
    drift = reader.drift(name, table.token, token)
    if drift == "gap":
        gap = PositionLost(f"{name} was recreated, or was not published for a time.")
        if plan.settings.snapshot != "when_needed":
            raise gap
        logger.warning("%s Reading it again.", gap.cause)
        return TableState(token)
    if drift == "reload" and plan.snapshots(name):
        logger.warning("Reading %s again.", name)
        return TableState(token, columns=table.columns)
    return replace(table, token=token)


def _with_duties(
    checkpoint: Checkpoint, plan: Plan, capture: Capture, reader: Reader, beside: bool
) -> Checkpoint:
    """Schedule the snapshots that were never taken, and note columns to compare later ones with."""
    tables = dict(checkpoint.tables)
    for name in capture.tables:
        table = tables[name]
        if table.snapshot == "none" and name in capture.snapshots:
            table = replace(table, snapshot="pending", beside=beside)
        elif table.snapshot == "none" and plan.settings.snapshot == "never":
            table = replace(table, snapshot="done")
        if table.columns is None and plan.has("schema"):
            table = replace(table, columns=columns_of(reader.describe(name)))
        tables[name] = table
    return replace(checkpoint, tables=tables)
