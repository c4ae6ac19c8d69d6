"""PostgreSQL 14 to 18, through logical replication with the built-in pgoutput plugin."""

from cdc_engine.sources.postgres.source import PostgresSource

__all__ = ["PostgresSource"]
