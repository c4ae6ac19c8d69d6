"""Records what this version stores: `python -m tests.formats.record FOLDER`.

Released samples never change. A new format gets a new folder beside `1/`.
"""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import bson.json_util
import orjson
import redis

from cdc_engine import Engine
from cdc_engine.dead_letters import DeadLetters
from cdc_engine.offsets import MemoryStore, store_from_url
from cdc_engine.sinks.kafka import KafkaSink
from cdc_engine.sinks.replication import Replication
from cdc_engine.sources.polling import PollingSource
from tests.kafka.broker import Broker
from tests.postgres.server import binaries
from tests.support import servers
from tests.support.database import all_kinds
from tests.support.helpers import PATIENCE, drain
from tests.support.redis import redis_url

NAME = "sample"
KINDS = all_kinds()
ORDERS = """
CREATE TABLE orders (id int PRIMARY KEY, total numeric(5, 2), at timestamptz, ip inet, doc jsonb);
ALTER TABLE orders REPLICA IDENTITY FULL;
INSERT INTO orders VALUES (1, 9.90, '2024-02-29 12:00Z', '192.0.2.1', '{"n": 1.10}');
"""


def run_until(source, store, key):
    """The state after a clean stop behind the event with that key."""
    engine = Engine(source, name=NAME, offsets=store)
    engine.on_change("items")(lambda event: key in event.key.values() and engine.stop())
    engine.on_schema_change(lambda change: None)
    engine.run(timeout=PATIENCE)
    return store.load(NAME)


def sqlite_dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def postgres_dump(db, *options):
    command = [binaries() / "pg_dump", "--no-owner", "--column-inserts", *options]
    text = subprocess.check_output([*command, db.server.url(db.name)], text=True)
    noise = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
    return "".join(f"{line}\n" for line in text.splitlines() if line and not line.startswith(noise))


def write_states(folder, kind, states):
    (folder / "states" / f"{kind}.jsonl").write_bytes(b"\n".join(states) + b"\n")


def states_of(db):
    """One state from inside a resumed snapshot, and then one from inside a transaction."""
    store = MemoryStore()
    db.create("items")
    if db.url.startswith(("mysql", "mariadb")):
        db.sql("ALTER TABLE items MODIFY n decimal(5, 2) unsigned, MODIFY body enum('text')")
    db.insert("items", [1, 2, 3])
    run_until(db.url, store, 1)
    db.insert("items", [4, 5, 6])
    yield run_until(db.url, store, 2)
    drain(db.url, NAME, tables=["items"], offsets=store)
    db.insert("items", [7, 8, 9])
    yield run_until(db.url, store, 8)


def record_source(folder, kind):
    with KINDS[kind]() as db:
        states = states_of(db)
        in_snapshot = next(states)
        if kind == "triggers-sqlite":
            (folder / "triggers-sqlite-in-snapshot.sql").write_text(sqlite_dump(db.path))
        write_states(folder, kind, [in_snapshot, *states])
        if kind.startswith("triggers"):
            db.update("items", 1, n=1, body="ü")
            db.update("items", 2, id=20)
            db.delete("items", 3)
            dump = sqlite_dump(db.path) if kind == "triggers-sqlite" else postgres_dump(db)
            (folder / f"{kind}.sql").write_text(dump)


def record_polling(folder):
    with KINDS["triggers-sqlite"]() as db:
        store, source = MemoryStore(), PollingSource(db.url, increasing="id", window=0.01)
        db.create("items")
        db.insert("items", [1, 2, 3])
        states = [run_until(source, store, 2)]
        db.insert("items", range(4, 10))
        write_states(folder, "polling", [*states, run_until(source, store, 8)])


def record_kafka(folder):
    with KINDS["postgres"]() as db, Broker() as broker:
        db.sql(ORDERS)
        db.create("items")
        db.insert("items", range(1, 10))
        for table in ("items", "orders"):
            broker.create(f"shop.public.{table}")
        KafkaSink(broker.url)(drain(db.url, "shop"))
        write_states(folder, "kafka", [run_until(broker.source(), MemoryStore(), 8)])
        (record,) = broker.records("shop.public.orders")
        headers = {name: value.decode() for name, value in record.headers.items()}
        sent = {"key": record.key.decode(), "value": record.value.decode(), "headers": headers}
        (folder / "kafka-record.json").write_bytes(orjson.dumps(sent) + b"\n")


