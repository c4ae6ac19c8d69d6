"""Finds every fault in the set-up that can be known before reading, each with its fix."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from typing import Final

from cdc_engine.sources.base import Capture
from cdc_engine.sources.mysql import failures
from cdc_engine.sources.mysql.catalog import Catalog
from cdc_engine.sources.mysql.connection import quoted
from cdc_engine.sources.mysql.failures import Refused
from cdc_engine.sources.mysql.server import Server
from cdc_engine.tables import TableName

logger = logging.getLogger("cdc_engine")

_SHORT_RETENTION_SECONDS: Final = 86_400


def cascade_problem(table: TableName, constraints: tuple[str, ...]) -> str:
    names = ", ".join(name or "one with no name" for name in constraints)
    return (
        f"A foreign key ({names}) cascades into {table}, and the server does not log the rows "
        "that it changes. Make it RESTRICT and change those rows yourself, leave the table out, "
        "or accept the gap with MySQLSource(url, allow_cascades=True)."
    )


def server_problems(server: Server, catalog: Catalog, capture: Capture) -> Iterator[str]:
    settings = server.settings
    if server.version < ((10, 11) if server.mariadb else (8, 0)):
        yield f"The server is {settings['version']}. Upgrade it to MySQL 8.0 or MariaDB 10.11."
        return
    for name, needed in (("binlog_format", "ROW"), ("binlog_row_image", "FULL")):
        if settings.get(name, needed) != needed:
            how = "GLOBAL" if server.mariadb else "PERSIST"
            yield (
                f"{name} is {settings[name]}. Run: SET {how} {name} = '{needed}'; put the same in "
                "the server's configuration, and reconnect the applications that write."
            )
    if settings["log_bin"] != "ON":
        yield (
            "The binary log is off. Restart the server with log_bin and binlog_format = ROW in "
            "its configuration. On a managed host, turn automated backups on."
        )
        return
    if settings.get("binlog_storage_engine"):
        yield "A binary log kept in InnoDB cannot be read. Restart without binlog_storage_engine."
        return
    if settings["server_id"] == "0":
        yield "With server_id 0 the server sends no binary log. Run: SET PERSIST server_id = 1;"
        return
    try:
        _, _, only, never, *_ = server.status()
        server.stamp_of(server.head())
    except Refused as error:
        if error.code not in failures.DENIED:
            raise
        grant = catalog.grant("REPLICATION SLAVE, REPLICATION CLIENT", "*.*")
        yield f"This user cannot read the binary log. Run: {grant}"
        return
    restart = f"Restart it without {'binlog_do_db' if only else 'binlog_ignore_db'}"
    for name in sorted({table.namespace for table in capture.tables}):
        if name not in only.split(",") if only else name in never.split(","):
            yield f"The server does not log the database {name}. {restart}."
    if (only or never) and not server.options.allow_filtered_log:
        yield (
            "The server filters its binary log, so it drops a TRUNCATE or a migration that is run "
            f"while an unlogged database is the current one. {restart}, or accept the gap with "
            "MySQLSource(url, allow_filtered_log=True)."
        )
    relays = settings.get("log_replica_updates") or settings["log_slave_updates"]
    if relays != "ON" and _is_replica(server):
        yield (
            "The server does not log what it replicates from other servers. Restart it with "
            f"log_{'slave' if server.mariadb else 'replica'}_updates = ON, or read its primary."
        )
    for warning in _retention_advice(server):
        logger.warning("%s", warning)


def advice(server: Server) -> Iterator[str]:
    yield from _retention_advice(server)
    if not server.has_gtids:
        yield "With gtid_mode off, the position is lost in a failover. Turn it on."
    if server.settings.get("binlog_row_metadata") != "FULL":
        yield "With binlog_row_metadata = FULL, no migration can stop the stream. Set it."


def _retention_advice(server: Server) -> Iterator[str]:
    seconds = int(server.settings.get("binlog_expire_logs_seconds", 0))
    if 0 < seconds < _SHORT_RETENTION_SECONDS:
        yield (
            f"The server keeps its binary log for only {seconds} s. An engine that is stopped for "
            "longer loses its position. Raise binlog_expire_logs_seconds."
        )


def _is_replica(server: Server) -> bool:
    if server.settings.get("wsrep_on") == "ON":  # Each node of a Galera cluster is one.
        return True
    if server.mariadb:  # It also counts named connections, and those whose primary is down.
        return server.control.value("SHOW GLOBAL STATUS LIKE 'Slaves_running'") != "0"
    word = "REPLICA" if server.version >= (8, 0, 22) else "SLAVE"
    return bool(server.control.query(f"SHOW {word} STATUS"))


def table_problems(server: Server, catalog: Catalog, table: TableName) -> Iterator[str]:
    if table in catalog.no_tables:
        yield f"{table} is a view or a sequence, which has no changes. Name tables instead."
        return
    try:
        server.control.query(f"SELECT * FROM {quoted(table)} LIMIT 0")
        text, definition = catalog.text_of(table), catalog.find(table)
    except Refused as error:
        if error.code not in failures.NO_SUCH_TABLE:
            yield str(catalog.explained(error, table))
        return
    if definition is None:
        return
    if re.search(r"\n\) .*WITH SYSTEM VERSIONING", text):
        yield (
            f"{table} is system-versioned, so its log mixes changes with history. Leave it out "
            "of tables=."
        )
    elif not definition.sure:
        yield f"{table} has a column of a type that is not known. Leave it out of tables=."
    if re.search(r"/\* (mariadb-5\.3|5\.5 binary format) \*/", text):
        yield (
            f"{table} stores times in an old format that the log does not describe. Run: "
            f"ALTER TABLE {quoted(table)} FORCE;"
        )
    if definition.cascades and not server.accepts_cascades:
        yield cascade_problem(table, definition.cascades)
    doubted = [spec.name for spec in definition.columns if spec.labels_in_doubt]
    if doubted and server.settings.get("binlog_row_metadata") != "FULL":
        yield (
            f'A label of {table}.{doubted[0]} shows as "?", which is also how the server shows an '
            "emoji. Only the log can tell. Run: SET PERSIST binlog_row_metadata = 'FULL';"
        )
