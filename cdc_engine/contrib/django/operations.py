"""Migration operations."""

from __future__ import annotations

from typing import Any

from django.db.migrations.operations.base import Operation


class ReplicaIdentityFull(Operation):
    """Makes PostgreSQL log a model's whole old rows. On other databases it does nothing."""

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name

    def describe(self) -> str:
        return f"Log whole old rows of {self.model_name}"

    def references_model(self, name: str, app_label: str) -> bool:
        return name.lower() == self.model_name.lower()

    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        self._set("FULL", to_state.apps.get_model(app_label, self.model_name), schema_editor)

    def database_backwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        self._set("DEFAULT", to_state.apps.get_model(app_label, self.model_name), schema_editor)

    def _set(self, identity: str, model: Any, editor: Any) -> None:
        database = editor.connection
        if database.vendor == "postgresql" and self.allow_migrate_model(database.alias, model):
            table = editor.quote_name(model._meta.db_table)
            editor.execute(f"ALTER TABLE {table} REPLICA IDENTITY {identity}", None)
