"""The change table, its readers and its triggers, all shared by every name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.sources.postgres import partitions
from cdc_engine.sources.postgres.catalog import name_arrays
from cdc_engine.sources.postgres.connection import Connection, quote
from cdc_engine.sources.postgres.sessions import VALUE_SETTINGS
from cdc_engine.sources.unlogged import EPHEMERAL_SECONDS, new_token
from cdc_engine.tables import TableName

FORMAT: Final = 1
CHANNEL: Final = "cdc_engine_changes"

# Triggers fire in the order of their names, and another's writes must not be recorded before ours.
_TRIGGERS: Final = {
    "0_cdc_engine": "AFTER INSERT OR UPDATE OR DELETE ON {} FOR EACH ROW",
    "0_cdc_engine_truncate": "AFTER TRUNCATE ON {}",
}
_SETTINGS: Final = " ".join(f"SET {name} = {value}" for name, value in VALUE_SETTINGS.items())
# The function names no column, so migrations never break it. A transaction that has notified
# cannot be prepared, so where that is allowed the reader relies on its timer.
_CREATE: Final = f"""
CREATE TABLE IF NOT EXISTS cdc_engine.readers (
    name text PRIMARY KEY, token text NOT NULL, tables oid[] NOT NULL, handled pg_snapshot NOT NULL,
    expires timestamptz, format int NOT NULL);
CREATE TABLE cdc_engine.changes (
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(), id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(), relation oid NOT NULL, op "char" NOT NULL,
    columns json, old text, new text, PRIMARY KEY (xid, id));
CREATE OR REPLACE FUNCTION cdc_engine.capture() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp {_SETTINGS}
AS $$ BEGIN
    INSERT INTO cdc_engine.changes (relation, op, columns, old, new)
    SELECT coalesce(pg_partition_root(TG_RELID)::oid, TG_RELID), left(TG_OP, 1),
           array_to_json(ARRAY(
               SELECT ARRAY[attname::text, atttypid::text, atttypmod::text] FROM pg_attribute
                WHERE attrelid = TG_RELID AND attnum > 0 AND NOT attisdropped ORDER BY attnum)),
           OLD::text, NEW::text;
    IF current_setting('max_prepared_transactions') = '0' THEN NOTIFY {CHANNEL}; END IF;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION cdc_engine.capture FROM PUBLIC
"""
# Disabling a trigger, even for a moment, changes its row's xmin.
_TOKENS: Final = f"""
SELECT n.nspname::text, c.relname::text, c.oid,
       ARRAY(SELECT t.xmin::text FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgenabled = 'A'
                AND t.tgname = ANY(%s) ORDER BY t.tgname), {partitions.FILES}
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
 WHERE (n.nspname, c.relname) IN (SELECT * FROM unnest(%s::name[], %s::name[]))
"""
_UNWANTED: Final = """
SELECT tgname::text, tgrelid::regclass::text FROM pg_trigger
 WHERE tgfoid = 'cdc_engine.capture'::regproc AND tgparentid = 0
   AND NOT EXISTS (SELECT FROM cdc_engine.readers WHERE tgrelid = ANY(tables))
"""
_PRUNE: Final = """
DELETE FROM cdc_engine.changes
 WHERE xid < (SELECT pg_snapshot_xmax(handled) FROM cdc_engine.readers ORDER BY 1 LIMIT 1)
   AND NOT EXISTS (SELECT FROM cdc_engine.readers WHERE NOT pg_visible_in_snapshot(xid, handled))
