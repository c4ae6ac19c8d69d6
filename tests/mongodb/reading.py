"""Drives a reader directly, for what an engine would hide."""

from contextlib import closing, contextmanager

from cdc_engine.selection import Selection
from cdc_engine.sources.base import Capture, Context, Scan
from cdc_engine.sources.mongodb import MongoDBSource
from cdc_engine.tables import TableName
from tests.support.helpers import wait_until


class Reading:
    def __init__(self, reader, tables, position):
        self.reader = reader
        listing = reader.list_tables()
        selection = Selection.resolve(tables, listing)
        names = selection.among(listing)
        self.home = listing.home
        capture = Capture(selection, names, frozenset(names))
        reader.check(capture)
        self.position = position or reader.create(capture, None)
        reader.open(capture, self.position)

    def batches(self):
        """Those up to now."""
        mark, batches = self.reader.mark(), []

        def caught_up():
            while batch := self.reader.read(0.01):
                batches.append(batch)
                self.position = batch.position
            return self.reader.reached(mark)

        wait_until(caught_up)
        return batches

    def items(self):
        return [item for batch in self.batches() for item in batch.items]

    def scan(self, table, **options):
        return self.reader.scan(Scan(TableName(self.home, table), **options))


@contextmanager
def reading(url, tables=("*",), position=None, **options):
    with closing(MongoDBSource(url, **options).connect(Context("test", "shop"))) as reader:
        yield Reading(reader, tables, position)


@contextmanager
def failing(db, command, times=1, **behaviour):
    """Makes the server fail or delay the engine's next commands of a kind."""
    data = {"failCommands": [command], "appName": "cdc_engine", **behaviour}
    admin = db.client.admin
    before = admin.command("configureFailPoint", "failCommand", mode={"times": times}, data=data)

    def wait_for_hit():
        count = before["count"] + 1
        admin.command("waitForFailPoint", "failCommand", timesEntered=count, maxTimeMS=60_000)

    try:
        yield wait_for_hit
    finally:
        admin.command("configureFailPoint", "failCommand", mode="off")
