"""Reads tables in chunks. Each has a short transaction, since a reader can lock out writers.

A chunk's view is the id of the last change that it includes.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

from cdc_engine.commits import Json, Op
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.base import BATCH_BYTES, VALUE_BYTES, Chunk, Scan
from cdc_engine.sources.sqlite import catalog
from cdc_engine.sources.sqlite.connection import explained, literal, quote, to_json, transaction
from cdc_engine.sources.sqlite.registry import Registry
from cdc_engine.sources.unlogged import ChunkCommit, Origin
from cdc_engine.tables import Table


def size_of(row: Sequence[Any]) -> int:
    return VALUE_BYTES * (len(row) + 3) + sum([len(v) for v in row if type(v) in (str, bytes)])


class Scanner:
    def __init__(self, connection: sqlite3.Connection, origin: Origin) -> None:
        self._connection = connection
        self._origin = origin
        self._registry = Registry(connection)

    def describe(self, table: str) -> Table:
        return catalog.definition(self._connection, table).table(table, self._origin.topic_prefix)

    def scan(self, scan: Scan) -> Generator[Chunk, None, None]:
        with explained():
            if not self.describe(scan.table.name).key or (scan.as_stored and scan.after is None):
                yield from self._from_a_copy(scan)
                return
            cursor, is_full = scan.after, True
            while is_full:
                with transaction(self._connection):
                    shape = self.describe(scan.table.name)
                    key = [
                        f"{quote(name)} COLLATE {c}" for name, c in self._key_of(shape.name.name)
                    ]
                    resumes = cursor is not None and len(cursor) == len(key)
                    after = _after(key, cursor) if resumes else "1"
                    query = f"{_select(shape, scan)} AND {after} ORDER BY {', '.join(key)}"
                    with closing(self._connection.execute(query)) as rows:
                        chunk = self._chunk(rows, shape, scan.fresh, self._registry.last_change())
                cursors = [[to_json(value) for value in e.key.values()] for e in chunk.events]
                chunk.cursor_after = cursors.__getitem__
                is_full = chunk.size >= BATCH_BYTES
                cursor = cursors[-1] if cursors else None
                yield chunk

    def beyond(self, events: Sequence[ChangeEvent], cursor: Json) -> list[bool]:
        key = self._key_of(events[0].shape.name.name)
        if any(len(each) != len(key) for each in (cursor, events[0].key)):
            return [False] * len(events)
        test = _after([f"?{n} COLLATE {c}" for n, (_, c) in enumerate(key, 1)], cursor)
        answers = (self._connection.execute(f"SELECT {test}", [*e.key.values()]) for e in events)
        return [bool(answer.fetchall()[0][0]) for answer in answers]

    def _key_of(self, table: str) -> list[tuple[str, str]]:
        """Its columns, with the collations of its index."""
        query = (
            "SELECT k.name, coalesce((SELECT c.coll FROM pragma_index_list(?1) i,"
            " pragma_index_xinfo(i.name) c WHERE i.origin = 'pk' AND c.name = k.name), 'BINARY')"
            " FROM pragma_table_info(?1) k WHERE k.pk ORDER BY k.pk"
        )
        return [(name, quote(c)) for name, c in self._connection.execute(query, [table])]

    def _from_a_copy(self, scan: Scan) -> Generator[Chunk, None, None]:
        """With no key all rows need one view, which a temporary copy keeps without a lock."""
        execute = self._connection.execute
        with transaction(self._connection):
            shape, view = self.describe(scan.table.name), self._registry.last_change()
            execute("DROP TABLE IF EXISTS temp.cdc_engine_copy")
            slots = ", ".join(f"v{index}" for index in range(len(shape.columns)))
            execute(f"CREATE TEMP TABLE cdc_engine_copy ({slots})")
            execute(f"INSERT INTO temp.cdc_engine_copy {_select(shape, scan)}")
        done, is_full = 0, True
        while is_full:
            query = "SELECT * FROM temp.cdc_engine_copy WHERE rowid > ? ORDER BY rowid"
            with closing(execute(query, [done])) as rows:
                chunk = self._chunk(rows, shape, False, view)
            done, is_full = done + len(chunk.events), chunk.size >= BATCH_BYTES
            yield chunk
        execute("DROP TABLE temp.cdc_engine_copy")

    def _chunk(self, rows: Iterable[Any], shape: Table, fresh: bool, view: int) -> Chunk:
        chunk, commit = Chunk([], 0, None, view), ChunkCommit(self._origin, fresh)
        names = [column.name for column in shape.columns]
        for number, row in enumerate(rows):
            after, size = dict(zip(names, row, strict=True)), size_of(row)
            chunk.events.append(ChangeEvent(Op.READ, None, after, shape, commit, number, 0, size))
            chunk.size += size
            if chunk.size >= BATCH_BYTES:
                break
        return chunk


def _select(shape: Table, scan: Scan) -> str:
    table, conditions = quote(shape.name.name), ["1"]
    for name, wanted in (scan.where or {}).items():
        choices = wanted if isinstance(wanted, list) else [wanted]
        tests = [f"{table}.{quote(name)} IS {literal(choice)}" for choice in choices]
        conditions.append(f"({' OR '.join(tests) or '0'})")
    columns = ", ".join(f"{table}.{quote(column.name)}" for column in shape.columns)
    return f"SELECT {columns} FROM main.{table} WHERE {' AND '.join(conditions)}"


def _after(key: list[str], cursor: Json) -> str:
    """SQLite allows nulls in a key. They sort first."""
    if None not in cursor:
        return f"({', '.join(key)}) > ({', '.join(map(literal, cursor))})"
    condition = "0"
    for column, value in zip(key[::-1], map(literal, cursor[::-1]), strict=True):
        above = f"{column} IS NOT NULL" if value == "NULL" else f"{column} > {value}"
        condition = f"({above} OR {column} IS {value} AND {condition})"
    return condition
