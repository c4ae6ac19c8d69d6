"""Slow work on Celery workers. Run this file, and `celery -A celery_fan_out worker`.

Workers take tasks side by side, so they keep no order. Use this for work that needs none.
"""

import os
from pathlib import Path

from celery import Celery

from cdc_engine import Engine

app = Celery("invoices", broker=os.environ["BROKER_URL"])
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True)
engine = Engine(os.environ["DATABASE_URL"], name="invoices")


@app.task(name="write_invoice")
def write_invoice(order):
    invoice = Path(os.environ["INVOICES"], f"{order['id']}.txt")
    invoice.write_text(f"{order['customer']} owes {order['total']}")


@engine.on_change("orders", ops="c")
def enqueue(event):
    """If the broker is down this raises, and the position stays before the event."""
    write_invoice.apply_async([event.to_dict(decimal="string")["after"]], task_id=event.id)


if __name__ == "__main__":
    engine.run()
