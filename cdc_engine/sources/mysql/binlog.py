"""Asks the server for its binary log, as a replica does."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Final

from pymysql.constants import COMMAND

from cdc_engine.errors import SourceUnavailable
from cdc_engine.sources.mysql.connection import Connection, is_eof
from cdc_engine.sources.mysql.decoder import GAP, Decoder, Group
from cdc_engine.sources.mysql.gtids import DomainPositions, Gtids, GtidSet
from cdc_engine.sources.mysql.positions import Place
from cdc_engine.tables import TableName

Wanted = Callable[[TableName], bool]

FIRST_EVENT: Final = 4
_STOP_AT_END, _BY_GTIDS = 1, 4
_LONGEST_HEARTBEAT_SECONDS: Final = 1.0
_EVENTS_PER_POLL: Final = 64
_SEARCH_PATIENCE: Final = 30


def nothing(table: TableName) -> bool:
    return False


class Dump:
    """With the server id 0 it ends where the log does. With any other it waits for more."""

    def __init__(
        self, connection: Connection, start: Place | Gtids, wanted: Wanted, server_id: int
    ) -> None:
        self.decoder = Decoder(wanted)
        self.ended = False
        self.idle = False
        """The last poll found nothing to read."""
        self._connection = connection
        self._follows = server_id != 0
        self._timeout = connection.timeout
        self._hidden_until: Place | None = None
        try:
            self._request(start, server_id)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def poll(self, timeout: float) -> Group | None:
        """The next group or gap. None if it takes more events, or if none came in that time."""
        for _ in range(_EVENTS_PER_POLL):
            packet = self._connection.poll(timeout)
            self.idle = packet is None
            if packet is None:
                break
            if is_eof(packet):
                if self._follows:
                    raise SourceUnavailable("The server stopped sending its binary log.")
                self.ended = True
                break
            if group := self.decoder.take(packet):
                if group.outcome != GAP:
                    self._connection.timeout = self._timeout
                if not self._hidden_until or Place.of(group.file, group.end) > self._hidden_until:
                    return group
            timeout = 0
        return None

    def _request(self, start: Place | Gtids, server_id: int) -> None:
        connection = self._connection
        period = int(min(connection.timeout / 4, _LONGEST_HEARTBEAT_SECONDS) * 1e9)
        settings = ["@mariadb_slave_capability = 4"]
        for role in ("master", "source"):
            settings.append(f"@{role}_heartbeat_period = {period}")
            settings.append(f"@{role}_binlog_checksum = @@GLOBAL.binlog_checksum")
        if isinstance(start, DomainPositions):
            settings.append(f"@slave_connect_state = '{start}'")
            # MariaDB sends no heartbeats while it searches a file for the GTIDs.
            connection.timeout *= _SEARCH_PATIENCE
        connection.query(f"SET {', '.join(settings)}")
        if isinstance(start, GtidSet):
            gtids = start.encode()
            head = struct.pack("<HIIQI", _BY_GTIDS, server_id, 0, FIRST_EVENT, len(gtids))
            connection.send(COMMAND.COM_BINLOG_DUMP_GTID, head + gtids)
            return
        file, pos = (start.file, start.pos) if isinstance(start, Place) else ("", FIRST_EVENT)
        if isinstance(start, Place) and pos >= 1 << 32:  # The request has only 32 bits for it.
            self._hidden_until, pos = start, FIRST_EVENT
        flags = 0 if self._follows else _STOP_AT_END
        head = struct.pack("<IHI", pos, flags, server_id)
        connection.send(COMMAND.COM_BINLOG_DUMP, head + file.encode())
