"""Finds every fault in the set-up before anything is created, each with its fix."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Final

from cdc_engine.sources.postgres.catalog import name_arrays
from cdc_engine.sources.postgres.connection import MayNotReplicate, quote
from cdc_engine.sources.postgres.publication import Publication
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.sources.postgres.slot import Slot
from cdc_engine.tables import TableName

_OLDEST_VERSION: Final = 14
_WANTED: Final = """
  FROM unnest(%s::name[], %s::name[]) w(schema, name)
  JOIN pg_namespace n ON n.nspname = w.schema
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = w.name
"""
_ACCESS: Final = f"""
SELECT w.schema::text, w.name::text, c.relkind::text, c.relpersistence::text,
       pg_has_role(c.relowner, 'USAGE'), pg_get_userbyid(c.relowner)::text,
       has_schema_privilege(n.oid, 'USAGE'), has_any_column_privilege(c.oid, 'SELECT'),
       row_security_active(c.oid),
       c.relreplident <> 'f' AND (c.reltoastrelid <> 0 OR c.relkind = 'p')
{_WANTED}
"""
_IDENTITIES: Final = f"""
SELECT w.schema::text, w.name::text, c.relreplident::text, ln.nspname::text, l.relname::text,
       l.relreplident::text, l.relkind = 'f' OR l.relpersistence <> 'p', i.indexrelid IS NOT NULL,
       ARRAY(SELECT attgenerated::text FROM pg_attribute
              WHERE attrelid = l.oid AND attgenerated <> '' AND NOT attisdropped
                AND (l.relreplident = 'f' OR attnum = ANY (i.indkey)))
{_WANTED}
 CROSS JOIN LATERAL (
       SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid) WHERE isleaf) part
  JOIN pg_class l ON l.oid = part.oid JOIN pg_namespace ln ON ln.oid = l.relnamespace
  LEFT JOIN pg_index i ON i.indrelid = l.oid AND i.indimmediate AND i.indisvalid
   AND CASE l.relreplident WHEN 'i' THEN i.indisreplident WHEN 'd' THEN i.indisprimary END
 WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
"""
_IDLE_SLOTS: Final = """
SELECT slot_name::text, pg_size_pretty(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                                            ELSE pg_current_wal_lsn() END - restart_lsn)
  FROM pg_replication_slots WHERE slot_type = 'logical' AND NOT active ORDER BY 1
