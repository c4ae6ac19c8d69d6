"""MySQL and MariaDB, read from the binary log."""

from cdc_engine.sources.mysql.source import MySQLSource

__all__ = ["MySQLSource"]
