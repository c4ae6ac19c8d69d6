"""Keeps a copy of one database in another. A driver is imported when its URL is first used."""

from cdc_engine.sinks.replication.comparison import Comparison
from cdc_engine.sinks.replication.replica import TargetError
from cdc_engine.sinks.replication.replication import Replication

__all__ = ["Comparison", "Replication", "TargetError"]
