"""Debezium's include and exclude lists."""

from __future__ import annotations

from typing import Self

from cdc_engine.debezium.config.keys import Keys, any_matches
from cdc_engine.errors import ConfigurationError
from cdc_engine.selection import Narrowed
from cdc_engine.tables import TableName


class NameList:
    """The pair of lists for one kind of name, such as `table`."""

    def __init__(self, keys: Keys, kind: str) -> None:
        self.kind = kind
        self.included = keys.patterns(f"{kind}.include.list", f"{kind}.whitelist")
        self.excluded = keys.patterns(f"{kind}.exclude.list", f"{kind}.blacklist")
        if self.included and self.excluded:
            raise ConfigurationError(f"Give {kind}.include.list or {kind}.exclude.list, not both.")

    def __bool__(self) -> bool:
        return bool(self.included or self.excluded)

    def __str__(self) -> str:
        patterns = ",".join(pattern.pattern for pattern in self.included or self.excluded)
        return f"{self.kind}.{'include' if self.included else 'exclude'}.list={patterns}"

    def admits(self, name: str) -> bool:
        if self.included:
            return any_matches(self.included, name)
        return not any_matches(self.excluded, name)


class ListedTables(Narrowed):
    _namespaces: NameList
    _tables: NameList

    def __new__(cls, glob: str, namespaces: NameList, tables: NameList) -> Self:
        self = super().__new__(cls, glob)
        self._namespaces, self._tables = namespaces, tables
        return self

    def __repr__(self) -> str:
        rules = [str(names) for names in (self._namespaces, self._tables) if names]
        return " with ".join(rules) or super().__repr__()

    def admits(self, table: TableName) -> bool:
        return self._namespaces.admits(table.namespace) and self._tables.admits(str(table))
