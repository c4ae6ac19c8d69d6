"""Reads the statements in the log, as far as they change which columns a table has.

The server has already accepted each of them, so what cannot matter is skipped unread.
"""
