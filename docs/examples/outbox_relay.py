"""An order and its announcement commit together, and a relay delivers the announcement."""

import os

import psycopg

from cdc_engine.outbox import Outbox, Relay

URL = os.environ["DATABASE_URL"]
outbox = Outbox()
relay = Relay(URL, outbox, name="outbox")


def place_order(order_id, total):
    with psycopg.connect(URL) as connection:
        connection.execute("INSERT INTO orders (id, total) VALUES (%s, %s)", [order_id, total])
        outbox.send(connection, "order", order_id, "OrderPlaced", {"total": total})


@relay.on_event("order")
def publish(message):
    print(message.topic, message.aggregate_id, message.type, message.payload)


if __name__ == "__main__":
    relay.run()
