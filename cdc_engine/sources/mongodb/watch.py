"""Which change stream covers a selection, and its cursor.

The narrowest one is used, since it needs the fewest privileges. Its filter compares only names,
which the server can do in the oplog itself. It may let more through than the selection matches.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Final

from bson import Int64

from cdc_engine.sources.base import Capture
from cdc_engine.sources.mongodb.positions import read_token, timestamp_of
from cdc_engine.sources.mongodb.transport import Link, Reply
from cdc_engine.tables import OWN_NAMESPACE, TableName

_WILDCARD: Final = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Watch:
    names: frozenset[TableName]
    prefixes: frozenset[tuple[str | None, str]] = frozenset()
    """Each is a database, or None for any, and how its collections' names begin."""

    @classmethod
    def of(cls, capture: Capture) -> Watch:
        selection = capture.selection
        prefixes = frozenset(_prefix_of(glob, selection.home) for glob in selection.globs)
        others = {
            table
            for table in capture.tables
            if not any(
                database in (None, table.namespace) and table.name.startswith(prefix)
                for database, prefix in prefixes
            )
        }
        return cls(selection.names | others, prefixes)

    @property
    def scope(self) -> TableName:
        """What is watched. An empty name means a database, and an empty namespace all of them."""
        if len(self.names) == 1 and not self.prefixes:
            return next(iter(self.names))
        databases = {database for database, _ in (*self.names, *self.prefixes)}
        return TableName((databases.pop() or "") if len(databases) == 1 else "", "")

    def stages(self) -> list[dict[str, Any]]:
        """No filter where the scope says it all: one costs the server a fifth of its speed."""
        scope = self.scope
        if scope.name or (scope.namespace or None, "") in self.prefixes:
            return []
        return [{"$match": self._filter()}]

    def _filter(self) -> dict[str, Any]:
        by_database: dict[str | None, list[Any]] = {}
        for database, name in sorted(self.names):
            by_database.setdefault(database, []).append(name)
        choices: list[tuple[Any, Any]] = [(db, {"$in": names}) for db, names in by_database.items()]
        for namespace, prefix in self.prefixes:
            begins = {"$regex": f"^{re.escape(prefix)}"} if prefix else None
            choices.append((namespace or {"$ne": OWN_NAMESPACE}, begins))
        clauses: list[dict[str, Any]] = [{"operationType": "invalidate"}]
        for database, names in choices:
            for end, kind in (("ns", {}), ("to", {"operationType": "rename"})):
                clauses.append(kind | {f"{end}.db": database})
                clauses[-1] |= {f"{end}.coll": names} if names else {}
            clauses.append({"operationType": "dropDatabase", "ns.db": database})
        return {"$or": clauses}


def _prefix_of(glob: str, home: str | None) -> tuple[str | None, str]:
    literal = _WILDCARD.split(glob)[0]
    database, dot, name = literal.partition(".")
    if dot:
        return database, name
    return (None, "") if "." in glob else (home, literal)


class Cursor:
    """A change stream on the server. Its calls block, so they are for background threads.

    pymongo's own gives one event a call, and cannot tell whether the next call would wait.
    """

    def __init__(
        self,
        link: Link,
        scope: TableName,
        start: int | None,
        stages: list[dict[str, Any]],
        **options: Any,
    ) -> None:
        self._link = link
        self._database = scope.namespace or "admin"
        self._session = link.client.start_session(causal_consistency=False)
        if start is not None:
            options["startAtOperationTime"] = timestamp_of(start)
        if not scope.namespace:
            options["allChangesForCluster"] = True
        command = {
            "aggregate": scope.name or 1,
            "pipeline": [{"$changeStream": options}, *stages],
            "cursor": {"batchSize": 0},  # Return at once, however far away the first change is.
        }
        self.opened = link.send(self._database, command, self._session)
        self._id = self.opened["cursor"]["id"]
        self._collection = self.opened["cursor"]["ns"].partition(".")[2]

    @property
    def alive(self) -> bool:
        return bool(self._id)

    def more(self, count: int, wait_ms: int) -> Reply:
        command = {
            "getMore": Int64(self._id),
            "collection": self._collection,
            "batchSize": count,
            "maxTimeMS": wait_ms,
        }
        reply = self._link.send(self._database, command, self._session)
        self._id = reply["cursor"]["id"]
        return reply

    def close(self) -> None:
        """Also ends a `more` that is waiting in another thread."""
        if self.alive:
            command = {"killCursors": self._collection, "cursors": [Int64(self._id)]}
            self._link.send(self._database, command)

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
        self._session.end_session()


def time_behind(reply: Reply) -> int:
    """The time of a reply's post-batch token: the stream has sent every change before it."""
    return read_token(reply["cursor"]["postBatchResumeToken"]["_data"], False)[0]
