"""One PostgreSQL backlog, which each contender reads through its own copy of a slot."""

import time
from contextlib import contextmanager

from benchmarks.harness import consume
from benchmarks.shapes import USUAL
from cdc_engine.sources.postgres.connection import Server
from cdc_engine.sources.postgres.transport import Copy
from tests.postgres.connector import connector
from tests.support import debezium
from tests.support.helpers import wait_until

TABLES = "SELECT string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = 'public'"


class Backlog:
    def __init__(self, db, rows, shape=USUAL):
        self.db, self.rows, self.runs = db, rows, 0
        shape.prepare(db, rows)
        db.sql(f"CREATE PUBLICATION backlog FOR TABLE {db.value(TABLES)}")
        db.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [db.name])
        shape.write(db, rows)
        db.sql("VACUUM ANALYZE")
        db.sql("CHECKPOINT")

    def new_name(self):
        self.runs += 1
        return f"{self.db.name}_{self.runs}"

    @contextmanager
    def slot(self):
        name = self.new_name()
        self.db.sql("SELECT pg_copy_logical_replication_slot(%s, %s)", [self.db.name, name])
        yield name
        idle = "FROM pg_replication_slots WHERE slot_name = %s AND NOT active"
        wait_until(
            lambda: self.db.sql(f"SELECT pg_drop_replication_slot(slot_name) {idle}", [name])
        )

    def ours(self, run=consume, **options):
        with self.slot() as slot:
            given = {"slot": slot, "publication": "backlog"}
            options |= {"name": slot, "snapshot": "never", "source_options": given}
            return run(self.db.url, self.rows, **options)

    def our_snapshot(self, **options):
        return consume(self.db.url, self.rows, name=self.new_name(), **options)

    @contextmanager
    def connector(self, snapshot="no_data"):
        with self.slot() as slot:
            own = {"publication.name": "backlog", "slot.name": slot, "snapshot.mode": snapshot}
            yield connector(self.db) | own | {"schema.include.list": "public"}

    def debezium(self, snapshot="no_data", settings=None):
        with self.connector(snapshot) as properties:
            return debezium.count(properties | (settings or {}), self.rows)[0]

    def server_limit(self):
        """Messages read and thrown away."""
        with self.slot() as slot, Server(self.db.url).connect(replication="database") as connection:
            options = "proto_version '1', publication_names 'backlog'"
            stream = Copy(connection, f"START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})")
            seen, started = 0, None
            while seen < self.rows:
                messages = stream.receive()
                tags = [message[25:26] for message in messages]
                seen += tags.count(b"I") + tags.count(b"U")
                started = started or (seen and time.perf_counter())
                if sum(map(len, messages)) < 1 << 14:
                    time.sleep(0.001)
            rate = self.rows / (time.perf_counter() - started)
            connection.close()
            return rate
