"""Builds an engine from a Debezium connector's configuration."""

from cdc_engine.debezium.config.build import engine_from

__all__ = ["engine_from"]
