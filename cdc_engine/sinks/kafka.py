"""Debezium's topics, keys, headers and tombstones, on Kafka."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, Final

from cdc_engine.commits import Op
from cdc_engine.debezium.connect import schema_prefix
from cdc_engine.errors import CDCError, ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.sinks.records import Encoder
from cdc_engine.sources.kafka.cluster import TIMEOUT, Cluster

_DEFAULTS: Final = {
    "enable.idempotence": True,
    # Java's, so that a key stays where Debezium put it. Records with no key share one partition.
    "partitioner": "murmur2",
    "compression.type": "lz4",
    "delivery.timeout.ms": 30_000,
    "queue.buffering.max.kbytes": 64 << 10,
}
_UNSAFE_UNLESS: Final = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "transactional.id": (),
}


class KafkaSink:
    """A batch handler that returns once the brokers have acknowledged every record.

    `config` goes to librdkafka. `modes` are `decimal=`, `time=` and `binary=`.
    """

    def __init__(
        self,
        url: str,
        config: Mapping[str, Any] | None = None,
        *,
        schema: bool = False,
        tombstones: bool = True,
        **modes: str,
    ) -> None:
        self._cluster = Cluster(url, config)
        self._cluster.forbid(_UNSAFE_UNLESS)
        if str(self._cluster.config.get("enable.idempotence")).lower() in ("false", "f", "0"):
            # The client's retry would land behind newer changes. The engine's repeats those too.
            self._cluster.config["message.send.max.retries"] = self._cluster.config["retries"] = 0
        self._encoder = Encoder(schema, tombstones, modes)
        self._producer: Any = None
        self._topics: dict[str, str] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"KafkaSink({str(self._cluster)!r})"

    def __call__(self, events: Sequence[ChangeEvent]) -> None:
        from confluent_kafka import KafkaException, Producer

        if isinstance(events, ChangeEvent):
            events = [events]
        failures: list[tuple[Any, str]] = []

        def delivered(error: Any, message: Any) -> None:
            if error:
                failures.append((error, message.topic()))

        with self._lock:  # A flush serves every thread's callbacks, so batches take turns.
            producer = self._producer
            if producer is None:
                producer = self._producer = self._cluster.client(Producer, _DEFAULTS)
            topic = ""
            try:
                for event in events:
                    if event.op is Op.TRUNCATE and event.shape.key:
                        topic = self._topic_for(event.topic)
                        _refuse_unordered_truncate(producer, topic)
                for name, key, value, headers in self._encoder.records(events):
                    topic = self._topic_for(name)
                    options = {"key": key, "headers": headers, "on_delivery": delivered}
                    try:
                        producer.produce(topic, value, **options)
                    except BufferError:
                        producer.flush()
                        if failures:
                            break
                        producer.produce(topic, value, **options)
            except KafkaException as error:
                failures.append((error.args[0], topic))
            finally:
                producer.flush()
            if failures:
                self._producer = None  # After a fatal error it would refuse every record.
                failure, topic = failures[0]
                raise CDCError(f"A record for {topic} was not stored: {self._explain(failure)}")

    def _topic_for(self, name: str) -> str:
        if name not in self._topics:
            topic = schema_prefix(name)
            if other := next((n for n, taken in self._topics.items() if taken == topic), None):
                raise ConfigurationError(
                    f"{other} and {name} would share the topic {topic}, where their keys would "
                    "collide. Give one another topic, with the transform route()."
                )
            self._topics[name] = topic
        return self._topics[name]

    def _explain(self, error: Any) -> str:
        said = str(self._cluster.explain(error))
        if error.name() == "MSG_SIZE_TOO_LARGE":
            return f"{said}. Raise message.max.bytes in config=, and the topic's max.message.bytes."
        if error.name() in ("_MSG_TIMED_OUT", "_UNKNOWN_TOPIC", "UNKNOWN_TOPIC_OR_PART"):
            return f"{said}. Check that the brokers are up, and that the topic exists."
        return said


def _refuse_unordered_truncate(producer: Any, topic: str) -> None:
    """Readers would apply it before or after the rows of other partitions, by chance."""
    if len(producer.list_topics(topic, TIMEOUT).topics[topic].partitions) > 1:
        raise ConfigurationError(
            f"A truncate cannot be ordered with the rows of {topic}, which has several "
            'partitions. Give the topic one partition, or register the sink with ops="crud" and '
            "tell its readers of truncates in another way."
        )
