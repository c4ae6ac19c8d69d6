"""Batch handlers that write events somewhere else. Each module imports its own driver."""
