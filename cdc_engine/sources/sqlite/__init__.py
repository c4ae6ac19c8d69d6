"""SQLite, by triggers that write to a change table."""

from cdc_engine.sources.sqlite.source import SQLiteSource

__all__ = ["SQLiteSource"]
