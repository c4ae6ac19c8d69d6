"""A live total of the paid orders, exact through crashes. Needs `REPLICA IDENTITY FULL`."""

import os

import psycopg

from cdc_engine import Engine

URL = os.environ["DATABASE_URL"]
with psycopg.connect(URL) as setup:
    setup.execute("CREATE TABLE IF NOT EXISTS revenue AS SELECT 0::numeric AS total")

engine = Engine(URL, name="revenue")


def paid(order):
    return order["total"] if order and order["status"] == "paid" else 0


# Naming the columns makes the engine refuse a table that sends no old rows.
@engine.on_batch("orders", columns=["total", "status"])
def add_up(events):
    connection, change = engine.offsets.connection(), 0
    for event in events:
        if event.op == "t":
            connection.execute("UPDATE revenue SET total = 0")
            change = 0
        change += paid(event.after) - paid(event.before)
    connection.execute("UPDATE revenue SET total = total + %s", [change])


if __name__ == "__main__":
    engine.run()
