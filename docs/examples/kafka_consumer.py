"""Handlers in a consumer group. Set KAFKA_URL as in kafka://host:9092, and start several."""

import os
import sys

from cdc_engine import ChangeEvent, Engine

engine = Engine(os.environ["KAFKA_URL"] + "/shop", name="billing")


@engine.on_change("orders")
def bill(event: ChangeEvent) -> None:
    print(event.op, event.after)


engine.run(until_caught_up="--until-caught-up" in sys.argv)
