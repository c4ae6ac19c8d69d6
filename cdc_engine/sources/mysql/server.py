"""One server: its settings, the end of its log, and how much of that log queries can see.

A transaction is written to the log before it becomes visible, and they become visible in the
log's order. MariaDB tells how far that has come. MySQL tells which GTIDs are done, or with no
GTIDs how many transactions are still under way.
"""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Final

from cdc_engine.errors import SourceUnavailable
from cdc_engine.sources.base import Context
from cdc_engine.sources.mysql.address import Address
from cdc_engine.sources.mysql.binlog import FIRST_EVENT, Dump, Wanted, nothing
from cdc_engine.sources.mysql.connection import POLL, Connection, text_literal
from cdc_engine.sources.mysql.decoder import GAP, Group
from cdc_engine.sources.mysql.gtids import Gtids, GtidSet, parse_gtids
from cdc_engine.sources.mysql.positions import Origin, Place, Point
from cdc_engine.sources.mysql.sql.tokens import Dialect

_SETTINGS: Final = (
    *("version", "server_id", "server_uuid", "gtid_mode", "lower_case_table_names", "log_bin"),
    *("binlog_format", "binlog_row_image", "binlog_row_metadata", "binlog_expire_logs_seconds"),
    *("log_slave_updates", "log_replica_updates", "innodb_native_foreign_keys"),
    *("wsrep_on", "binlog_storage_engine"),
)
_REPORT_AFTER_SECONDS: Final = 2.0


@dataclass(frozen=True)
class Options:
    server_id: int | None
    timeout: float
    allow_cascades: bool
    allow_partition_changes: bool
    allow_filtered_log: bool


