"""The publication: our own, kept equal to the captured tables, or one that the user gave."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Final

import psycopg

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError, SourceUnavailable
from cdc_engine.sources.postgres import partitions
from cdc_engine.sources.postgres.catalog import ColumnInfo, TableInfo, name_arrays
from cdc_engine.sources.postgres.connection import quote
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.tables import TableName

# A table's entry gets a new id when it is removed and added again, which the stream never tells.
_MEMBERS: Final = f"""
SELECT t.schemaname::text, t.tablename::text, c.oid, coalesce(r.oid, p.oid),
       concat(p.pubinsert, p.pubupdate, p.pubdelete, p.pubtruncate), {partitions.FILES}
  FROM pg_publication p JOIN pg_publication_tables t USING (pubname)
  JOIN pg_namespace n ON n.nspname = t.schemaname
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
  LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
 WHERE p.pubname = %s
"""
_WRITERS: Final = """
SELECT virtualtransaction FROM pg_locks
 WHERE mode = 'RowExclusiveLock' AND granted AND relation IN (
       SELECT coalesce(leaf.relid, c.oid) FROM unnest(%s::name[], %s::name[]) w(schema, name)
         JOIN pg_namespace n ON n.nspname = w.schema
         JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = w.name
         LEFT JOIN pg_partition_tree(c.oid) leaf ON true)
"""
_WRITERS_SECONDS: Final = 2.0


class Publication:
    def __init__(self, sessions: Sessions, name: str, given: bool, lock_timeout: float) -> None:
        self.name = name
        self.given = given
        self._sessions = sessions
        self._lock_timeout = lock_timeout

    def exists(self) -> bool:
        query = "SELECT true FROM pg_publication WHERE pubname = %s"
        return bool(self._sessions.main.value(query, [self.name]))

    def tokens(self) -> dict[TableName, Json]:
        """A table's id, its entry's id, the published operations, and any partitions' files."""
        return partitions.tokens(self._sessions.main.rows(_MEMBERS, [self.name]))

    def columns(self, table: TableInfo) -> list[ColumnInfo]:
        listed, _ = self._shape(table)
        stored_too = self._sessions.version >= 18
        return [
            column
            for column in table.columns
            if (not column.generated or (stored_too and column.generated == "s"))
            and (listed is None or column.name in listed)
        ]

    def row_filter(self, table: TableInfo) -> str | None:
        return self._shape(table)[1]

    def create(self, tables: Sequence[TableName]) -> None:
        """Before the slot: the server looks it up as of the WAL that it is decoding."""
        if self.given:
            return
        options = "publish_via_partition_root = true"
        if self._sessions.version >= 18:
            options += ", publish_generated_columns = stored"
        members = f"FOR TABLE {_listed(tables)}" if tables else ""
        with self._short_locks():
            self._sessions.main.rows(f"DROP PUBLICATION IF EXISTS {quote(self.name)}")
            self._sessions.main.rows(
                f"CREATE PUBLICATION {quote(self.name)} {members} WITH ({options})"
            )

    def follow(
        self, tables: Sequence[TableName], known: Mapping[TableName, Json]
    ) -> dict[TableName, Json]:
        tokens = self.tokens()
        absent = [table for table in tables if table not in tokens]
        if self.given:
            if new := [table for table in absent if table not in known]:
                raise ConfigurationError(self.lacks(new[0]))
            if known and (added := [table for table in tables if table not in known]):
                self._outwait_writers(added)
            return {table: tokens.get(table) for table in tables}
        # A captured table that was renamed stays in, so that none of its changes are missed.
        kept = {token[0] for token in known.values() if token}
        extra = [t for t in tokens.keys() - set(tables) if tokens[t][0] not in kept]
        # If someone narrowed the publication, its tables join anew, so that the gap stays visible.
        narrowed = [table for table in tables if table in tokens and tokens[table][2] != "tttt"]
        if absent or extra or narrowed:
            self._alter(absent + narrowed, extra + narrowed)
            tokens = self.tokens()
        return {table: tokens.get(table) for table in tables}

    def lacks(self, table: TableName) -> str:
        return (
            f"The publication {self.name!r} does not have {table}. Run: ALTER PUBLICATION "
            f"{quote(self.name)} ADD TABLE {quote(*table)}; and for a partitioned table also "
            f"ALTER PUBLICATION {quote(self.name)} SET (publish_via_partition_root = true);"
        )

    def drop(self) -> None:
        if not self.given and self.exists():
            self._sessions.main.rows(f"DROP PUBLICATION IF EXISTS {quote(self.name)}")

    def _alter(self, added: Sequence[TableName], removed: Sequence[TableName]) -> None:
        main, alter = self._sessions.main, f"ALTER PUBLICATION {quote(self.name)}"
        with self._short_locks():
            main.rows(f"{alter} SET (publish = 'insert, update, delete, truncate')")
            if removed:
                main.rows(f"{alter} DROP TABLE {_listed(removed)}")
            if added:
                # What a transaction wrote before the table joined is never sent, and if it were
                # still open, the snapshot would miss it too.
                main.rows(f"LOCK TABLE {', '.join(quote(*t) for t in added)} IN SHARE MODE")
                main.rows(f"{alter} ADD TABLE {_listed(added)}")

    def _outwait_writers(self, tables: Sequence[TableName]) -> None:
        deadline, main = monotonic() + _WRITERS_SECONDS, self._sessions.main
        writers = set(main.rows(_WRITERS, name_arrays(tables)))
        while writers:
            if monotonic() > deadline:
                raise SourceUnavailable(f"An open transaction has written to the new {tables[0]}.")
            self._sessions.pause(0.05)
            writers &= set(main.rows(_WRITERS, name_arrays(tables)))

    def _shape(self, table: TableInfo) -> tuple[list[str] | None, str | None]:
        if not self.given or self._sessions.version < 15:
            return None, None
        rows = self._sessions.main.rows(
            "SELECT attnames::text[], rowfilter FROM pg_publication_tables"
            " WHERE pubname = %s AND schemaname = %s AND tablename = %s",
            [self.name, *table.name],
        )
        return (rows[0][0], rows[0][1]) if rows else (None, None)

    @contextmanager
    def _short_locks(self) -> Iterator[None]:
        """The application's writes can queue behind our wait for a lock, so that wait is short."""
        main = self._sessions.main
        try:
            with main.transaction():
                main.rows(f"SET LOCAL lock_timeout = {round(self._lock_timeout * 1000)}")
                yield
        except psycopg.errors.LockNotAvailable:
            raise SourceUnavailable(
                "Cannot publish a table while another session's transaction holds a lock on it."
            ) from None


def _listed(tables: Iterable[TableName]) -> str:
    return ", ".join(f"ONLY {quote(*table)}" for table in tables)
