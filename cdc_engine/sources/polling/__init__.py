"""Tables and views of any SQL database, by asking for the rows past a timestamp or a key."""

from cdc_engine.sources.polling.source import PollingSource

__all__ = ["PollingSource"]