"""
_FORGET: Final = "DELETE FROM cdc_engine.readers WHERE name = %s OR expires < now()"
_EXPIRY: Final = f"CASE WHEN %s THEN now() + interval '{EPHEMERAL_SECONDS} s' END"


class Registry:
    def __init__(self, connection: Connection, name: str, ephemeral: bool) -> None:
        self._connection = connection
        self._rows = connection.rows
        self._name = f"/{new_token()}" if ephemeral else name
        self._ephemeral = ephemeral

    def entry(self) -> tuple[str, list[int], str] | None:
        """This reader's token, its tables, and the snapshot that it has handled."""
        if not self._exists():
            return None
        if self._rows(f"SELECT 1 FROM cdc_engine.readers WHERE format > {FORMAT}"):
            raise ConfigurationError("A newer cdc_engine made this change table. Upgrade this one.")
        query = "SELECT token, tables, handled::text FROM cdc_engine.readers WHERE name = %s"
        return next(iter(self._rows(query, [self._name])), None)

    def register(self, tables: Sequence[TableName]) -> tuple[str, str]:
        """Returns the token, and a snapshot that the triggers miss nothing after."""
        token = new_token()
        with self._alone():
            if not self._exists():
                if not self._connection.value("SELECT to_regnamespace('cdc_engine')"):
                    self._rows("CREATE SCHEMA cdc_engine")
                self._rows(_CREATE)
            self._rows(_FORGET, [self._name])
            self._rows(
                "INSERT INTO cdc_engine.readers"
                f" VALUES (%s, %s, '{{}}', pg_current_snapshot(), {_EXPIRY}, {FORMAT})",
                [self._name, token, self._ephemeral],
            )
        self.follow(tables)
        return token, self._connection.value("SELECT pg_current_snapshot()::text")

    def follow(self, tables: Sequence[TableName]) -> dict[TableName, Json]:
        """Returns each table's id, its triggers' versions, and any partitions' files."""
        found, entry = self._tokens(tables), self.entry()
        oids = sorted(token[0] for token in found.values())
        if entry and entry[1] != oids:
            query = "UPDATE cdc_engine.readers SET tables = %s::oid[] WHERE name = %s"
            with self._alone():
                self._rows(query, [oids, self._name])
                self._remove_unwanted()
        bare = [table for table, token in found.items() if len(token[1]) < len(_TRIGGERS)]
        for table in bare:
            with self._alone():  # One table at a time, so that no writer waits for another's lock.
                if len(self._tokens([table]).get(table, [0, []])[1]) < len(_TRIGGERS):
                    self._install(quote(*table))
        return self._tokens(tables) if bare else found

    def prune(self, handled: str) -> None:
        with self._alone():
            query = f"UPDATE cdc_engine.readers SET handled = %s, expires = {_EXPIRY}"
            self._rows(f"{query} WHERE name = %s", [handled, self._ephemeral, self._name])
            self._rows("DELETE FROM cdc_engine.readers WHERE expires < now()")
            self._rows(_PRUNE)

    def remove(self) -> None:
        with self._alone():
            if not self._exists():
                return
            self.entry()  # Refuses a newer format.
            self._rows(_FORGET, [self._name])
            self._rows(_PRUNE)
            self._remove_unwanted()
            if not self._rows("SELECT 1 FROM cdc_engine.readers"):
                self._rows("DROP FUNCTION cdc_engine.capture")
                self._rows("DROP TABLE cdc_engine.changes, cdc_engine.readers")

    def _install(self, table: str) -> None:
        for name, event in _TRIGGERS.items():
            self._rows(
                f"CREATE OR REPLACE TRIGGER {quote(name)} {event.format(table)}"
                " EXECUTE FUNCTION cdc_engine.capture();"
                f" ALTER TABLE {table} ENABLE ALWAYS TRIGGER {quote(name)}"
            )

    def _remove_unwanted(self) -> None:
        for trigger, table in self._rows(_UNWANTED):
            self._rows(f"DROP TRIGGER {quote(trigger)} ON {table}")

    def _tokens(self, tables: Sequence[TableName]) -> dict[TableName, Json]:
        return partitions.tokens(self._rows(_TOKENS, [list(_TRIGGERS), *name_arrays(tables)]))

    def _exists(self) -> bool:
        return bool(self._connection.value("SELECT to_regclass('cdc_engine.changes')"))

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Writers queue behind a waiting lock on their table, so that wait is short."""
        with self._connection.transaction():
            self._rows("SELECT pg_advisory_xact_lock(hashtext('cdc_engine.offsets'))")
            self._rows("SET LOCAL lock_timeout = '500ms'")
            yield
