"""Drives a reader with no engine, for what only shows between its calls."""

from contextlib import closing, contextmanager

from cdc_engine.selection import Selection
from cdc_engine.sources.base import Capture, Context
from cdc_engine.sources.mysql import MySQLSource


@contextmanager
def opened(url, position=None, **options):
    """A reader of all the database's tables, from a position or from now."""
    with closing(MySQLSource(url, **options).connect(Context("test", "test"))) as reader:
        listing = reader.list_tables()
        selection = Selection.resolve(["*"], listing)
        tables = selection.among(listing)
        capture = Capture(selection, tables, frozenset(tables))
        reader.open(capture, position or reader.create(capture, None))
        yield reader


def read_items(reader):
    batch = reader.read(0.05)
    return batch.items if batch else []


def read_all(reader):
    mark, items = reader.mark(), []
    while not reader.reached(mark):
        items += read_items(reader)
    return items
