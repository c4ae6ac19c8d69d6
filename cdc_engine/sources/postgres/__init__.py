"""PostgreSQL 14 to 18, through logical replication with the built-in pgoutput plugin."""

from cdc_engine.sources.postgres.source import PostgresSource
from cdc_engine.sources.postgres.triggers.source import PostgresTriggerSource

__all__ = ["PostgresSource", "PostgresTriggerSource"]
