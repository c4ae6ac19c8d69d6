"""Database URLs as users type them, and the same with their secrets hidden."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

from cdc_engine.errors import ConfigurationError

_SCHEME = re.compile(r"(?:jdbc:)?([a-z][a-z0-9]*)(\+\w+)?://", re.IGNORECASE)
# All that follows is hidden too, since an "&" may be part of the secret.
_SECRET_OPTION = re.compile(
    r"([?&;\s][\w.]*(?:password|passwd|secret|token|properties)\w*=).*", re.I | re.S
)
# An address, and then options up to one whose value may hold an "@", as in "/db?user=me@example".
_TEXT_OPTION = re.compile(
    r"(?:^(?:\[[^]]*]|[^@/?:]*)(?::\d+(?:,[^@/?]*)?)?|@[^@/?]*)(?:/[^@?]*)?(\?)(?:[^@]*[&;])?[\w.]*"
    r"(?:user|pass|secret|token|name|auth|ssl|tls|host|socket|options|service)[\w.]*=",
    re.I,
)


def normalize(url: str) -> tuple[str, str]:
    """The scheme, and the URL without stray quotes, white space or a driver suffix."""
    url = url.strip().strip("'\"").strip()
    match = _SCHEME.match(url)
    if not match:
        # The text is not repeated: with no structure, a password cannot be told from the rest.
        raise ConfigurationError(
            "That is not a URL. Write it as in postgresql://user:password@host:5432/database."
        )
    scheme, suffix = match[1].lower(), (match[2] or "").lower()
    kept = suffix if suffix == "+srv" else ""
    return scheme, f"{scheme}{kept}://{url[match.end() :]}"


def redact(url: str) -> str:
    """Hide passwords, also ones whose special characters were not escaped."""
    scheme, separator, rest = url.partition("://")
    login, at, address = _split_login(rest)
    user, colon, _ = login.partition(":")
    address = _SECRET_OPTION.sub(r"\1***", address)
    return scheme + separator + user + (colon and ":***") + at + address


def escape_password(url: str) -> str:
    """Percent-encode a user and password that were pasted as they are."""
    scheme, separator, rest = url.partition("://")
    login, at, address = _split_login(rest)
    if re.search(r"\?\w+=", login) and not re.match(r"[^/?&]*(/|:\d)", address):
        # A wrong guess would send the password to a host that is only an option's value.
        raise ConfigurationError(
            'The URL has an "@" that may belong to its password or to an option. Write it as %40.'
        )
    user, colon, password = login.partition(":")
    return scheme + separator + _escaped(user) + colon + _escaped(password) + at + address


def _escaped(text: str) -> str:
    is_raw = re.search(r"@|%(?![0-9a-fA-F]{2})", text) or re.search("[\0\ufffd]", unquote(text))
    if is_raw:
        return quote(text, safe="")
    if re.fullmatch(r"[\w.~%+-]*", text, re.ASCII):
        return text  # Its "+" may come from `quote_plus`, which pymongo asks for.
    return quote(text, safe="%")  # SQLAlchemy and libpq ask to escape only some characters.


def _split_login(rest: str) -> tuple[str, str, str]:
    options = _TEXT_OPTION.search(rest)
    cut = options.start(1) if options else len(rest)
    login, at, address = rest[:cut].rpartition("@")
    return login, at, address + rest[cut:]
