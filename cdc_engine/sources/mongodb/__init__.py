"""MongoDB, from change streams."""

from cdc_engine.sources.mongodb.source import MongoDBSource

__all__ = ["MongoDBSource"]
