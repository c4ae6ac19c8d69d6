"""Layouts for reading without a publication: every column, every row, and whole old rows."""

from __future__ import annotations

from dataclasses import replace

from cdc_engine.sources.postgres.catalog import ColumnInfo, TableInfo
from cdc_engine.sources.postgres.decoder import Attribute, Relation
from cdc_engine.sources.postgres.layouts import Layouts
from cdc_engine.sources.postgres.publication import Publication
from cdc_engine.sources.postgres.rows import Layout
from cdc_engine.sources.postgres.sessions import Sessions
from cdc_engine.tables import TableName


class Everything(Publication):
    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions, "", True, 0)

    def columns(self, table: TableInfo) -> list[ColumnInfo]:
        # Triggers see a virtual generated column as null.
        return [column for column in table.columns if column.generated != "v"]

    def row_filter(self, table: TableInfo) -> str | None:
        return None


class WholeLayouts(Layouts):
    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions, Everything(sessions))

    def of_table(self, info: TableInfo) -> Layout:
        return super().of_table(replace(info, identity="f"))

    def of_attributes(
        self, oid: int, name: TableName, info: TableInfo | None, attributes: list[Attribute]
    ) -> Layout:
        self._types.forget_user_types()
        return self._build(Relation(oid, *name, "f", tuple(attributes)), info, {})
