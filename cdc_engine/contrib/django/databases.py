"""An entry of `DATABASES` as a source."""

from __future__ import annotations

import os
from collections.abc import Mapping
from ssl import SSLContext
from typing import Any, Final
from urllib.parse import quote, urlencode

from django.db import connections

from cdc_engine.commits import Json
from cdc_engine.errors import ConfigurationError
from cdc_engine.offsets.base import OffsetStore
from cdc_engine.sources.base import Context, Reader, Source
from cdc_engine.sources.sqlite import SQLiteSource

_MYSQL_URL_OPTIONS: Final = (
    *("unix_socket", "socket", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key"),
    *("ssl_verify_cert", "ssl_verify_identity", "ssl_disabled"),
)


class DjangoSource(Source):
    """Looks at the settings when it is used: a test run renames the database after start-up."""

    def __init__(self, alias: str) -> None:
        self.alias = alias
        self._built: tuple[dict[str, Any], Source] | None = None

    def __repr__(self) -> str:
        return f"DATABASES[{self.alias!r}]"

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.current().kind

    @property
    def has_transactions(self) -> bool:  # type: ignore[override]
        return connections[self.alias].vendor != "sqlite"

    def connect(self, context: Context) -> Reader:
        return self.current().connect(context)

    def default_store(self) -> OffsetStore:
        return self.current().default_store()

    def describe_position(self, position: Json) -> str:
        return self.current().describe_position(position)

    def current(self) -> Source:
        settings = connections.settings[self.alias]
        if self._built is None or self._built[0] != settings:
            self._built = dict(settings), self._build(settings)
        return self._built[1]

    def _build(self, settings: Mapping[str, Any]) -> Source:
        database = connections[self.alias]
        if database.vendor == "postgresql":
            return _postgres(settings)
        if database.vendor == "mysql":
            return _mysql(settings)
        if database.vendor == "sqlite":
            return SQLiteSource(settings["NAME"])
        raise ConfigurationError(
            f"{self!r} is {database.vendor}, which cannot be captured. Use PostgreSQL, MySQL, "
            'MariaDB or SQLite, or name another alias in CDC_ENGINE = {"database": ...}.'
        )


def _login(settings: Mapping[str, Any], database_option: str) -> dict[str, Any]:
    given = {name.lower(): settings[name] for name in ("USER", "PASSWORD", "HOST", "PORT")}
    given[database_option] = settings["NAME"]
    return {name: value for name, value in given.items() if value}


def _url(scheme: str, user: object, host: object, port: object, database: object) -> str:
    user, host, database = (quote(str(part or ""), safe=":") for part in (user, host, database))
    address = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    return f"{scheme}://{user.replace(':', '%3A')}{'@' if user else ''}{address}/{database}"


def _postgres(settings: Mapping[str, Any]) -> Source:
    from psycopg.pq import Conninfo

    from cdc_engine.sources.postgres import PostgresSource

    # OPTIONS also holds what is Django's own, such as `pool`.
    known = {option.keyword.decode() for option in Conninfo.get_defaults()}
    options = {name: value for name, value in settings["OPTIONS"].items() if name in known}
    options |= _login(settings, "dbname")
    # The URL is what messages show. The options count, and can hold several hosts or a socket.
    shown = _url("postgresql", *map(options.get, ("user", "host", "port", "dbname")))
    return PostgresSource(shown, **options)


def _mysql(settings: Mapping[str, Any]) -> Source:
    from pymysql.optionfile import Parser

    from cdc_engine.sources.mysql import MySQLSource

    given = settings["OPTIONS"]
    options: dict[str, Any] = {}
    if path := given.get("read_default_file"):
        file, group = Parser(), given.get("read_default_group", "client")
        file.read(os.path.expanduser(path))
        names = file.options(group) if file.has_section(group) else []
        options = {name.replace("-", "_"): file.get(group, name) for name in names}
    options |= {**_login(settings, "database"), **given}
    if isinstance(tls := options.get("ssl"), dict):
        options |= {f"ssl_{name}": value for name, value in tls.items()}
    options.setdefault("ssl_mode", "required" if tls else None)
    host = options.get("host") or "localhost"
    if host.startswith("/"):
        host, options["socket"] = "localhost", host
    query = urlencode(
        {name: options[name] for name in _MYSQL_URL_OPTIONS if options.get(name)}, quote_via=quote
    )
    url = _url("mysql", options.get("user"), host, options.get("port"), options.get("database"))
    context = tls if isinstance(tls, SSLContext) else None
    return MySQLSource(f"{url}?{query}".rstrip("?"), password=options.get("password"), ssl=context)
