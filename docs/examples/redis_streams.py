"""A database's changes, to Redis Streams. Set DATABASE_URL and REDIS_URL."""

import os
import sys

from cdc_engine import Engine
from cdc_engine.sinks.redis import RedisStreamsSink

engine = Engine(os.environ["DATABASE_URL"], name="to_redis", topic_prefix="shop")
engine.on_batch(RedisStreamsSink(os.environ["REDIS_URL"], max_length=1_000_000))

engine.run(until_caught_up="--until-caught-up" in sys.argv)
