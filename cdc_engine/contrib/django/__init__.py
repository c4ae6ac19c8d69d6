"""Django: add this package to INSTALLED_APPS, and register handlers in each app's `cdc.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cdc_engine.contrib.django.handlers import DjangoEngine, exactly_once, project_engine
from cdc_engine.contrib.django.rows import instance
from cdc_engine.contrib.django.workers import with_engine

__all__ = ["engine", "exactly_once", "instance", "with_engine"]

if TYPE_CHECKING:
    engine: DjangoEngine


def __getattr__(name: str) -> DjangoEngine:
    if name != "engine":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return project_engine()
