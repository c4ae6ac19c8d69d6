"""A database's changes, to Kafka. Set DATABASE_URL, and KAFKA_URL as in kafka://host:9092."""

import os
import sys

from cdc_engine import Engine
from cdc_engine.sinks.kafka import KafkaSink

engine = Engine(os.environ["DATABASE_URL"], name="to_kafka", topic_prefix="shop")
engine.on_batch(KafkaSink(os.environ["KAFKA_URL"]))

engine.run(until_caught_up="--until-caught-up" in sys.argv)