def record_stores(folder, scratch):
    """Each holds the same state, and a lease that was released."""
    state = (folder / "states" / "postgres.jsonl").read_bytes().splitlines()[1]

    def fill(url):
        with closing(store_from_url(url)) as store:
            store.save(NAME, state)
            store.save(f"{NAME}/lease", b"")
            store.save(f"{NAME}/dead/bytes", b"\0\xff")

    folder /= "stores"
    fill(f"file://{scratch}/offsets.json")
    fill(f"sqlite:///{scratch}/offsets.db")
    for name in ("offsets.json", "offsets.db-lease"):
        shutil.copy(scratch / name, folder)
    shutil.copytree(scratch / "offsets.json.d", folder / "offsets.json.d")
    (folder / "sqlite.sql").write_text(sqlite_dump(scratch / "offsets.db"))

    with KINDS["postgres"]() as db:
        fill(db.url)
        (folder / "postgres.sql").write_text(postgres_dump(db))

    with KINDS["mariadb-stock"]() as db:
        db.sql("CREATE DATABASE shop")
        fill(db.server.url("shop"))
        lines = [db.sql("SHOW CREATE TABLE cdc_engine.offsets")[0][1]]
        for name, version, value in db.sql("SELECT * FROM cdc_engine.offsets"):
            row = f"'{name.decode()}', '{version}', x'{value.hex()}'"
            lines.append(f"INSERT INTO offsets (name, version, state) VALUES ({row})")
        (folder / "mysql.sql").write_text(";\n".join(lines) + ";\n")

    with KINDS["mongodb"]() as db:
        fill(db.url)
        documents = list(db.client.cdc_engine.offsets.find())
        (folder / "mongodb.json").write_text(bson.json_util.dumps(documents, indent=2) + "\n")

    fill(redis_url())
    with redis.Redis.from_url(redis_url(), encoding="latin-1", decode_responses=True) as client:
        hashes = {key: client.hgetall(key) for key in sorted(client.keys())}
    (folder / "redis.json").write_bytes(orjson.dumps(hashes, option=orjson.OPT_INDENT_2) + b"\n")


def record_request(folder):
    with KINDS["postgres"]() as db:
        store = MemoryStore()
        db.create("items")
        Engine(db.url, name=NAME, offsets=store).snapshot("items", where={"id": [1, 2]})
        (folder / "requests.json").write_bytes(store.load(f"{NAME}/requests") + b"\n")


def with_every_handler(engine, call):
    """Registers a handler of each kind, under the name of that kind."""
    decorators = {
        "change": engine.on_change("orders", ops="u"),
        "batch": engine.on_batch("orders", ops="r"),
        "transaction": engine.on_transaction("orders", ops="d"),
        "snapshot": engine.on_snapshot,
        "schema": engine.on_schema_change,
        "message": engine.on_message("audit"),
    }
    for kind, register in decorators.items():

        def handler(argument, kind=kind):
            call(kind, argument)

        handler.__module__, handler.__name__, handler.__qualname__ = "app", kind, kind
        register(handler)
    return engine


def record_dead_letters(folder):
    with KINDS["postgres"]() as db:
        store = MemoryStore()
        engine = Engine(db.url, name=NAME, offsets=store, on_error=DeadLetters())
        with_every_handler(engine, lambda kind, argument: 1 / 0)
        db.sql(ORDERS)
        engine.run(until_caught_up=True, timeout=PATIENCE)
        db.sql("UPDATE orders SET total = 1")
        db.sql("SELECT pg_logical_emit_message(true, 'audit', 'hello')")
        db.sql("ALTER TABLE orders ADD note text; DELETE FROM orders")
        engine.run(until_caught_up=True, timeout=PATIENCE)
        keys = sorted(key for key in store._records if "/dead/" in key)
        lines = [b"%s %s\n" % (key.encode(), store.load(key)) for key in keys]
        (folder / "dead-letters.txt").write_bytes(b"".join(lines))


def record_replication(folder, scratch):
    """A target in the middle of a second snapshot, which has yet to sweep row 3."""
    with KINDS["postgres"]() as db:
        target = f"sqlite:///{scratch}/copy.db"
        db.create("items")
        db.insert("items", [1, 2, 3])
        Replication(db.url, target, name=NAME).run(until_caught_up=True, timeout=PATIENCE)
        Replication(db.url, target, name=NAME).drop()
        db.delete("items", 3)

        def stop(event):
            copy.stop()
            return event

        copy = Replication(db.url, target, name=NAME, transforms=stop)
        copy.run(timeout=PATIENCE)
        (folder / "replication-target.sql").write_text(sqlite_dump(scratch / "copy.db"))


def main(folder):
    for part in ("states", "stores"):
        (folder / part).mkdir(parents=True)
    with servers.running, tempfile.TemporaryDirectory() as scratch:
        record_request(folder)
        record_dead_letters(folder)
        record_replication(folder, Path(scratch))
        record_kafka(folder)
        record_polling(folder)
        for kind in reversed(KINDS):
            record_source(folder, kind)
        record_stores(folder, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
