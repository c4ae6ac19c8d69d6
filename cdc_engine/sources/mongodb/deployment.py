"""What a replica set or sharded cluster says about itself and its collections."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from cdc_engine.errors import ConfigurationError, SourceUnavailable, raise_problems
from cdc_engine.selection import Listing
from cdc_engine.sources.base import Capture
from cdc_engine.sources.mongodb.decoder import is_internal
from cdc_engine.sources.mongodb.positions import time_of
from cdc_engine.sources.mongodb.transport import NO_REPLICA_SET, Link, Reply, grant, is_forbidden
from cdc_engine.sources.mongodb.watch import Cursor, Watch
from cdc_engine.tables import OWN_NAMESPACE, TableName

_SYSTEM_DATABASES: Final = ("admin", "config", "local")
_OLDEST_VERSION: Final = [6, 0]
_SPLITS_SINCE: Final = [6, 0, 9]
_SHORT_OPLOG_HOURS: Final = 24
_NO_STREAM: Final = {
    "view": "is a view, which has no change stream. Capture the collection that it reads.",
    "timeseries": "is a time-series collection, which has no change stream. Write its "
    "documents to an ordinary collection too, and capture that one.",
}


@contextmanager
def if_allowed() -> Iterator[None]:
    """Skip what this user has no privilege for."""
    try:
        yield
    except ConfigurationError as error:
        if not is_forbidden(error):
            raise


class Deployment:
    def __init__(self, link: Link) -> None:
        self._link = link
        hello = link.command("admin", {"hello": 1})
        self.sharded = hello.get("msg") == "isdbgrid"
        if hello.get("isreplicaset"):  # A restarted member says so until it has found itself.
            raise SourceUnavailable(NO_REPLICA_SET)
        if not self.sharded and "setName" not in hello:
            raise ConfigurationError(
                "This MongoDB server is a standalone one, which has no change streams. Make it a "
                "replica set of one member: restart it with --replSet rs0 (replication.replSetName "
                "in mongod.conf), and run rs.initiate() once."
            )
        build = link.command("admin", {"buildInfo": 1})
        if build["versionArray"] < _OLDEST_VERSION:
            raise ConfigurationError(f"MongoDB {build['version']} is too old. Use 6.0 or later.")
        self.splits_events: bool = build["versionArray"] >= _SPLITS_SINCE
        home = link.client.get_default_database("admin").name
        self.home = None if home in _SYSTEM_DATABASES else home

    def listing(self, only: str) -> Listing:
        """The collections of every database, or only those of one and of the URL's."""
        databases = {only}
        if not only:
            command = {"listDatabases": 1, "nameOnly": True, "authorizedDatabases": True}
            reply = self._link.command("admin", command)
            databases = {database["name"] for database in reply["databases"]}
        kinds: dict[TableName, str] = {}
        for database in (databases | {self.home or ""}) - {"", OWN_NAMESPACE, *_SYSTEM_DATABASES}:
            kinds |= self._kinds(database)
        tables = sorted(name for name, kind in kinds.items() if kind not in _NO_STREAM)
        others = sorted(name for name, kind in kinds.items() if kind in _NO_STREAM)
        return Listing(tables, others, self.home)

    def check(self, capture: Capture) -> None:
        kinds: dict[TableName, str] = {}
        for database in {name.namespace for name in capture.selection.names}:
            kinds |= self._kinds(database)
        problems = [
            f"{name} {_NO_STREAM[kinds[name]]}"
            for name in capture.tables
            if kinds.get(name) in _NO_STREAM
        ]
        scope = Watch.of(capture).scope
        if not problems and not self._may(lambda: self._touch(scope)):
            role = ("read", scope.namespace) if scope.namespace else ("readAnyDatabase", "admin")
            what = str(scope).rstrip(".") or "all databases"
            hint = "" if scope.namespace else " Or capture only one database, named in the URL."
            problems.append(f"This user may not watch {what}. Run: {self._grant(*role)}{hint}")
        if self.sharded and capture.snapshots:
            table = min(capture.snapshots)
            if not self._may(lambda: self.key_of(table)):
                fix = self._grant("read", "config")
                problems.append(f"This user may not read the cluster's shard keys. Run: {fix}")
        raise_problems(problems)

    def advice(self) -> list[str]:
        with if_allowed():
            # A router has no oplog. One that still has its first entry has not shown its length.
            first = {} if self.sharded else self._find_one("local", "oplog.rs", {})
            if first and first["o"].get("msg") != "initiating set":
                hours = ((self.wall_time() >> 32) - first["ts"].time) / 3600
                if hours < _SHORT_OPLOG_HOURS:
                    return [
                        f"The oplog reaches back only {hours:.1f} hours, and a longer stop loses "
                        "the position. On each member, run: "
                        "db.adminCommand({replSetResizeOplog: 1, minRetentionHours: 48})"
                    ]
        return []

    def identity(self) -> str | None:
        with if_allowed():
            if self.sharded:
                return str(self._find_one("config", "version", {})["clusterId"])
            reply = self._link.command("admin", {"replSetGetConfig": 1})
            return str(reply["config"]["settings"]["replicaSetId"])
        return None

    def key_of(self, table: TableName) -> tuple[str, ...]:
        """The paths of the document key: those of the shard key, and `_id`."""
        entry = self._find_one("config", "collections", {"_id": str(table)}) if self.sharded else {}
        return tuple(dict.fromkeys([*entry.get("key", ()), "_id"]))

    def collection(self, table: TableName) -> Reply | None:
        """Its options and UUID. Empty if there is none, and None if this user may not know."""
        with if_allowed():
            return next(iter(self._list(table.namespace, filter={"name": table.name})), {})
        return None

    def latest_time(self, scope: TableName) -> int:
        """The time of the last write, or a later one."""
        if self.sharded:  # A router knows the shards' clocks only once it has talked to them all.
            return time_of(self._touch(scope)["$clusterTime"]["clusterTime"])
        return time_of(self._last_write(on_primary=True)["opTime"]["ts"])

    def committed_time(self) -> int:
        """Up to this time, the member that is read has every entry that a stream will show."""
        if self.sharded:
            return 0
        return time_of(self._last_write(on_primary=False)["majorityOpTime"]["ts"])

    def wall_time(self) -> int:
        return int(self._link.command("admin", {"hello": 1})["localTime"].timestamp()) << 32

    def _last_write(self, on_primary: bool) -> Reply:
        hello = self._link.command("admin", {"hello": 1}, on_primary)
        if "lastWrite" not in hello or not (hello["isWritablePrimary"] or hello["secondary"]):
            raise SourceUnavailable("The MongoDB server is starting or recovering.")
        last_write: Reply = hello["lastWrite"]
        return last_write

    def _touch(self, scope: TableName) -> Reply:
        def open_and_close() -> Reply:
            with Cursor(self._link, scope, None, []) as cursor:
                return cursor.opened

        reply: Reply = self._link.call(open_and_close)
        return reply

    def _may(self, attempt: Callable[[], object]) -> bool:
        with if_allowed():
            attempt()
            return True
        return False

    def _grant(self, role: str, database: str) -> str:
        return str(self._link.call(lambda: grant(role, database, self._link.client)))

    def _kinds(self, database: str) -> dict[TableName, str]:
        with if_allowed():
            found = self._list(database, nameOnly=True, authorizedCollections=True)
            kinds = {TableName(database, entry["name"]): entry["type"] for entry in found}
            return {name: kind for name, kind in kinds.items() if not is_internal(name)}
        return {}

    def _list(self, database: str, **options: Any) -> list[Reply]:
        handle = self._link.client[database]
        found: list[Reply] = self._link.call(lambda: list(handle.list_collections(**options)))
        return found

    def _find_one(self, database: str, collection: str, filter: dict[str, Any]) -> Reply:
        command = {"find": collection, "filter": filter, "limit": 1, "singleBatch": True}
        return next(iter(self._link.command(database, command)["cursor"]["firstBatch"]), {})
