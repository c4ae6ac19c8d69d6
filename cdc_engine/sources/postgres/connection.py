"""Connections that never hang, and psycopg's errors as ours."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, Final

import psycopg
from psycopg.conninfo import conninfo_to_dict

from cdc_engine import urls
from cdc_engine.errors import CDCError, ConfigurationError, SourceUnavailable

# After this much silence, a second connection asks whether the server is still at work.
SILENCE_SECONDS: Final = 10.0

_POOLER_FIX: Final = (
    "A connection pooler such as PgBouncer seems to be in the way. Connect to PostgreSQL's own "
    "host and port."
)
# libpq gives no SQLSTATE for a refused connection, only the server's words.
_REFUSALS: Final = {
    "unsupported startup parameter|unsupported options|IDENTIFY_SYSTEM": _POOLER_FIX,
    "authentication failed|no password supplied": (
        "Check the user and the password. In a URL, write a % as %25."
    ),
    "pg_hba.conf": "Allow this host, user and database in pg_hba.conf, or check sslmode.",
    '(database|role) ".*" does not exist|no such (database|user)': "Check the names in the URL.",
    "not permitted to log in": "Run ALTER ROLE ... LOGIN.",
    "permission denied for database": "Run GRANT CONNECT ON DATABASE ... TO the role.",
    "certificate|does not support SSL|private key": "Check sslmode and the TLS files in the URL.",
    r"invalid (\w+ )*(value|port|number)|unrecognized conf": "Check the options in the URL.",
}
_PASSING_STATES: Final = ("08", "25P03", "25P04", "40", "53", "55P03", "55006", "57", "58", "72")


class Connection(psycopg.Connection[tuple[Any, ...]]):
    on_silence: Callable[[float], None] = staticmethod(lambda seconds: None)
    """Called about ten times a second while the server is silent. It raises to give up."""

    def rows(self, query: str, values: Any = None) -> list[tuple[Any, ...]]:
        cursor = self.execute(query, values)
        return cursor.fetchall() if cursor.description is not None else []

    def value(self, query: str, values: Any = None) -> Any:
        rows = self.rows(query, values)
        return rows[0][0] if rows else None

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    def note_silence(self, seconds: float) -> None:
        try:
            self.on_silence(seconds)
        except BaseException:
            with suppress(psycopg.Error):  # Or the server would go on waiting for its locks.
                self.cancel_safe(timeout=1)
            self.close()
            raise

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        heard_at = monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard_at = monotonic()
                else:
                    self.note_silence(monotonic() - heard_at)
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


class Server:
    """Where to connect, and as whom."""

    def __init__(
        self, url: str, password: str | Callable[[], str] | None = None, **options: Any
    ) -> None:
        scheme, url = urls.normalize(url)
        if scheme not in ("postgresql", "postgres"):
            raise ConfigurationError(
                f"A PostgreSQL URL starts with postgresql://, not {scheme}://."
            )
        url = urls.escape_password(url)
        self.shown = urls.redact(url)
        self._password = password
        try:
            self._options: dict[str, Any] = conninfo_to_dict(url, **options)
        except (psycopg.ProgrammingError, UnicodeError) as error:
            # Whatever else libpq says may quote a piece of the password.
            unknown = re.search(
                r'invalid (?:URI query parameter|connection option):? "(\w+)"', str(error)
            )
            is_shown = unknown and (f"{unknown[1]}=" in self.shown or unknown[1] in options)
            cause = unknown[0] if unknown and is_shown else "it is malformed"
            raise ConfigurationError(
                f"Cannot use {self.shown}: {cause}. Write it as in "
                "postgresql://user:password@host:5432/database?sslmode=require."
            ) from None
        if not re.fullmatch(r"[\d,]*", str(self._options.get("port", ""))):
            raise ConfigurationError(f"The port in {self.shown} must be a number.")

    def connect(self, settings: dict[str, Any] | None = None, **options: Any) -> Connection:
        options = {"connect_timeout": 5, **self._options, **options}
        options["client_encoding"] = "UTF8"
        if settings:
            flags = (f"-c {name}={value}" for name, value in settings.items())
            options["options"] = " ".join([options.get("options", ""), *flags]).strip()
        if self._password:
            try:
                options["password"] = (
                    self._password() if callable(self._password) else self._password
                )
            except Exception as error:
                raise SourceUnavailable(f"The password callable raised {type(error)}.") from error
        try:
            return Connection.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            raise self.refusal(error) from None

    def refusal(self, error: psycopg.Error) -> CDCError:
        said = " ".join(str(error).split())
        if re.search("start WAL ?sender", said, re.IGNORECASE):
            return MayNotReplicate(said)
        for pattern, fix in _REFUSALS.items():
            if re.search(pattern, said):
                return ConfigurationError(f"Cannot use {self.shown}: {said}. {fix}")
        return SourceUnavailable(f"Cannot reach {self.shown}: {said}")

    def watch(self, connection: Connection, tick: Callable[[], None] = lambda: None) -> None:
        """Give up on a silent connection unless the server is seen to be working for it."""
        pid, asked_at = connection.info.backend_pid, 0.0

        def on_silence(seconds: float) -> None:
            nonlocal asked_at
            tick()
            if min(seconds, monotonic() - asked_at) > SILENCE_SECONDS:
                asked_at = monotonic()
                if not self._is_working(pid):
                    raise SourceUnavailable(f"The connection to {self.shown} has gone silent.")

        connection.on_silence = on_silence

    def _is_working(self, pid: int) -> bool:
        with self.connect() as connection:
            connection.on_silence = give_up_after(SILENCE_SECONDS / 2)
            query = (
                "SELECT state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'"
                " FROM pg_stat_activity WHERE pid = %s"
            )
            return bool(connection.value(query, [pid]))


class MayNotReplicate(ConfigurationError):
    """The role lacks the REPLICATION attribute."""


def give_up_after(limit: float) -> Callable[[float], None]:
    def on_silence(seconds: float) -> None:
        if seconds > limit:
            raise SourceUnavailable(f"PostgreSQL gave no answer for {limit:g} s.")

    return on_silence


def may_pass(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate.startswith(_PASSING_STATES)


@contextmanager
def explained() -> Iterator[None]:
    """Also a decorator."""
    try:
        yield
    except psycopg.Error as error:
        said = error.diag.message_primary or " ".join(str(error).split())
        if may_pass(error):
            raise SourceUnavailable(f"PostgreSQL: {said}") from None
        hint = error.diag.message_hint or error.diag.message_detail or ""
        raise ConfigurationError(f"PostgreSQL refused: {said}. {hint}".strip()) from None


def quote(*names: str) -> str:
    """A name for SQL, also for the SQL that error messages suggest."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    """Means the same whatever `standard_conforming_strings` is."""
    if "\0" in text:
        raise ConfigurationError("PostgreSQL text cannot hold a NUL character.")
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
