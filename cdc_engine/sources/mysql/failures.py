"""What the server's and the driver's errors mean."""

from __future__ import annotations

import re
import ssl
from typing import Final

import pymysql

from cdc_engine.errors import (
    CDCError,
    ConfigurationError,
    DecodeError,
    PositionLost,
    SourceUnavailable,
)
from cdc_engine.sources.mysql.address import Address

START_OVER: Final = "call engine.drop() to start over with a new snapshot"

NO_SUCH_TABLE: Final = (1049, 1146)
DENIED: Final = (1044, 1045, 1142, 1143, 1227)
TABLE_CHANGED: Final = (1054, 1412)

_DUMP_FAILED: Final = 1236
_LOCK_TIMEOUT: Final = 1205
_SAME_SERVER_ID: Final = 4052
# Out of resources, shutting down, killed, timed out, deadlocked, or cut off.
_PASSING: Final = {
    *(1021, 1037, 1040, 1041, 1043, 1047, 1053, 1080, 1135, 1152, 1158, 1159, 1160, 1161, 1180),
    *(1042, 1184, 1203, 1213, 1226, 1317, 1927, 1969, 3024, 3032, 3100, 3101, 3168, 3169, 4031),
    *(2002, 2003, 2006, 2013, 2014, 2055),
}
_LOST: Final = re.compile(
    r"purged|find first log|find GTID state|file size|impossible position|not in the \w+'s binlog"
    r"|more GTIDs|diverged|find next log|open log file",
    re.IGNORECASE,
)
_UNREADABLE: Final = re.compile(r"bogus|truncated|crc|corrupt|max_allowed_packet|anonymous", re.I)
LOGIN_FIXES: Final = {
    1044: "Grant this user SELECT on the URL's database.",
    1045: "Check the user and password in the URL, where a % is written as %25. For a user created "
    "with REQUIRE SSL, add ?ssl_mode=required.",
    1049: "Check the database in the URL.",
    1129: "Unblock this client's host with mysqladmin flush-hosts.",
    1130: "Create the user for this client's host.",
    **dict.fromkeys(
        (1524, 1698, 1820, 1862, 2059), "Give the user a password: ALTER USER ... IDENTIFIED BY."
    ),
    **dict.fromkeys((3118, 3955, 4151), "Unlock the user: ALTER USER ... ACCOUNT UNLOCK."),
    2026: "Turn TLS on at the server, or change ssl_mode in the URL.",
    3159: "Add ?ssl_mode=required to the URL.",
}


class Refused(ConfigurationError):
    """The server refused a command, and will again."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class LockTimeout(SourceUnavailable):
    """The connection is fine, but someone else holds or waits for a lock."""


def from_server(code: int, message: str) -> CDCError:
    said = f"{message.rstrip('.')} (error {code})."
    if code == _SAME_SERVER_ID or (code == _DUMP_FAILED and "same server_" in message):
        return ConfigurationError(
            "Another reader or replica connected with the same server id. Leave server_id= out, "
            "or give each reader its own."
        )
    if code == _DUMP_FAILED and _LOST.search(message):
        return PositionLost(f"The server no longer has the binary log that is needed: {said}")
    if code == _DUMP_FAILED and _UNREADABLE.search(message):
        return DecodeError(f"The server cannot send its binary log: {said} To go on, {START_OVER}.")
    if code == _LOCK_TIMEOUT:
        return LockTimeout(said)
    if code == _DUMP_FAILED or code in _PASSING:
        return SourceUnavailable(said)
    return Refused(said, code)


def from_driver(error: Exception, address: Address) -> CDCError:
    if isinstance(error, CDCError):
        return error
    cause = getattr(error, "original_exception", error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return ConfigurationError(
            f"The certificate of {address} was not accepted: {cause.verify_message}. "
            "Pass its authority as ?ssl_ca=FILE, and use the host name that it was issued for."
        )
    if isinstance(error, RuntimeError):  # PyMySQL names the package that this login needs.
        return ConfigurationError(f"Cannot log in to {address}: {error}. Install it, or use TLS.")
    match error.args:
        case (int(code), str(message)) if code and isinstance(error, pymysql.Error):
            failure = from_server(code, f"{address}: {message}")
            if code in LOGIN_FIXES:
                return Refused(f"{failure} {LOGIN_FIXES[code]}", code)
            return failure
    return SourceUnavailable(f"The connection to {address} failed: {error!r}")
