"""`doctor`: everything that would keep an engine from starting, and what may stop it later."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

from cdc_engine.cli.output import printable
from cdc_engine.cli.targets import Target
from cdc_engine.engine import Engine
from cdc_engine.errors import (
    ConfigurationError,
    OffsetStoreError,
    PositionLost,
)
from cdc_engine.runtime import state
from cdc_engine.runtime.handlers import Handler
from cdc_engine.runtime.plan import Plan
from cdc_engine.selection import Listing, Selection
from cdc_engine.sources.base import Context, Reader


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    tables: int = 0

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except (ConfigurationError, OffsetStoreError, PositionLost) as error:
            self.faults += [line for line in str(error).splitlines() if line not in self.faults]


def doctor(arguments: Namespace) -> int:
    target = Target(arguments, default_name="doctor")
    target.refuse_tables_unless_url()
    findings = examine(target.engine)
    for label, lines in (("fault", findings.faults), ("advice", findings.advice)):
        for line in lines:
            print(f"{label}: {printable(line)}")
    if not findings.faults:
        print(f"Ready to capture {findings.tables} table{'s' * (findings.tables != 1)}.")
    return 2 if findings.faults else 0


def examine(engine: Engine) -> Findings:
    settings, findings = engine._settings, Findings()
    context = Context(settings.name, settings.topic_prefix, ephemeral=settings.ephemeral)
    with closing(settings.source.connect(context)) as reader:
        with findings.noting():
            _check_tables(engine, reader, findings)
        with findings.noting(), closing(engine._store) as store:
            stored = state.decode(store.load(settings.name), settings.source.kind, settings.name)
            if stored is None and settings.start_at is None and not settings.ephemeral:
                reader.check_unclaimed()
        with findings.noting():
            findings.advice = reader.advice()
    return findings


def _check_tables(engine: Engine, reader: Reader, findings: Findings) -> None:
    listing = reader.list_tables()
    handlers = engine._handlers or [Handler(print, "change")]

    def known(patterns: tuple[str, ...] | list[str]) -> tuple[str, ...]:
        return tuple(pattern for pattern in patterns if _is_known(pattern, listing, findings))

    # Names that match nothing are set aside, or they would hide every other fault.
    settings = replace(engine._settings, tables=known(Plan(engine._settings, handlers).patterns))
    kept = [replace(h, tables=known(h.tables)) for h in handlers if not h.tables or known(h.tables)]
    plan = Plan(settings, kept)
    plan.resolve(listing)
    capture = plan.capture(listing)
    findings.tables = len(capture.tables)
    with findings.noting():
        plan.check(reader, capture)
    plan.check_transforms(reader, capture)


def _is_known(pattern: str, listing: Listing, findings: Findings) -> bool:
    with findings.noting():
        Selection.resolve([pattern], listing)
        return True
    return False
