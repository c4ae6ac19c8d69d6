"""Kafka's own options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.offsets import MemoryStore, OffsetStore
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.sources.kafka.cluster import Cluster
from cdc_engine.sources.kafka.reader import KafkaReader

_UNSAFE_UNLESS: Final = {"enable.auto.commit": ("false",), "auto.offset.reset": ("error",)}
_NEEDED: Final = {
    "enable.partition.eof": ("true",),
    "partition.assignment.strategy": ("cooperative-sticky",),
}


class KafkaSource(Source):
    """The topics `prefix.namespace.table`, from a URL such as `kafka://host:9092/prefix`.

    The engine's name is the consumer group. `config` goes to librdkafka.
    """

    kind = "kafka"
    has_snapshots = False
    has_transactions = False

    def __init__(self, url: str, config: Mapping[str, Any] | None = None) -> None:
        self.cluster = Cluster(url, config)
        self.cluster.forbid(_UNSAFE_UNLESS)
        self.cluster.forbid(_NEEDED, "the engine relies on its own value")
        self.cluster.forbid({"group.id": ()}, "the engine's name is the group")
        if not self.cluster.path:
            raise ConfigurationError(
                f"End the URL with the topics' prefix, as in {self.cluster}/shop. It is the "
                "producer's topic_prefix, or Debezium's topic.prefix."
            )
        self.lost_place: str | None = None  # Outlives the reader that found the gap.

    def __repr__(self) -> str:
        return f"KafkaSource({str(self.cluster)!r})"

    def connect(self, context: Context) -> Reader:
        return KafkaReader(self, context)

    def default_store(self) -> OffsetStore:
        # The group keeps the position, and a lease would let only one of its members work.
        return MemoryStore()

    def describe_position(self, position: Json) -> str:
        return ",".join(f"{place}@{offset}" for place, offset in sorted(position["next"].items()))
