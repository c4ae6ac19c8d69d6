"""Change events from Kafka topics, ours or Debezium's, read in a consumer group."""

from cdc_engine.sources.kafka.source import KafkaSource

__all__ = ["KafkaSource"]
