"""Reads tables in chunks.

A shared view is one REPEATABLE READ transaction, but each chunk runs under a savepoint that is
rolled back. That frees the table's lock, so a migration never waits for a handler. If the table is
rewritten meanwhile, the old view would see it as empty, and a new one is opened.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

import psycopg

from cdc_engine.commits import Json
from cdc_engine.debezium.fields import json_text
from cdc_engine.errors import SourceUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.base import BATCH_BYTES, Chunk, Scan
from cdc_engine.sources.postgres import catalog
from cdc_engine.sources.postgres.catalog import TableInfo
from cdc_engine.sources.postgres.commit import ChunkCommit, Origin
from cdc_engine.sources.postgres.connection import Connection, explained, literal, quote
from cdc_engine.sources.postgres.layouts import Layouts
from cdc_engine.sources.postgres.publication import Publication
from cdc_engine.sources.postgres.rows import Layout, key_texts, snapshot_rows, unescape
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.sources.postgres.transport import Copy

_CHUNK_BYTES: Final = 3 * BATCH_BYTES
_BEGIN: Final = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# `pg_class` shows the table's files as of the view, and the two functions as they are now.
_STORAGE: Final = """
SELECT bool_and(c.relfilenode = 0 OR c.relfilenode = pg_relation_filenode(c.oid))
       AND count(*) = (SELECT greatest(count(*), 1) FROM pg_partition_tree({oid}))
  FROM pg_class c
 WHERE c.oid IN (SELECT {oid}::oid UNION SELECT relid FROM pg_partition_tree({oid}))
"""
_MOVED_ON: Final = (psycopg.errors.UndefinedColumn, psycopg.errors.UndefinedTable)


class ViewOutdated(Exception):
    """The table changed in a way that the view cannot see past."""


@dataclass
class Page:
    lines: list[bytes]
    chunk: Chunk
    cut: bool = False
    """More rows came than fit. They are read again with the next page."""


class Scanner:
    def __init__(
        self,
        sessions: Sessions,
        layouts: Layouts,
        publication: Publication,
        origin: Origin,
        lsn: int,
    ) -> None:
        self._sessions = sessions
        self._layouts = layouts
        self._publication = publication
        self._origin = origin
        self._lsn = lsn
        self._has_view = False
        self._view: str | None = None

    @cached_property
    def _connection(self) -> Connection:
        return self._sessions.connect(lock_timeout=0)

    def adopt(self, exported: str) -> None:
        """Take over the slot's snapshot, which holds exactly what the stream will not."""
        self._connection.rows(f"{_BEGIN}; SET TRANSACTION SNAPSHOT {literal(exported)}")
        self._has_view = True

    def end_view(self) -> None:
        if self._has_view:
            self._has_view, self._view = False, None
            self._connection.rows("ROLLBACK")

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        with explained():
            cursor, limit, finished = scan.after, 16, False
            shape: tuple[TableInfo, Layout, list[str]] | None = None
            while not finished:
                self._open_view()
                try:
                    if shape is None or scan.fresh:
                        shape = self._shape(scan, shape)
                    info, layout, conditions = shape
                    if not layout.key or (scan.as_stored and cursor is None):
                        yield from self._scan_as_stored(info, layout, conditions)
                        return
                    select = _by_key(info, layout, conditions, cursor, limit)
                    page = self._read(info, layout, select, scan.fresh)
                except ViewOutdated:
                    self.end_view()
                    shape = None
                    continue
                chunk = page.chunk
                if scan.fresh:
                    self.end_view()
                chunk.cursor_after = _cursors(page.lines, layout)
                finished = len(page.lines) < limit and not page.cut
                if page.lines:
                    cursor = chunk.cursor_after(len(page.lines) - 1)
                    limit = _next_size(len(page.lines), chunk.size)
                yield chunk

    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        try:
            info = catalog.table_by_name(self._sessions.main, events[0].shape.name)
        except SourceUnavailable:
            if self._sessions.main.closed:
                raise
            return [False] * len(events)
        keys = [key_texts(event) for event in events]
        if any(len(key) != len(info.key) for key in (cursor, *keys)):
            return [False] * len(events)
        names = [f"k{index}" for index in range(len(cursor))]
        rows = ", ".join(f"({n}, {', '.join(_typed(info, key))})" for n, key in enumerate(keys))
        test = info.key_after(names, _typed(info, cursor))
        query = f"SELECT {test} FROM (VALUES {rows}) keys(n, {', '.join(names)}) ORDER BY n"
        return [answer for (answer,) in self._sessions.main.rows(query)]

    def _open_view(self) -> None:
        if not self._has_view:
            self._connection.rows(_BEGIN)
            self._has_view = True
            self._view = self._connection.value("SELECT pg_current_snapshot()::text")

    def _shape(
        self, scan: Scan, known: tuple[TableInfo, Layout, list[str]] | None
    ) -> tuple[TableInfo, Layout, list[str]]:
        try:
            info = catalog.table_by_name(self._connection, scan.table)
        except SourceUnavailable:
            catalog.table_by_name(self._sessions.main, scan.table)  # Raises if it is gone now.
            raise ViewOutdated from None
        if known and known[0] == info:
            return known
        row_filter = self._publication.row_filter(info)
        conditions = [*([row_filter] if row_filter else []), *_equalities(scan.where or {})]
        return info, self._layouts.of_table(info), conditions

    def _scan_as_stored(
        self, info: TableInfo, layout: Layout, conditions: list[str]
    ) -> Iterator[Chunk]:
        """By ranges of row addresses, which hold still only within one view."""
        query = (
            "SELECT c.oid, pg_relation_size(c.oid) / current_setting('block_size')::int "
            "FROM pg_class c"
            " WHERE c.relkind = 'r' AND c.oid IN"
            " (SELECT %(oid)s::oid UNION SELECT relid FROM pg_partition_tree(%(oid)s::oid))"
        )
        self._connection.rows("SAVEPOINT sizes")
        parts = self._connection.rows(query, {"oid": info.oid})
        self._connection.rows("ROLLBACK TO sizes; RELEASE sizes")
        columns = ", ".join([*map(quote, layout.names), "ctid"])
        sent = False
        for oid, blocks in parts:
            last, span = "(0,0)", 1
            while (block := int(last[1:].partition(",")[0])) < blocks:
                end = f"({block + span},0)"
                where = [*conditions, f"tableoid = {oid}", f"ctid > '{last}'", f"ctid < '{end}'"]
                select = (
                    f"SELECT {columns} FROM {info.sql} WHERE {' AND '.join(where)} ORDER BY ctid"
                )
                try:
                    page = self._read(info, layout, select, fresh=False)
                except ViewOutdated:
                    self.end_view()
                    raise SourceUnavailable(
                        f"{info.name} was altered during its snapshot."
                    ) from None
                last = page.lines[-1].rsplit(b"\t")[-1].decode().strip() if page.cut else end
                span = 1 if page.cut else min(_next_size(span, page.chunk.size), 1024)
                if page.lines:
                    sent = True
                    yield page.chunk
        if not sent:
            yield Chunk([], 0, None, self._view)

    def _read(self, info: TableInfo, layout: Layout, select: str, fresh: bool) -> Page:
        connection, chunk = self._connection, Chunk([], 0, None, self._view)
        page, commit = Page([], chunk), ChunkCommit(self._origin, fresh)
        lsn = 0 if fresh else self._lsn
        try:
            copy = Copy(connection, f"SAVEPOINT page; COPY ({select}) TO STDOUT")
            for lines in copy:
                page.cut = page.cut or chunk.size > 2 * _CHUNK_BYTES
                if not page.cut:  # Decoded as they come, while the server sends more.
                    chunk.events += snapshot_rows(lines, layout, commit, lsn, len(page.lines))
                    chunk.size += layout.row_bytes * len(lines)
                    chunk.size += layout.text_weight * sum(map(len, lines))
                    page.lines += lines
        except _MOVED_ON:
            raise ViewOutdated from None
        # The COPY's lock is still held, so the table is as it was read.
        check = _STORAGE.format(oid=f"{info.oid}::regclass")
        same = f"{literal(quote(*info.name))}::regclass = {info.oid}"
        cursor = connection.execute(
            f"SELECT ({check}) AND {same}; ROLLBACK TO page; RELEASE page".encode()
        )
        if cursor.fetchone() != (True,):
            raise ViewOutdated
        return page


