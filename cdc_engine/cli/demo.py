"""`cdc-engine demo`: a throwaway PostgreSQL, a few changes, and their events as they arrive."""

from __future__ import annotations

import psycopg

from cdc_engine import ChangeEvent, Engine
from cdc_engine.cli.throwaway import ThrowawayPostgres

_SET_UP = """
CREATE TABLE orders (id int PRIMARY KEY, customer text, total numeric(8, 2), status text);
ALTER TABLE orders REPLICA IDENTITY FULL;
INSERT INTO orders VALUES (1, 'north', 42.50, 'paid');
"""
_CHANGES = (
    "INSERT INTO orders VALUES (2, 'south', 19.90, 'new')",
    "UPDATE orders SET status = 'shipped' WHERE id = 1",
    "DELETE FROM orders WHERE id = 2",
)
_PATIENCE = 60


def demo() -> None:
    print("Starting a throwaway PostgreSQL...", flush=True)
    with ThrowawayPostgres() as server, psycopg.connect(server.url(), autocommit=True) as database:
        database.execute(_SET_UP)
        engine = Engine(server.url(), name="demo")
        events = []

        @engine.on_change("orders")
        def show(event: ChangeEvent) -> None:
            events.append(event)
            print(f"  op={event.op} table={event.table} key={event.key}")
            print(f"    before={event.before}\n    after={event.after}", flush=True)

        with engine:
            print("\nThe snapshot of existing rows", flush=True)
            engine.wait_caught_up(_PATIENCE)
            for change in _CHANGES:
                print(f"\n{change}", flush=True)
                database.execute(change)
                engine.wait_caught_up(_PATIENCE)
        print(f"\nThe last event as Debezium JSON\n{events[-1].to_json().decode()}")
    print("\nThe server is stopped and its files are removed.")
