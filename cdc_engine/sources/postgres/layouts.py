"""Makes layouts: from the log's Relation messages, and from the catalog for snapshots."""

from __future__ import annotations

import re
from collections.abc import Mapping

from cdc_engine.selection import Selection
from cdc_engine.sources.postgres import catalog
from cdc_engine.sources.postgres.catalog import TableInfo
from cdc_engine.sources.postgres.connection import quote
from cdc_engine.sources.postgres.decoder import Attribute, Relation
from cdc_engine.sources.postgres.publication import Publication
from cdc_engine.sources.postgres.rows import Layout
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.sources.postgres.types import Types
from cdc_engine.tables import Table, TableName


class Layouts:
    def __init__(self, sessions: Sessions, publication: Publication) -> None:
        self._sessions = sessions
        self._publication = publication
        self._types = Types(sessions.main)
        self._latest: dict[int, Layout] = {}
        self._partly_logged: set[int] = set()
        self.selection = Selection(frozenset(), (), None)
        self.names_by_oid: dict[int, TableName] = {}

    def of_table(self, info: TableInfo) -> Layout:
        """With the columns that the stream has, and no others."""
        attributes = tuple(
            Attribute(column.name, column.type_oid, column.typmod, column in info.key)
            for column in self._publication.columns(info)
        )
        return self._build(Relation(info.oid, *info.name, info.identity, attributes), info, {})

    def of_relation(self, relation: Relation, base_types: Mapping[int, str]) -> Layout | None:
        """None for a table that is not captured."""
        name = TableName(relation.namespace, relation.name)
        if not self.selection.matches(name) and relation.oid in self.names_by_oid:
            name = self.names_by_oid[relation.oid]  # It had, or now has, another name.
        info = catalog.table_by_oid(self._sessions.main, relation.oid)
        if info and info.root != info.oid and relation.identity != "f":
            # Rows carry the root's tag for whole old rows, though this partition logs keys only.
            self._partly_logged.add(info.root)
            if root := self._latest.get(info.root):
                root.whole_old_rows = False
        if not self.selection.matches(name):
            return None
        if relation.oid in self._latest:
            self._types.forget_user_types()
        renamed = relation._replace(namespace=name.namespace, name=name.name)
        layout = self._latest[relation.oid] = self._build(renamed, info, base_types)
        layout.whole_old_rows &= relation.oid not in self._partly_logged
        return layout

    def _build(
        self, relation: Relation, info: TableInfo | None, base_types: Mapping[int, str]
    ) -> Layout:
        name = TableName(relation.namespace, relation.name)
        names = [attribute.name for attribute in relation.attributes]
        today = {n: info.same_column(n, i, names) for i, n in enumerate(names)} if info else {}
        then = {column.name: name for name, column in today.items() if column}
        key = [then.get(column.name, "") for column in info.key] if info else []
        if relation.identity != "f":  # With FULL, every column is flagged.
            flagged = [a.name for a in relation.attributes if a.is_identity]
            key = key if set(key) == set(flagged) else flagged
        key = key if all(key) else []
        types = [
            self._types.get(a.type_oid, a.typmod, base_types.get(a.type_oid, ""))
            for a in relation.attributes
        ]
        required = {n for n, column in today.items() if column and column.not_null}
        columns = [type.column(n, n not in required) for n, type in zip(names, types, strict=True)]
        fix = f"Run: ALTER TABLE {quote(*name)} REPLICA IDENTITY FULL;"
        if info and info.partitioned:
            fix += " and the same for each of its partitions."
        topic = re.sub(r"[^\w.-]", "_", f"{self._sessions.context.topic_prefix}.{name}", flags=re.A)
        table = Table(
            name, tuple(columns), tuple(key), topic, None if relation.identity == "f" else fix
        )
        layout = Layout(relation.oid, table, [type.load for type in types], key)
        layout.deferrable = bool(key and info and info.deferrable)
        return layout