def _next_size(count: int, size: int) -> int:
    """How much to ask for next, given how large that much turned out to be."""
    return max(1, min(count * 8, count * _CHUNK_BYTES // max(size, 1)))


def _typed(info: TableInfo, key: Sequence[str]) -> list[str]:
    return [column.typed(text) for column, text in zip(info.key, key, strict=True)]


def _by_key(
    info: TableInfo, layout: Layout, conditions: list[str], cursor: Json, limit: int
) -> str:
    key = [quote(column.name) for column in info.key]
    if cursor is not None and len(cursor) == len(key):
        conditions = [*conditions, info.key_after(key, _typed(info, cursor))]
    return (
        f"SELECT {', '.join(map(quote, layout.names))} FROM {info.sql}"
        f" WHERE {' AND '.join(conditions) or 'true'} ORDER BY {', '.join(key)} LIMIT {limit}"
    )


def _cursors(lines: list[bytes], layout: Layout) -> Callable[[int], Json]:
    indexes = [layout.names.index(name) for name in layout.key]

    def cursor_after(row: int) -> Json:
        fields = lines[row][:-1].split(b"\t")
        return [unescape(fields[index]).decode() for index in indexes]

    return cursor_after


def _equalities(where: Mapping[str, Any]) -> Iterator[str]:
    for name, wanted in where.items():
        values = wanted if isinstance(wanted, list) else [wanted]
        texts = [
            literal(v if isinstance(v, str) else json_text(v)) for v in values if v is not None
        ]
        is_null = f"{quote(name)} IS NULL" if None in values else "false"
        yield f"({quote(name)} IN ({', '.join(texts) or 'NULL'}) OR {is_null})"
