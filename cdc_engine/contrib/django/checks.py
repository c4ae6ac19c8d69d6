"""System checks. Faults of the server are warnings, since an error would block `migrate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from django.core import checks
from django.db import connections

from cdc_engine.cli.doctor import examine
from cdc_engine.contrib.django.databases import DjangoSource
from cdc_engine.contrib.django.handlers import project_engine
from cdc_engine.contrib.django.workers import is_testing
from cdc_engine.errors import CDCError, ConfigurationError
from cdc_engine.runtime.plan import Plan


def check_settings(**context: Any) -> list[checks.CheckMessage]:
    try:
        engine = project_engine()
        Plan(engine._settings, engine._handlers)
    except ConfigurationError as error:
        return [checks.Error(str(error), id="cdc_engine.E001")]
    found: list[checks.CheckMessage] = [
        checks.Error(fault, id="cdc_engine.E002") for fault in engine.exactly_once_faults()
    ]
    if not engine.handlers:
        hint = "Register one with @engine.on_change in the cdc.py of an installed app."
        found.append(checks.Warning("There is no handler.", hint, id="cdc_engine.W001"))
    if isinstance(source := engine._settings.source, DjangoSource) and not is_testing():
        try:
            source.current()
        except ConfigurationError as error:
            found.append(checks.Warning(str(error), id="cdc_engine.W002"))
    return found


def check_server(
    databases: Sequence[str] | None = None, **context: Any
) -> list[checks.CheckMessage]:
    if not databases or is_testing() or check_settings():
        return []
    engine = project_engine()
    if engine.database not in databases or _has_unapplied_migrations(engine.database):
        return []
    try:
        findings = examine(engine)
    except CDCError as error:
        return [checks.Warning(str(error), id="cdc_engine.W003")]
    return [checks.Warning(fault, id="cdc_engine.W003") for fault in findings.faults]


def _has_unapplied_migrations(alias: str) -> bool:
    """They may be what creates a table, or sets its replica identity."""
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connections[alias])
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))
