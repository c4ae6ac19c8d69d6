"""Checks that a server's history is the one that a position comes from.

MongoDB itself reports only an oplog that has rolled over. It silently accepts a time from the
future, from before a replica set was rebuilt, or from behind a restored backup. The server's id
tells a rebuilt one, but takes a privilege. So a position also has a witness, which takes none:

    collection, time   The last change that was read. The oplog must still hold it.
    collection, uuid   Before any change: a collection that must exist, or have been dropped.
"""

from __future__ import annotations

from typing import Any, Final

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError, PositionLost
from cdc_engine.sources.base import Capture
from cdc_engine.sources.mongodb import positions
from cdc_engine.sources.mongodb.deployment import Deployment
from cdc_engine.sources.mongodb.transport import Link, code_of, in_background, is_forbidden
from cdc_engine.sources.mongodb.watch import Cursor, Watch, time_behind
from cdc_engine.tables import TableName

_NOW_A_VIEW: Final = 166


class History:
    def __init__(self, link: Link, deployment: Deployment, capture: Capture) -> None:
        self._link = link
        self._deployment = deployment
        self._capture = capture
        self._server = deployment.identity()
        self._latest = deployment.latest_time(Watch.of(capture).scope)

    def first_position(self, start_at: Any) -> Json:
        time, skip = self._latest + 1, 0
        if start_at is not None:
            time, skip = positions.start_of(start_at, self._deployment.sharded)
            self._refuse_future(time)
        return {"time": time, "skip": skip, "server": self._server, "witness": self._collection()}

    def verified(self, position: Json) -> Json:
        """The position, with what this connection knows of the server."""
        stored, witness = position["server"], position["witness"]
        if stored and self._server and stored != self._server:
            raise PositionLost(
                f"The position is from the MongoDB deployment {stored}, and this is {self._server}."
            )
        self._refuse_future(position["time"])
        # A shard that was removed takes its changes with it, so a cluster's id has to do.
        trusted = self._deployment.sharded and stored and self._server
        if witness and not trusted and not self._holds(witness, position["time"]):
            raise PositionLost(
                f"The history of {TableName(*witness['collection'])} is not the one that was read: "
                "the server was rebuilt, or restored from a backup."
            )
        if not witness or "uuid" in witness:  # Only the drop of a captured one would be noticed.
            witness = self._collection()
        return position | {"server": self._server or stored, "witness": witness}

    def _refuse_future(self, time: int) -> None:
        if time > self._latest + 1 and time > self._deployment.wall_time():
            raise PositionLost(
                f"The position {positions.spell(time)} lies in the future of this server, whose "
                f"last write is at {positions.spell(self._latest)}."
            )

    def _collection(self) -> Json:
        for table in self._capture.tables[:1]:
            if uuid := self._uuid_of(table):
                return {"collection": list(table), "uuid": uuid}
        return None

    def _uuid_of(self, table: TableName) -> str | None:
        """Empty if there is no such collection, and None if this user may not know."""
        found = self._deployment.collection(table)
        return None if found is None else bytes(found.get("info", {}).get("uuid", b"")).hex()

    def _holds(self, witness: Json, time: int) -> bool:
        table = TableName(*witness["collection"])
        try:
            if "time" in witness:
                at: int = witness["time"]
                return self._first_change(table, at, at, {}) == at
            if self._uuid_of(table) in (None, witness["uuid"]):
                return True
            ends = {"operationType": {"$in": ["drop", "rename"]}}
            now = self._deployment.latest_time(table)
            return self._first_change(table, time, now, ends) is not None
        except PositionLost:
            return True  # The oplog has rolled over, so the server checks the position itself.
        except ConfigurationError as error:
            if is_forbidden(error) or code_of(error) == _NOW_A_VIEW:
                return True
            raise

    def _first_change(
        self, table: TableName, start: int, end: int, filter: dict[str, Any]
    ) -> int | None:
        stages = [{"$match": filter}, {"$project": {"clusterTime": 1}}]
        cursor: Cursor = self._link.call(lambda: Cursor(self._link, table, start, stages))
        try:
            while True:
                reply = self._link.call(lambda: cursor.more(1, 100))
                if changes := reply["cursor"]["nextBatch"]:
                    return positions.time_of(changes[0]["clusterTime"])
                time = time_behind(reply)
                if time > end or (time == end > start and not self._deployment.sharded):
                    return None
        finally:
            in_background(cursor.close)
