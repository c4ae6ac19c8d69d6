"""Embedded change data capture: Debezium-format events from your database, in your process."""
