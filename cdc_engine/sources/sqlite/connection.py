"""The database file, SQL text, and sqlite3's errors as ours."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote

from cdc_engine import urls
from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError, DecodeError, SourceUnavailable

_BUSY_SECONDS: Final = 2.0
_PASSING: Final = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_SCHEMA")


def path_in(database: str | Path) -> Path:
    """As in SQLAlchemy's URLs, three slashes are relative and four absolute."""
    if isinstance(database, str) and "://" in database:
        database = unquote(urls.normalize(database)[1].partition("://")[2].partition("?")[0])
        database = database.removeprefix("/")
    if str(database) in ("", ":memory:") or "mode=memory" in str(database):
        raise ConfigurationError("Capture needs a SQLite file, as in sqlite:///app.db.")
    return Path(database).expanduser().resolve()


def require_file(path: Path) -> None:
    if not path.is_file():
        raise ConfigurationError(
            f"There is no database at {path}. After sqlite: three slashes begin a relative path, "
            "and four an absolute one."
        )


def connect(path: Path) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < (3, 37):
        raise ConfigurationError(f"Capture needs SQLite 3.37, not {sqlite3.sqlite_version}.")
    require_file(path)
    address = f"{path.as_uri()}?mode=rw"
    return sqlite3.connect(
        address, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


@contextmanager
def transaction(connection: sqlite3.Connection, mode: str = "DEFERRED") -> Iterator[None]:
    connection.execute(f"BEGIN {mode}")
    with connection:
        yield


@contextmanager
def explained() -> Iterator[None]:
    """Also a decorator."""
    try:
        yield
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith(_PASSING):
            raise SourceUnavailable(f"SQLite: {error}") from None
        if "decode to UTF-8" in str(error):  # The message goes on to quote the value.
            raise DecodeError("A text value is not UTF-8. Store such bytes as a blob.") from None
        raise ConfigurationError(f"SQLite refused: {error}.") from None


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def to_json(value: Any) -> Json:
    if isinstance(value, float) and math.isinf(value):
        return {"infinite": value > 0}
    return {"hex": value.hex()} if isinstance(value, bytes) else value


def literal(value: Json) -> str:
    if isinstance(value, dict):
        if "infinite" in value:
            return "9e999" if value["infinite"] else "-9e999"
        return f"x'{bytes.fromhex(value['hex']).hex()}'"
    if isinstance(value, str):
        return "('" + value.replace("'", "''").replace("\0", "' || char(0) || '") + "')"
    return "NULL" if value is None else repr(value + 0)
