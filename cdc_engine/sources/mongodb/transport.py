"""Connections to MongoDB, and its errors as the engine's.

pymongo cannot interrupt a call, and one `getMore` may search the oplog for minutes. So each command
runs in a thread of its own, which the reader can stop waiting for. A dead connection is noticed by
the driver's heartbeats, not by a short timeout on the command.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, Final

from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient, errors
from pymongo.client_session import ClientSession
from pymongo.read_preferences import ReadPreference
from pymongo.server_description import ServerDescription

from cdc_engine import urls
from cdc_engine.errors import (
    CDCError,
    ConfigurationError,
    DecodeError,
    PositionLost,
    SourceUnavailable,
)
from cdc_engine.sources.mongodb import rows

Client = MongoClient[dict[str, Any]]
Password = str | Callable[[], str] | None
Reply = Mapping[str, Any]

_UNAUTHORIZED: Final = 13
_STREAM_FATAL: Final = 280
_HISTORY_LOST: Final = 286
_ATLAS_REFUSAL: Final = 8000
_AUTHENTICATION_FAILED: Final = 18
TOO_LARGE: Final = 10334
# Elections, shutdowns, lost cursors, timeouts, overload, migrations and stale routing.
_PASSING: Final = frozenset(
    {6, 7, 24, 43, 46, 50, 63, 64, 70, 89, 91, 94, 112, 133, 134, 136, 150, 175, 189, 202, 211, 234}
    | {237, 239, 246, 249, 250, 261, 262, 272, 317, 358, 365, 384, 402, 406, 407, 412, 433, 462}
    | {9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436}
)
_PASSING_LABELS: Final = ("ResumableChangeStreamError", "RetryableError", "SystemOverloadedError")
NO_REPLICA_SET: Final = (
    "The server is starting, or is in no replica set yet. If it is new, run rs.initiate()."
)
_DEFAULTS: Final = {
    "appname": "cdc_engine",
    "connectTimeoutMS": 5000,
    "heartbeatFrequencyMS": 2000,
    "serverSelectionTimeoutMS": 5000,
}
_RAW: Final = rows.OPTIONS.with_options(document_class=RawBSONDocument)


class Address:
    """A URL and the options that go with it."""

    def __init__(self, url: str, password: Password, options: Mapping[str, Any] | None) -> None:
        scheme, url = urls.normalize(url)
        if scheme != "mongodb":
            raise ConfigurationError(f"A MongoDB URL starts with mongodb://, not {scheme}://.")
        self._url = urls.escape_password(url)
        self._password = password
        self._options = dict(options or {})

    def __str__(self) -> str:
        return urls.redact(self._url)

    def client(self, **required: Any) -> Client:
        given = {name.lower() for name in (*re.findall(r"[?&;](\w+)=", self._url), *self._options)}
        options = {name: value for name, value in _DEFAULTS.items() if name.lower() not in given}
        options |= self._options | required
        if self._password is not None:
            options["password"] = self._password() if callable(self._password) else self._password
        try:
            return MongoClient(self._url, **options)  # type: ignore[arg-type]
        except errors.PyMongoError as error:
            raise self.explain(error) from None
        except (ValueError, TypeError, OSError) as error:
            raise ConfigurationError(f"{self} cannot be used: {error}") from None

    def explain(self, error: errors.PyMongoError, worked_before: bool = False) -> CDCError:
        """`worked_before` is whether the same client has had an answer."""
        text = str(error).partition(", Timeout: ")[0].partition(", full error: ")[0]
        code = code_of(error)
        if code == _AUTHENTICATION_FAILED or "bad auth" in text:
            if worked_before and callable(self._password):
                return SourceUnavailable(f"{self} no longer accepts the last password.")
            return ConfigurationError(
                f"{self} refused the user or the password. If the user was created in another "
                "database than the URL's, name that one, as in ?authSource=admin. In the password, "
                "write a + as %2B and a % as %25."
            )
        if code == _HISTORY_LOST:
            return PositionLost("MongoDB's oplog no longer reaches back to the position.")
        if code == _STREAM_FATAL:
            return PositionLost(f"MongoDB cannot continue the change stream: {text}.")
        if code == TOO_LARGE:
            return DecodeError(
                f"A change is too large for MongoDB to send ({text}). Servers from 6.0.9 on split "
                "large changes. Otherwise pass pre_images=False and post_images=False."
            )
        if "requires authentication" in text:
            return ConfigurationError(
                f"{self} asks for a login. Write the URL as mongodb://user:password@host/database."
            )
        if "CERTIFICATE_VERIFY_FAILED" in text:
            return ConfigurationError(
                f"The certificate of {self} is not trusted: {text}. Name its CA in ?tlsCAFile=."
            )
        if (
            code in _PASSING
            or error.timeout
            or isinstance(error, errors.ConnectionFailure | errors.InvalidOperation)
            or any(map(error.has_error_label, _PASSING_LABELS))
            or re.search(r"nameservers|resolution lifetime|operation cancelled", text)
        ):
            return SourceUnavailable(f"{self} is unavailable: {_cause(text, str(error))}")
        return ConfigurationError(f"{self} cannot be used: {text}")


def _cause(text: str, whole: str) -> str:
    """What the driver says of a server that it cannot select is often not the cause."""
    if "belongs to a set named 'None'" in text:  # Also said of one that does not answer at all.
        return "It does not answer, or not as a member of the URL's replicaSet."
    if "server_type: RSGhost" in whole:
        return NO_REPLICA_SET
    if "connection closed" in text:
        return f"{text}. If the server requires TLS, add ?tls=true to the URL."
    if "Could not reach any servers in" in text:
        return (
            f"{text} To use only the URL's address, as with a container, add "
            "?directConnection=true."
        )
    return text


def code_of(error: BaseException | None) -> int | None:
    """The server's code for a driver's error, or for the error that `Link` made of one."""
    cause = error.__cause__ if isinstance(error, CDCError) else error
    details = getattr(cause, "details", None)
    return details.get("code") if isinstance(details, Mapping) else None


def is_forbidden(error: BaseException) -> bool:
    """Whether a user who is logged in lacks a privilege."""
    text = str(error.__cause__ or error)
    logged_in = "requires authentication" not in text and "bad auth" not in text
    return logged_in and code_of(error) in (_UNAUTHORIZED, _ATLAS_REFUSAL)


def grant(role: str, database: str, client: Client) -> str:
    """The shell command that gives the client's user a role."""
    user = {"user": "USER", "db": "admin"}
    with suppress(errors.PyMongoError, IndexError):
        user = client.admin.command("connectionStatus")["authInfo"]["authenticatedUsers"][0]
    roles = f'[{{role: "{role}", db: "{database}"}}]'
    return f'db.getSiblingDB("{user["db"]}").grantRolesToUser("{user["user"]}", {roles})'


