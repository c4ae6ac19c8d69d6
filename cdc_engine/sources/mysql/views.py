"""A consistent view of the data, and the place in the log that it corresponds to. It takes no lock.

MariaDB tells that place. On MySQL it lies between the ends of the log just before and just after
the view was opened. The view holds a prefix of the transactions in that window, and the rows that
they changed show which.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, Final

from cdc_engine.commits import Commit
from cdc_engine.errors import DecodeError, PositionLost
from cdc_engine.events import ChangeEvent, Row
from cdc_engine.sources.base import BATCH_BYTES
from cdc_engine.sources.mysql import decoder, keys
from cdc_engine.sources.mysql.catalog import Catalog
from cdc_engine.sources.mysql.connection import Connection, quoted
from cdc_engine.sources.mysql.decoder import Group
from cdc_engine.sources.mysql.definitions import Definition
from cdc_engine.sources.mysql.positions import Place, Point
from cdc_engine.sources.mysql.server import Server
from cdc_engine.sources.mysql.shapes import Shapes, selected
from cdc_engine.sources.mysql.sql.statements import Truncate
from cdc_engine.sources.mysql.tracker import effects_in, parse_table_map, reshaped_in
from cdc_engine.tables import TableName

_LARGEST_WINDOW_BYTES: Final = 32 * BATCH_BYTES
_KEYS_PER_QUERY: Final = 500
_NO_COMMIT: Final = Commit(0)

Key = tuple[Any, ...]


class Unsettled(Exception):
    """This window does not show what the view holds. Another view's may."""


def select_from(table: TableName, definition: Definition) -> str:
    return f"SELECT {', '.join(map(selected, definition.columns))} FROM {quoted(table)}"


class View:
    def __init__(
        self, server: Server, catalog: Catalog, shapes: Shapes, connection: Connection, brief: bool
    ) -> None:
        """A brief view is never stored, so it needs no GTIDs."""
        self.connection = connection
        self._server = server
        self._catalog = catalog
        self._shapes = shapes
        connection.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        low = server.visible_head()
        gtids = None if brief or server.mariadb else server.logged_gtids()
        connection.query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        if server.mariadb:
            low = self._high = server.snapshot_place(connection)
            gtids = None if brief else server.mariadb_gtids_at(low)
        else:
            self._high = server.head()
        connection.query("SAVEPOINT unlocked")
        self.low = Point(server.identity, low, gtids)
        """The view holds at least all before this."""
        self.is_exact = low == self._high

    def hold(self, table: TableName) -> None:
        """Keeps the table's definition from changing until `release`."""
        self.connection.query(f"SELECT 1 FROM {quoted(table)} LIMIT 0")

    def release(self) -> None:
        """A migration that waited for the view would make the application's writes wait too."""
        self.connection.query("ROLLBACK TO SAVEPOINT unlocked")

    def point_for(self, table: TableName, definition: Definition) -> Point:
        """The point whose state of that table the view shows."""
        try:
            window = list(self._window(table, definition))
        except (DecodeError, PositionLost):
            raise Unsettled from None
        changes = [[_keyed(event) for event in events] for _, events in window]
        expected: dict[Key, Row | None] = {}
        for key, event in (change for group in changes for change in group):
            expected.setdefault(key, event.before)
        found = rows_by_key(self.connection, self._shapes, table, definition, expected)
        actual = {key: event.after for key, event in found}
        differing = {key for key, row in expected.items() if actual.get(key) != row}
        point = self.low
        # Where several points fit, the table is the same at each of them.
        fitting = None if differing else point
        for (group, _), group_changes in zip(window, changes, strict=True):
            for key, event in group_changes:
                (differing.discard if actual.get(key) == event.after else differing.add)(key)
            gtids = (
                point.gtids.plus(group.origin, group.number)
                if point.gtids and group.origin
                else point.gtids
            )
            point = point._replace(place=Place.of(group.file, group.end), gtids=gtids)
            fitting = fitting if differing else point
        if fitting is None:
            raise Unsettled
        return fitting

    def _window(
        self, table: TableName, definition: Definition
    ) -> Iterator[tuple[Group, list[ChangeEvent]]]:
        server, catalog, size = self._server, self._catalog, 0
        groups = server.history(self.low.place, self._high, lambda n: catalog.spell(n) == table)
        with closing(groups):
            for group in groups:
                if group.outcome == decoder.XA_COMMITTED:
                    raise Unsettled
                if table in reshaped_in(group, server, catalog):
                    raise Unsettled
                events: list[ChangeEvent] = []
                for entry in (group.entries or ()) if group.outcome == decoder.COMMITTED else ():
                    if not entry.table_map:
                        if Truncate(table) in effects_in(entry, server, catalog):
                            raise Unsettled
                        continue
                    logged = parse_table_map(entry, server, catalog)
                    fitted = logged.fitted(definition, catalog.texts.text)
                    if not fitted or not definition.key or size > _LARGEST_WINDOW_BYTES:
                        raise Unsettled
                    layout = self._shapes.for_log(logged, fitted)
                    events += layout.read(entry.kind, entry.body, _NO_COMMIT, 0, 0)
                    size += layout.size_read
                group.entries = None
                yield group, events


def rows_by_key(
    connection: Connection,
    shapes: Shapes,
    table: TableName,
    definition: Definition,
    wanted: Iterable[Key],
) -> Iterator[tuple[Key, ChangeEvent]]:
    layout, specs = shapes.for_query(table, definition), keys.key_specs(definition)
    rest = iter(wanted)
    while some := list(islice(rest, _KEYS_PER_QUERY)):
        query = f"{select_from(table, definition)} WHERE {keys.among(specs, some)}"
        for packet in connection.rows(query):
            yield _keyed(layout.read(packet, _NO_COMMIT, 0))


def _keyed(event: ChangeEvent) -> tuple[Key, ChangeEvent]:
    return tuple(event.key.values()), event