class Server:
    def __init__(self, address: Address, options: Options, context: Context) -> None:
        self.address = address
        self.options = options
        self.context = context
        self.control = Connection(address, options.timeout, context.stopping)
        names = ", ".join(f"'{name}'" for name in _SETTINGS)
        rows = self.control.query(f"SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})")
        self.settings = {row[0]: row[1] for row in rows}
        self.mariadb = "server_uuid" not in self.settings
        self.version = tuple(map(int, re.findall(r"\d+", self.settings["version"])[:3]))
        self.has_gtids = self.mariadb or self.settings["gtid_mode"] == "ON"
        self.dialect = Dialect(self.mariadb, self.mariadb or self.version >= (9,))
        connector = "mariadb" if self.mariadb else "mysql"
        self.identity = (
            f"{connector}:{self.settings.get('server_uuid', self.settings['server_id'])}"
        )
        self.origin = Origin(self.identity, connector, context.topic_prefix)
        logs_cascades = self.settings.get("innodb_native_foreign_keys") == "OFF"
        self.accepts_cascades = options.allow_cascades or logs_cascades
        self._seen_gtids = GtidSet({})
        self._seen_place = Place(0, 0, "")

    def connect(self) -> Connection:
        connection = Connection(self.address, self.options.timeout, self.context.stopping)
        command = (
            f"SELECT COMMAND, STATE FROM information_schema.PROCESSLIST WHERE ID = {connection.id}"
        )
        connection.is_working = lambda: any(
            kind == "Query" and not re.search("to (client|net)", state)
            for kind, state in self.control.query(command)
        )
        return connection

    def status(self) -> list[str]:
        """The log's file and size, then the databases that are always and never logged."""
        renamed = not self.mariadb and self.version >= (8, 2)
        return self.control.query(f"SHOW {'BINARY LOG' if renamed else 'MASTER'} STATUS")[0]

    def head(self) -> Place:
        file, pos, *_ = self.status()
        return Place.of(file, int(pos))

    def files(self) -> list[Place]:
        """The end of each file, oldest first."""
        return [Place.of(row[0], int(row[1])) for row in self.control.query("SHOW BINARY LOGS")]

    def gtid_set(self, variable: str) -> GtidSet:
        text = self.control.value(f"SELECT @@GLOBAL.{variable}")
        return GtidSet.parse(re.sub(r"#\d+", "", text))  # Owned GTIDs name their threads.

    def logged_gtids(self) -> Gtids | None:
        if self.mariadb:
            return parse_gtids(self.control.value("SELECT @@GLOBAL.gtid_binlog_pos"), True)
        return self.gtid_set("gtid_executed") if self.has_gtids else None

    def mariadb_gtids_at(self, place: Place) -> Gtids:
        with self.connect() as connection:  # The server reads the file up to there.
            query = f"SELECT BINLOG_GTID_POS({text_literal(place.file)}, {place.pos})"
            return parse_gtids(connection.value(query), True)

    def snapshot_place(self, connection: Connection) -> Place:
        """MariaDB's: the end of what that connection's queries see."""
        found = {row[0]: row[1] for row in connection.query("SHOW STATUS LIKE 'Binlog_snap%'")}
        return Place.of(found["Binlog_snapshot_file"], int(found["Binlog_snapshot_position"]))

    def follow(self, start: Place | Gtids, wanted: Wanted) -> Dump:
        # The server ends the older of two readers with one id, so each takes a random one.
        server_id = self.options.server_id or (1 << 31) + secrets.randbelow(1 << 31)
        return Dump(self.connect(), start, wanted, server_id)

    def history(
        self, start: Place, end: Place, wanted: Wanted = nothing
    ) -> Generator[Group, None, None]:
        """The groups and gaps between two places, on a connection of its own."""
        if start >= end:
            return
        with closing(Dump(self.connect(), start, wanted, 0)) as dump:
            while not dump.ended:
                self.check_stopping()
                if group := dump.poll(POLL):
                    place = Place.of(group.file, group.end)
                    if place <= end:
                        yield group
                    if place >= end:
                        return

    def stamp_of(self, place: Place) -> int:
        start = place._replace(pos=FIRST_EVENT)
        with closing(self.history(start, place._replace(pos=1 << 62))) as groups:
            return next(groups).stamp

    def point_at(self, place: Place, gtids: Gtids | None, exact: bool = True) -> Point:
        return Point(self.identity, place, gtids, self.stamp_of(place), exact)

    def count_visible(self, groups: Sequence[Group]) -> int:
        """How many of these groups, the latest received, new queries can see."""
        real = [index for index, group in enumerate(groups) if group.outcome != GAP]
        if not real:
            return len(groups)
        if not self.mariadb and not all(groups[index].origin for index in real):
            under_way = self._anonymous_under_way()
            return real[max(len(real) - under_way, 0)] if under_way else len(groups)
        if all(self._is_seen(groups[index]) for index in reversed(real)):
            return len(groups)
        if self.mariadb:
            self._seen_place = self.snapshot_place(self.control)
        else:
            self._seen_gtids = self.gtid_set("gtid_executed")
        return next((index for index in real if not self._is_seen(groups[index])), len(groups))

    def visible_head(self) -> Place:
        """The end of the log, returned once new queries see all that lies before it."""
        head = self.head()
        if self.mariadb:
            self._await(lambda: self._mariadb_sees(head))
        elif self.has_gtids:
            owned = self.gtid_set("gtid_owned")
            self._await(lambda: not owned.ranges or owned - self.gtid_set("gtid_owned") == owned)
        else:
            self._await(lambda: not self._anonymous_under_way() or self._has_moved_past(head))
        return head

    def check_stopping(self) -> None:
        if self.context.stopping.is_set():
            raise SourceUnavailable("The engine is stopping.")

    def _is_seen(self, group: Group) -> bool:
        if self.mariadb:
            return Place.of(group.file, group.end) <= self._seen_place
        return self._seen_gtids.has(group.origin, group.number)

    def _mariadb_sees(self, head: Place) -> bool:
        seen = self.snapshot_place(self.control)
        # Events that are no transaction do not move the visible place.
        return all(group.outcome == GAP for group in self.history(seen, head))

    def _anonymous_under_way(self) -> int:
        status = "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'"
        return int(self.control.value(status))

    def _has_moved_past(self, head: Place) -> bool:
        """On a server that is never idle: those under way are all among the later ones."""
        later = sum(group.outcome != GAP for group in self.history(head, self.head()))
        return self._anonymous_under_way() <= later

    def _await(self, condition: Callable[[], bool]) -> None:
        started, pause = time.monotonic(), 0.001
        while not condition():
            self.check_stopping()
            if time.monotonic() - started > _REPORT_AFTER_SECONDS:
                self.context.report(
                    "Waiting for a logged transaction to become visible. It may be waiting for "
                    "a semi-synchronous replica."
                )
                started = float("inf")
            self.context.stopping.wait(pause)
            pause = min(2 * pause, POLL)
