"""Database URLs as users type them, and the same with their secrets hidden."""

from __future__ import annotations

import re

from cdc_engine.errors import ConfigurationError

_SCHEME = re.compile(r"(?:jdbc:)?([a-z][a-z0-9]*)(\+\w+)?://", re.IGNORECASE)
_SECRET_OPTION = re.compile(
    r"([?&;\s][\w.]*(?:password|passwd|secret|token|properties)\w*=)[^&]*", re.I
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
    """Percent-encode what a typed password holds that would otherwise end it early."""
    scheme, separator, rest = url.partition("://")
    login, at, address = _split_login(rest)
    login = re.sub(r"[@/?#\[\] ]|%(?![0-9a-fA-F]{2})", lambda m: f"%{ord(m[0]):02X}", login)
    user, colon, password = login.partition(":")
    login = user + colon + password.replace(":", "%3A")
    return scheme + separator + login + at + address


def _split_login(rest: str) -> tuple[str, str, str]:
    # An "@" in an option's value, as in "/db?user=me@example", ends no password.
    options = re.search(r"(?:^|@)[^@/?:]*(?::\d+)?(?:/[^@?]*)?(\?\w+=)", rest)
    cut = options.start(1) if options else len(rest)
    login, at, address = rest[:cut].rpartition("@")
    return login, at, address + rest[cut:]
