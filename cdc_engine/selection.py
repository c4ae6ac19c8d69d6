"""Which tables the user's names and globs mean."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cdc_engine.errors import ConfigurationError
from cdc_engine.tables import OWN_NAMESPACE, TableName


@dataclass(frozen=True)
class Listing:
    """The user tables of a source."""

    tables: Sequence[TableName]
    by_name_only: Sequence[TableName] = ()
    """What no glob matches, such as views. Naming one lets `Reader.check` say what is wrong."""
    home: str | None = None
    """The one namespace that bare names and globs can mean, or None for any."""
    preferred: str | None = None
    """The namespace that wins where a bare name is in several."""


class Narrowed(str):
    """A glob that matches only the tables that it `admits`. Its `repr` must show its rules."""

    def admits(self, table: TableName) -> bool:
        raise NotImplementedError


@dataclass(frozen=True)
class Selection:
    """Names resolved once, and globs that also match tables created later."""

    names: frozenset[TableName]
    globs: tuple[str, ...]
    home: str | None

    @classmethod
    def resolve(cls, patterns: Iterable[str], listing: Listing) -> Selection:
        names: set[TableName] = set()
        globs: list[str] = []
        for pattern in patterns:
            if isinstance(pattern, Narrowed):
                if not cls(frozenset(), (pattern,), listing.home).among(listing):
                    raise ConfigurationError(f"No table matches {pattern!r}.")
                globs.append(pattern)
            elif name := _find(pattern, listing):
                names.add(name)
            elif any(char in pattern for char in "*?["):
                glob = cls(frozenset(), (_unquoted(pattern),), listing.home)
                if pattern != "*" and not glob.among(listing):
                    raise _no_match(pattern, listing)
                globs += glob.globs
            else:
                raise _no_match(pattern, listing)
        return cls(frozenset(names), tuple(globs), listing.home)

    def matches(self, table: TableName) -> bool:
        if table.namespace == OWN_NAMESPACE:
            return False
        at_home = self.home in (None, table.namespace)
        return table in self.names or any(
            ("." in glob and fnmatchcase(str(table), glob))
            or (at_home and fnmatchcase(table.name, glob))
            for glob in self.globs
            if not isinstance(glob, Narrowed) or glob.admits(table)
        )

    def among(self, listing: Listing) -> list[TableName]:
        named = [table for table in listing.by_name_only if table in self.names]
        return sorted([*filter(self.matches, listing.tables), *named])


def _unquoted(pattern: str) -> str:
    return pattern.strip().replace('"', "").replace("`", "")


def _find(pattern: str, listing: Listing) -> TableName | None:
    spellings = (pattern, _unquoted(pattern))
    tables = [t for t in (*listing.tables, *listing.by_name_only) if t.namespace != OWN_NAMESPACE]
    found = [t for t in tables if str(t) in spellings] or [
        t for t in tables if t.name in spellings and listing.home in (None, t.namespace)
    ]
    found = [t for t in found if t.namespace == listing.preferred] or found
    if len(found) > 1:
        choices = " or ".join(repr(str(table)) for table in sorted(found))
        raise ConfigurationError(f"The table name {pattern!r} is ambiguous. Write {choices}.")
    return found[0] if found else None


def _no_match(pattern: str, listing: Listing) -> ConfigurationError:
    wanted = _unquoted(pattern).lower()
    spellings: dict[str, list[str]] = {}
    for table in listing.tables:
        spelling = str(table) if "." in wanted else table.name
        spellings.setdefault(spelling.lower(), []).append(str(table))
    close = [
        name for match in difflib.get_close_matches(wanted, spellings) for name in spellings[match]
    ]
    if "," in pattern:
        hint = "Pass several tables as separate strings."
    elif close:
        hint = f"Did you mean {' or '.join(map(repr, close[:3]))}?"
    else:
        hint = "Check its spelling, the database in the URL, and that this role can see it."
    return ConfigurationError(f"No table matches {pattern!r}. {hint}")
