"""Text the customer when an order's status changes. Needs `REPLICA IDENTITY FULL` on orders."""

import json
import os
from urllib.request import Request, urlopen

from cdc_engine import DeadLetters, Engine, retry

engine = Engine(os.environ["DATABASE_URL"], name="sms", on_error=retry(5, then=DeadLetters()))


@engine.on_change("orders", ops="u", columns=["status"])
def text_the_customer(event):
    order = event.after
    message = {"to": order["phone"], "text": f"Order {order['id']} is now {order['status']}."}
    # After a crash an event can come again, with the same id, so the gateway sends it only once.
    headers = {"Content-Type": "application/json", "Idempotency-Key": event.id}
    urlopen(Request(os.environ["SMS_URL"], json.dumps(message).encode(), headers), None, 10).close()


if __name__ == "__main__":
    engine.run()
