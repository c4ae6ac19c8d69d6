"""Reads values that the log left out from the table, in batches that are bounded in bytes."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any, Final

import psycopg

from cdc_engine.sources.base import BATCH_BYTES, Batch
from cdc_engine.sources.postgres import catalog
from cdc_engine.sources.postgres.connection import quote
from cdc_engine.sources.postgres.decoder import Incomplete
from cdc_engine.sources.postgres.publication import Publication
from cdc_engine.sources.postgres.rows import Layout, key_texts
from cdc_engine.sources.postgres.sessions import Sessions

_MOST_ROWS: Final = 512
_BUDGET_BYTES: Final = 2 * BATCH_BYTES


class Refetcher:
    """Holds one batch, and hands it on in parts as their events become whole."""

    def __init__(self, sessions: Sessions, publication: Publication) -> None:
        self._sessions = sessions
        self._publication = publication
        self._batch: Batch | None = None
        self._waiting: deque[Incomplete] = deque()
        self._rows = 16

    @property
    def is_busy(self) -> bool:
        return self._batch is not None

    def hold(self, batch: Batch, incomplete: list[Incomplete]) -> None:
        self._batch, self._waiting = batch, deque(incomplete)

    def next_part(self) -> Batch:
        assert self._batch
        taken = [self._waiting.popleft() for _ in range(min(self._rows, len(self._waiting)))]
        groups: dict[tuple[Layout, tuple[str, ...]], list[Incomplete]] = defaultdict(list)
        for entry in taken:
            groups[entry.layout, entry.event.refetched].append(entry)
        found: dict[int, bool] = {}
        fetched = sum(
            self._fetch(group, _BUDGET_BYTES // len(groups), found) for group in groups.values()
        )
        self._rows = max(
            1, min(_MOST_ROWS, len(found) * 4, len(found) * _BUDGET_BYTES // (fetched or 1))
        )
        self._waiting.extendleft(e for e in reversed(taken) if id(e.event) not in found)
        absent = {id(e.event) for e in taken if e.is_guess and found.get(id(e.event)) is False}
        batch = self._batch
        items: list[Any] = batch.items
        cut = items.index(self._waiting[0].event) if self._waiting else len(items)
        part, rest = (
            [i for i in side if id(i) not in absent] for side in (items[:cut], items[cut:])
        )
        size = sum(item.size if hasattr(item, "size") else len(item.content) for item in part)
        if not rest:
            self._batch = None
            return Batch(part, batch.position, size, batch.mid_transaction)
        batch.items, last = rest, items[cut - 1]
        return Batch(part, last.commit.position_after(last.ordinal), size, mid_transaction=True)

    def _fetch(self, group: list[Incomplete], budget: int, found: dict[int, bool]) -> int:
        """Fill in a prefix of the group, note which rows exist, and return the bytes read."""
        layout, names = group[0].layout, group[0].event.refetched
        query, indexes = self._query(
            group, layout, [layout.names.index(name) for name in names], budget
        )
        try:
            result = query and self._sessions.main.execute(query.encode()).pgresult
        except (psycopg.errors.UndefinedColumn, psycopg.errors.UndefinedTable):
            return self._fetch(group, budget, found)  # A migration ran just now.
        if not result:
            found.update((id(entry.event), False) for entry in group)
            return 0
        total = 0
        for row, (event, _, is_guess) in zip(range(result.ntuples), group, strict=False):
            found[id(event)] = result.get_value(row, 0) is not None
            if not found[id(event)] or event.after is None:
                continue
            for column, index in enumerate(indexes, 1):
                name, text = layout.names[index], result.get_value(row, column)
                event.after[name] = None if text is None else layout.load(index, text)
                if layout.kept[index] and event.exact_after is not None and text is not None:
                    event.exact_after[name] = text
                event.size += len(text or b"") * layout.text_weight
                total += len(text or b"")
            if is_guess:
                event.before, event.exact_before = dict(event.after), event.exact_after
        return total

    def _query(
        self, group: list[Incomplete], layout: Layout, wanted: list[int], budget: int
    ) -> tuple[str | None, list[int]]:
        """None if the table or its key is gone. Also gives the columns that still exist."""
        info = catalog.table_by_oid(self._sessions.main, layout.oid)
        if info is None or not layout.key:
            return None, []
        today = [info.same_column(name, i, layout.names) for i, name in enumerate(layout.names)]
        key = [column for name in layout.key if (column := today[layout.names.index(name)])]
        columns = {index: column for index in wanted if (column := today[index])}
        if len(key) < len(layout.key) or not columns:
            return None, []
        aliases = [f"cdc_key_{index}" for index in range(len(key))]
        keys = ", ".join(
            f"({n}, {', '.join(c.typed(t) for c, t in zip(key, key_texts(e.event), strict=True))})"
            for n, e in enumerate(group)
        )
        conditions = [
            info.equals(column, alias) for column, alias in zip(key, aliases, strict=True)
        ]
        conditions += filter(None, [self._publication.row_filter(info)])
        values = ", ".join(f"v{index}" for index in columns)
        length = " + ".join(f"coalesce(octet_length(v{index}), 0)::int8" for index in columns)
        select = ", ".join(f"{_as_text(quote(c.name))} AS v{i}" for i, c in columns.items())
        query = f"""
            SELECT present, {values} FROM (
                SELECT cdc_n, present, {values}, sum({length}) OVER (
                    ORDER BY cdc_n ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
                  FROM (VALUES {keys} ORDER BY 1) keys(cdc_n, {", ".join(aliases)})
                  LEFT JOIN LATERAL (SELECT true AS present, {select} FROM {info.sql}
                                      WHERE {" AND ".join(conditions)} LIMIT 1) found ON true) sized
             WHERE coalesce(bytes_before, 0) < {budget} ORDER BY cdc_n"""
        return query, list(columns)


def _as_text(column: str) -> str:
    """Rendered once, for the budget and the result. A cast would trim char(n) and respell bool."""
    return f"CASE num_nulls({column}) WHEN 0 THEN pg_catalog.format('%s', {column}) END"
