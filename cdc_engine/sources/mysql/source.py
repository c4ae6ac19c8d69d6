"""A MySQL or MariaDB server, and the options for reading it."""

from __future__ import annotations

from functools import partial
from ssl import SSLContext

from cdc_engine import offsets
from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.sources.mysql.address import Address, Password
from cdc_engine.sources.mysql.reader import MySQLReader
from cdc_engine.sources.mysql.server import Options, Server


class MySQLSource(Source):
    """Reads the binary log of MySQL 8.0 and later, or of MariaDB 10.11 and later.

    Args:
        url: As in `mysql://user:password@host:3306/database`.
        password: Replaces the URL's. A callable is asked at each login, for rotating tokens.
        ssl: Requires TLS with this context, in place of the URL's `ssl_*` options.
        server_id: The replica id to read under. By default each connection takes a random one.
        timeout: After this many seconds of silence, a connection counts as dead.
        allow_cascades: Capture tables that foreign keys cascade into, without those changes.
        allow_partition_changes: Go on when partitions are dropped, truncated or exchanged,
            without events for their rows.
        allow_filtered_log: Read a server with `binlog_do_db` or `binlog_ignore_db`, which drop
            statements that are run from an unlogged current database.
    """

    kind = "mysql"

    def __init__(
        self,
        url: str,
        *,
        password: Password | None = None,
        ssl: SSLContext | None = None,
        server_id: int | None = None,
        timeout: float = 10.0,
        allow_cascades: bool = False,
        allow_partition_changes: bool = False,
        allow_filtered_log: bool = False,
    ) -> None:
        if server_id is not None and not (isinstance(server_id, int) and 0 < server_id < 1 << 32):
            raise ConfigurationError("server_id must be a whole number from 1 to 4294967295.")
        if not (isinstance(timeout, int | float) and 0 < timeout <= 86_400):
            raise ConfigurationError("timeout must be a number of seconds, up to a day.")
        self._address = Address(url, password, ssl)
        self._options = Options(
            server_id, timeout, allow_cascades, allow_partition_changes, allow_filtered_log
        )
        self._new_store = partial(offsets.MySQLStore, url, password=password, ssl=ssl)

    def __repr__(self) -> str:
        return f"MySQLSource({self._address.shown!r})"

    def connect(self, context: Context) -> Reader:
        return MySQLReader(self.server(context))

    def server(self, context: Context) -> Server:
        return Server(self._address, self._options, context)

    def default_store(self) -> offsets.OffsetStore:
        return self._new_store()

    def describe_position(self, position: Json) -> str:
        return str(position["gtids"] or f"{position['file']}:{position['pos']}")
