"""Where a server is, and how to log in to it. PyMySQL does the login and TLS."""

from __future__ import annotations

import ssl
import struct
from collections.abc import Callable
from functools import cached_property
from typing import Any, Final
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql

from cdc_engine import urls
from cdc_engine.errors import ConfigurationError, SourceUnavailable

Password = str | Callable[[], str]

_CLEAR_TEXT_LOGINS: Final = ("mysql_clear_password", "dialog")
_TLS_MODES: Final = {
    **dict.fromkeys(("disabled", "disable", "false", "0"), "disabled"),
    **dict.fromkeys(("preferred", "prefer"), "preferred"),
    **dict.fromkeys(("required", "require", "true", "1", "skipverify"), "required"),
    "verifyca": "verify_ca",
    **dict.fromkeys(("verifyidentity", "verifyfull"), "verify_identity"),
}
_TLS_SWITCHES: Final = {
    "ssldisabled": "disabled",
    "sslverifycert": "verify_ca",
    "sslverifyidentity": "verify_identity",
}
_SYNONYMS: Final = {
    **dict.fromkeys(("ssl", "usessl", "tls"), "sslmode"),
    "socket": "unixsocket",
    "sslrootcert": "sslca",
}
_OPTIONS: Final = {"user", "password", "unixsocket", "sslmode", "sslca", "sslcert", "sslkey"}
# URLs copied from an application carry these. They say how that application wants its values.
_IRRELEVANT: Final = {
    *("charset", "collation", "characterencoding", "useunicode", "autocommit", "binaryprefix"),
    *("servertimezone", "parsetime", "loc", "allowpublickeyretrieval", "autoreconnect"),
    *("reconnect", "connecttimeout", "readtimeout", "writetimeout", "localinfile"),
}


def _plain(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")


class Address:
    def __init__(
        self, url: str, password: Password | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        scheme, url = urls.normalize(url)
        if scheme not in ("mysql", "mariadb"):
            raise ConfigurationError(f"Start the URL with mysql:// or mariadb://, not {scheme}://.")
        self.shown = urls.redact(url)
        try:
            parts = urlsplit(urls.escape_password(url))
            self.port = parts.port or 3306
        except ValueError:
            raise ConfigurationError(
                f"{self.shown} has no valid host and port. Name one server, as in "
                "mysql://user:password@host:3306/database."
            ) from None
        self.host = parts.hostname or "localhost"
        self.database = unquote(parts.path.strip("/")) or None
        self._options = self._read_options(parts.query)
        self.user = self._options.get("user") or unquote(parts.username or "") or None
        self._password = password or self._options.get("password") or unquote(parts.password or "")
        self._given_tls = tls
        self._tls_mode = "required" if tls else self._read_tls_mode()

    def __str__(self) -> str:
        return self._options.get("unixsocket") or f"{self.host}:{self.port}"

    def login(self, timeout: float, **options: Any) -> pymysql.Connection[Any]:
        try:
            password = self._password() if callable(self._password) else self._password
        except Exception as error:
            raise SourceUnavailable(f"The password callable raised {type(error)}.") from error
        insists = self._tls_mode not in ("disabled", "preferred")
        connection: pymysql.Connection[Any] = pymysql.connect(
            host=self.host,
            port=self.port,
            unix_socket=self._options.get("unixsocket"),
            user=self.user,
            password=password.encode(),
            database=self.database,
            connect_timeout=timeout,
            read_timeout=timeout,
            write_timeout=timeout,
            autocommit=True,
            program_name="cdc_engine",
            ssl=self._tls if insists else None,
            ssl_disabled=not insists,
            defer_connect=True,
            auth_plugin_map=dict.fromkeys(_CLEAR_TEXT_LOGINS, self._guard_password),
            **options,
        )
        if self._tls_mode == "preferred":
            # Left to itself, PyMySQL loads every system certificate for each connection.
            connection.ssl, connection.ctx = True, self._tls  # type: ignore[attr-defined]
        try:
            connection.connect()
        except (struct.error, LookupError, ValueError):
            raise ConfigurationError(
                f"{self} does not answer a login as MySQL does. Name a user, and the classic port: "
                "usually 3306, and not 33060."
            ) from None
        return connection

    def _guard_password(self, connection: Any) -> None:
        """Stands in for a login method's handler. With None, PyMySQL uses its own."""
        if self._tls_mode == "preferred" and not connection._secure:
            raise ConfigurationError(
                f"{self} asks for the password in clear text, and offers no TLS. Turn TLS on at "
                "the server, or accept that with ?ssl_mode=disabled."
            )

    def _read_options(self, query: str) -> dict[str, str]:
        options = {}
        for name, value in parse_qsl(query.replace("+", "%2B")):
            option = _SYNONYMS.get(_plain(name), _plain(name))
            if option in _TLS_SWITCHES:
                if value.lower() in ("true", "1", "yes", "on"):
                    options[option] = value
            elif option in _OPTIONS:
                options[option] = value
            elif option not in _IRRELEVANT:
                # After a password with a bare "&", the name would be a piece of that password.
                shown = "an option" if "password" in options else f"the option {name!r}"
                raise ConfigurationError(
                    f"The URL has {shown} that is not known. Use ssl_mode, ssl_ca, ssl_cert, "
                    "ssl_key, unix_socket, user or password."
                )
        return options

    def _read_tls_mode(self) -> str:
        options = self._options
        for switch in reversed(_TLS_SWITCHES):
            if switch in options:
                return _TLS_SWITCHES[switch]
        default = "required" if "sslcert" in options else "preferred"
        mode = _TLS_MODES.get(_plain(options.get("sslmode", default)))
        if mode is None:
            raise ConfigurationError(
                f"ssl_mode={options['sslmode']} is no mode. Use disabled, preferred, required, "
                "verify_ca or verify_identity."
            )
        return "verify_ca" if "sslca" in options and mode in ("preferred", "required") else mode

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        if self._given_tls:
            return self._given_tls
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self._tls_mode == "verify_identity"
        try:
            if not self._tls_mode.startswith("verify"):
                context.verify_mode = ssl.CERT_NONE
            elif "sslca" in self._options:
                context.load_verify_locations(self._options["sslca"])
            else:
                context.load_default_certs()
            if "sslcert" in self._options:
                context.load_cert_chain(self._options["sslcert"], self._options.get("sslkey"))
        except OSError as error:
            raise ConfigurationError(
                f"Cannot load the URL's ssl_ca, ssl_cert or ssl_key: {error}. Name PEM files."
            ) from None
        return context