def in_background(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="cdc_engine-mongodb", daemon=True).start()
    return future


class Link:
    """One client. Replies stay bytes until they are looked into."""

    def __init__(self, address: Address, timeout: float, stopping: threading.Event) -> None:
        self._address = address
        self._stopping = stopping
        self._worked = False
        self._ranks: dict[Any, int] = {}
        self.client = address.client(
            socketTimeoutMS=timeout * 1000,
            timeoutMS=None,
            server_selector=self._same_server,
            uuidRepresentation="unspecified",
            datetime_conversion="DATETIME_AUTO",
        )

    def _same_server(self, servers: list[ServerDescription]) -> list[ServerDescription]:
        """A cursor lives on one server, so keep to the nearest one that was found first."""
        for server in sorted(servers, key=lambda server: server.round_trip_time or 0):
            self._ranks.setdefault(server.address, len(self._ranks))
        return sorted(servers, key=lambda server: self._ranks[server.address])[:1]

    def send(
        self,
        database: str,
        command: Mapping[str, Any],
        session: ClientSession | None = None,
        on_primary: bool = False,
    ) -> Reply:
        """Blocks, so it is for background threads."""
        preference = ReadPreference.PRIMARY if on_primary else self.client.read_preference
        reply: Reply = self.client[database].command(
            dict(command), read_preference=preference, codec_options=_RAW, session=session
        )
        return reply

    def command(self, database: str, command: Mapping[str, Any], on_primary: bool = False) -> Reply:
        reply: Reply = self.call(lambda: self.send(database, command, on_primary=on_primary))
        return reply

    def call(self, work: Callable[[], Any]) -> Any:
        return self.result(in_background(work))

    def result(self, future: Future[Any]) -> Any:
        while not wait([future], 0.05).done:
            if self._stopping.is_set():
                raise SourceUnavailable("The engine is stopping.")
        try:
            result = future.result()
        except errors.PyMongoError as error:
            raise self._address.explain(error, self._worked) from error
        self._worked = True
        return result

    def close(self, first: Callable[[], None] | None = None) -> None:
        def close() -> None:
            with suppress(errors.PyMongoError):
                if first is not None:
                    first()
            self.client.close()

        wait([in_background(close)], 1)


def documents_of(reply: Reply) -> list[bytes]:
    cursor = reply["cursor"]
    batch = cursor["nextBatch"] if "nextBatch" in cursor else cursor["firstBatch"]
    return [bytes(document.raw) for document in batch]


def fitting(budget: int, documents: list[bytes], most: int) -> int:
    """How many documents like these to ask for next, to get about `budget` bytes of events."""
    return max(1, min(most, budget * len(documents) // sum(map(rows.size_of, documents))))
