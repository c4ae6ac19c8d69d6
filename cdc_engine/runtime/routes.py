"""Who receives which events, worked out once for each table and operation."""

from __future__ import annotations

from typing import Any

from cdc_engine.commits import Op
from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.handlers import Handler
from cdc_engine.runtime.parcels import Place
from cdc_engine.runtime.plan import Plan
from cdc_engine.tables import TableName


class Buffer:
    """Events that a batch or transaction handler has not been given yet."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.events: list[ChangeEvent] = []
        self.size = 0
        self.due = 0.0
        self.first: Place | None = None


class Target:
    """A handler, with what the hot path needs in native attributes."""

    def __init__(self, handler: Handler, lanes: int) -> None:
        self.handler = handler
        self.function: Any = handler.function
        self.is_async = handler.is_async
        self.is_pull = handler.kind == "pull"
        self.is_transaction = handler.kind == "transaction"
        self.takes_reads = Op.READ in handler.ops
        self.columns = handler.columns
        self.max_size = handler.max_size
        count = 1 if self.is_transaction else lanes if handler.kind == "batch" else 0
        self.buffers = [Buffer(self) for _ in range(count)]


class Route:
    def __init__(self, targets: list[Target], op: str) -> None:
        self.targets = targets
        self.filters_columns = op == Op.UPDATE and any(target.columns for target in targets)
        self.count = 0


class Routes:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._targets = {h: Target(h, plan.settings.concurrency) for h in plan.handlers}
        self._by_table: dict[Any, dict[Any, Route]] = {}
        self.buffers = [buffer for target in self._targets.values() for buffer in target.buffers]

    def by_op(self, table: Any) -> dict[Any, Route]:
        routes = self._by_table.get(table)
        if routes is None:
            handlers = [h for h in self._plan.handlers_for(table) if h.takes_rows]
            routes = {
                op: Route([self._targets[h] for h in handlers if op in h.ops], op) for op in Op
            }
            self._by_table[table] = routes
        return routes

    def for_table(self, kind: str, table: TableName) -> list[Target]:
        handlers = self._plan.handlers_for(table) if table.name else self._plan.handlers
        return [self._targets[handler] for handler in handlers if handler.kind == kind]

    def for_message(self, prefix: str) -> list[Target]:
        return [
            target
            for handler, target in self._targets.items()
            if handler.kind == "message" and handler.prefix in (None, prefix)
        ]

    def counts(self) -> dict[tuple[str, str], int]:
        return {
            (str(table), str(op)): route.count
            for table, routes in list(self._by_table.items())
            for op, route in routes.items()
            if route.count
        }
