"""Two services, each with its own database and outbox, agree on an order or cancel it.

Each keeps its position in the other's outbox in its own database. So a step's writes, its reply and
that position commit together, and no step happens twice.
"""

import os

import psycopg

from cdc_engine.outbox import Outbox, Relay

SHOP, BANK = os.environ["SHOP_URL"], os.environ["BANK_URL"]
outbox = Outbox()
bank = Relay(SHOP, outbox, name="bank", offsets=BANK)
shop = Relay(BANK, outbox, name="shop", offsets=SHOP)


def place_order(order_id, customer, total):
    with psycopg.connect(SHOP) as connection:
        connection.execute(
            "INSERT INTO orders (id, customer, total, status) VALUES (%s, %s, %s, 'pending')",
            [order_id, customer, total],
        )
        outbox.send(connection, "order", order_id, "Placed", {"customer": customer, "total": total})


@bank.on_event("order", type="Placed")
def charge(message):
    connection = bank.offsets.connection()
    charged = connection.execute(
        "UPDATE accounts SET balance = balance - %(total)s"
        " WHERE customer = %(customer)s AND balance >= %(total)s",
        message.payload,
    ).rowcount
    outbox.send(connection, "payment", message.aggregate_id, "Paid" if charged else "Refused", {})


@shop.on_event("payment")
def settle(message):
    status = "paid" if message.type == "Paid" else "cancelled"
    query = "UPDATE orders SET status = %s WHERE id = %s"
    shop.offsets.connection().execute(query, [status, message.aggregate_id])


if __name__ == "__main__":
    with bank:
        shop.run()