"""
_SHORT_RETENTION_MEGABYTES: Final = 1024
_NAME_IT: Final = "pass PostgresSource(url, publication=...), or --publication to a command."
_KINDS: Final = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}


class Checks:
    def __init__(self, sessions: Sessions, slot: Slot, publication: Publication) -> None:
        self._sessions = sessions
        self._main = sessions.main
        self._slot = slot
        self._publication = publication
        self._role = quote(self._main.info.user)

    def server(self) -> Iterator[str]:
        if self._sessions.version < _OLDEST_VERSION:
            yield f"PostgreSQL {self._sessions.version} is too old. Upgrade to 14 or later."
            return
        if (level := self._main.value("SHOW wal_level")) != "logical":
            yield (
                f"wal_level is {level!r}. Run: ALTER SYSTEM SET wal_level = logical; then restart "
                "the server. On a managed host, turn on its logical replication setting."
            )
        if self._main.value("SHOW max_wal_senders") == "0":
            yield "Run: ALTER SYSTEM SET max_wal_senders = 10; then restart the server."
        else:
            yield from self._replication_login()
        yield from self.synchronous_standby()
        yield from self._slot_faults()
        yield from self._publication_faults()

    def synchronous_standby(self) -> Iterator[str]:
        names = self._main.value("SHOW synchronous_standby_names")
        if {"*", self._sessions.application_name.lower()} & set(
            re.split(r'[\s,()"]+', names.lower())
        ):
            yield (
                f"synchronous_standby_names is {names!r}, which would make every commit wait for "
                "this engine. List the real standbys by name: ALTER SYSTEM SET "
                "synchronous_standby_names = 'standby_name'; SELECT pg_reload_conf();"
            )

    def tables(self, tables: Sequence[TableName], scanned: Collection[TableName]) -> Iterator[str]:
        published = self._publication.tokens()
        is_new = self._slot.info() is None
        for row in self._main.rows(_ACCESS, name_arrays(tables)):
            table, kind, persistence, owned, owner = TableName(*row[:2]), *row[2:6]
            may_use, may_select, filtered, refetched = row[6:]
            sql = quote(*table)
            if kind in _KINDS:
                yield f"{table} is {_KINDS[kind]}, which has no log. Name the tables behind it."
                continue
            if persistence != "p":
                yield f"{table} is unlogged. Run: ALTER TABLE {sql} SET LOGGED;"
            if table not in published and self._publication.given:
                # With a slot, this may be a gap instead, which the stored state will tell.
                yield from [self._publication.lacks(table)] if is_new else []
            elif table not in published and not owned:
                yield (
                    f"Only its owner can publish {table}. Run: GRANT {quote(owner)} TO "
                    f"{self._role}; or have the owner create a publication, and {_NAME_IT}"
                )
            if table in scanned or refetched:
                if not may_use:
                    yield f"Run: GRANT USAGE ON SCHEMA {quote(table.namespace)} TO {self._role};"
                if not may_select:
                    yield f"{table} cannot be read. Run: GRANT SELECT ON {sql} TO {self._role};"
                if filtered:
                    yield (
                        f"Row security hides rows of {table}. Run: ALTER ROLE "
                        f"{self._role} BYPASSRLS;"
                    )
        yield from self.identities(tables)

    def identities(self, tables: Sequence[TableName]) -> Iterator[str]:
        """Publishing a table with no replica identity makes the application's updates fail."""
        query = "SELECT pubupdate OR pubdelete FROM pg_publication WHERE pubname = %s"
        if self._main.value(query, [self._publication.name]) is False:
            return
        for row in self._main.rows(_IDENTITIES, name_arrays(tables)):
            root, root_identity, table = TableName(*row[:2]), row[2], TableName(*row[3:5])
            identity, unlogged, has_index, generated = row[5:]
            full = f"ALTER TABLE {quote(*table)} REPLICA IDENTITY FULL;"
            if unlogged:
                yield (
                    f"{table}, a partition of {root}, has no log. Make it an ordinary logged table."
                )
            elif identity != "f" and root_identity == "f":
                yield f"{root} logs whole old rows, but its partition {table} does not. Run: {full}"
            elif identity != "f" and not has_index:
                yield (
                    f"{table} has no replica identity, so publishing it would make UPDATE and "
                    f"DELETE on it fail. Add a primary key that is not deferrable, or run: {full}"
                )
            elif self._sessions.version >= 18 and "v" in generated:
                yield (
                    f"The replica identity of {table} has a virtual column, so publishing it would "
                    f"make UPDATE fail. Run: ALTER TABLE {quote(*table)} REPLICA IDENTITY DEFAULT;"
                )
            elif self._sessions.version < 18 and generated and identity != "f":
                yield f"The key of {table} is generated, and is not sent. Run: {full}"

    def advice(self) -> Iterator[str]:
        for name, retained in self._main.rows(_IDLE_SLOTS):
            yield (
                f"Nothing reads the slot {name!r}, which holds back "
                f"{retained or '0 bytes'} of WAL. If "
                f"it is abandoned, run: SELECT pg_drop_replication_slot('{name}');"
            )
        query = "SELECT setting::bigint FROM pg_settings WHERE name = 'max_slot_wal_keep_size'"
        if 0 <= (megabytes := self._main.value(query)) < _SHORT_RETENTION_MEGABYTES:
            yield (
                f"A slot is invalidated once it is {megabytes} MB behind. Run: ALTER SYSTEM SET "
                "max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();"
            )

    def _replication_login(self) -> Iterator[str]:
        try:
            _ = self._slot.system
        except MayNotReplicate:
            yield (
                f"The role may not replicate. Run: ALTER ROLE {self._role} REPLICATION; or on "
                f"Amazon RDS: GRANT rds_replication TO {self._role};"
            )

    def _slot_faults(self) -> Iterator[str]:
        info, name = self._slot.info(), self._slot.name
        if info and not info.fits:
            yield f"The slot {name!r} is not a pgoutput slot of this database. Name another."
        if not info and not self._slot.given:
            limit, used = self._main.rows(
                "SELECT current_setting('max_replication_slots')::int, count(*) FROM "
                "pg_replication_slots"
            )[0]
            if used >= limit:
                yield (
                    f"All {limit} replication slots are taken. Drop an unused one, or run: ALTER "
                    f"SYSTEM SET max_replication_slots = {limit + 10}; then restart the server."
                )

    def _publication_faults(self) -> Iterator[str]:
        name, database = self._publication.name, quote(self._main.info.dbname)
        if self._slot.on_standby and (self._sessions.version < 16 or not self._publication.given):
            yield (
                "The server is a read-only standby. Connect to the primary; or, from "
                "PostgreSQL 16, "
                f"create a publication there, and {_NAME_IT}"
            )
        elif self._publication.exists():
            return
        elif self._publication.given:
            yield (
                f"There is no publication {name!r}. Run: CREATE PUBLICATION "
                f"{quote(name)} FOR TABLE "
                "...; before its slot is created, or leave out publication=."
            )
        elif not self._main.value("SELECT has_database_privilege(current_database(), 'CREATE')"):
            yield (
                "The role may not create a publication. Run: GRANT CREATE ON DATABASE "
                f"{database} TO {self._role}; or, to read an existing one, {_NAME_IT}"
            )
