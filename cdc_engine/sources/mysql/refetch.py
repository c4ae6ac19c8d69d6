"""Reads from the table the generated columns that newer MariaDB servers leave out of an update."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from cdc_engine.errors import SourceUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.sources.mysql import failures
from cdc_engine.sources.mysql.catalog import Catalog
from cdc_engine.sources.mysql.connection import Connection
from cdc_engine.sources.mysql.failures import Refused
from cdc_engine.sources.mysql.shapes import Shapes
from cdc_engine.sources.mysql.views import rows_by_key
from cdc_engine.tables import Table


def refetch(
    events: Iterable[ChangeEvent], connection: Connection, catalog: Catalog, shapes: Shapes
) -> None:
    """Fills in the `refetched` columns, unless the row, its key or the column is gone by now."""
    by_shape: dict[Table, dict[tuple[Any, ...], list[ChangeEvent]]] = defaultdict(dict)
    for event in events:
        by_shape[event.shape].setdefault(tuple(event.key.values()), []).append(event)
    for shape, by_key in by_shape.items():
        now = catalog.find(shape.name)
        if not (now and now.sure and shape.key and now.key == shape.key):
            continue
        types = {column.name: column.type for column in shape.columns}
        kept = [s for s in now.columns if s.name in now.key or s.generated]
        kept = [spec for spec in kept if types.get(spec.name) == spec.spelled]
        if not {spec.name for spec in kept} > set(now.key):
            continue
        narrow = now._replace(columns=tuple(kept))
        try:
            for key, row in rows_by_key(connection, shapes, shape.name, narrow, by_key):
                for event in by_key.get(key, ()):
                    _fill(event, row)
        except Refused as error:
            if error.code in (*failures.NO_SUCH_TABLE, *failures.TABLE_CHANGED):
                raise SourceUnavailable(f"{shape.name} was migrated just now.") from None
            raise catalog.explained(error, shape.name) from None


def _fill(event: ChangeEvent, row: ChangeEvent) -> None:
    assert event.after is not None and row.after is not None
    reloads = {column.name: column.reload for column in row.shape.columns}
    for name in row.after.keys() & event.refetched:
        event.after[name] = row.after[name]
        if row.exact_after and name in row.exact_after and (reload := reloads[name]):
            # Parsed again, so that editing one event's JSON does not edit another's.
            event.after[name] = reload(row.exact_after[name])
            event.exact_after = (event.exact_after or {}) | {name: row.exact_after[name]}
    event.size += row.size
