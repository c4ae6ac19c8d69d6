"""An engine's settings, and what they mean for the tables that the source really has."""

from __future__ import annotations

import difflib
import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cdc_engine.commits import Op
from cdc_engine.errors import ConfigurationError, HandlerError, raise_problems
from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.handlers import Handler
from cdc_engine.selection import Listing, Selection
from cdc_engine.sources.base import Capture, Reader, Source
from cdc_engine.tables import Table, TableName

SnapshotMode = Literal["initial", "never", "when_needed"]
Transform = Callable[[ChangeEvent], ChangeEvent | None]
ErrorPolicy = Callable[[HandlerError], str]


@dataclass(frozen=True)
class Settings:
    source: Source
    name: str
    tables: tuple[str, ...] | None
    snapshot: SnapshotMode
    transforms: tuple[Transform, ...]
    on_error: ErrorPolicy | None
    concurrency: int
    order_by: Callable[[ChangeEvent], Hashable] | None
    ephemeral: bool
    start_at: Any
    topic_prefix: str


class Plan:
    def __init__(self, settings: Settings, handlers: Sequence[Handler]) -> None:
        self.settings = settings
        self.handlers = tuple(handlers)
        self.patterns = self._patterns()
        self.digest = hashlib.sha256(repr(self.patterns).encode()).hexdigest()[:16]
        self.selection = Selection(frozenset(), (), None)
        self._filters: dict[Handler, Selection] = {}
        self._listing = Listing(())
        self._unchecked: set[TableName] = set()
        source = settings.source
        if self.has("snapshot") and not source.has_snapshots:
            raise ConfigurationError(f"A {source.kind} source has no snapshots. Drop on_snapshot.")
        if self.has("transaction") and not source.has_transactions:
            raise ConfigurationError(
                f"A {source.kind} source does not keep transactions whole. Use on_batch."
            )

    def _patterns(self) -> list[str]:
        if self.settings.tables is not None:
            return sorted(set(self.settings.tables))
        named = {table for handler in self.handlers for table in handler.tables}
        bare = [h.name for h in self.handlers if h.takes_rows and not h.tables]
        if named and bare:
            raise ConfigurationError(
                f"{bare[0]} names no table while other handlers do, so it is unclear what to "
                'capture. Pass tables=[...] to Engine, or tables="*" for all of them.'
            )
        only_messages = self.handlers and all(h.kind == "message" for h in self.handlers)
        return sorted(named) or ([] if only_messages else ["*"])

    def has(self, kind: str) -> bool:
        return any(handler.kind == kind for handler in self.handlers)

    def resolve(self, listing: Listing) -> None:
        """Fix what each name means. It stays so while this process reads."""
        self.selection = Selection.resolve(self.patterns, listing)
        self._listing = listing
        captured = self.selection.among(listing)
        # A handler's bare name means a captured table before any other.
        narrowed = Listing(captured, preferred=listing.preferred)
        for handler in self.handlers:
            try:
                self._filters[handler] = Selection.resolve(handler.tables, narrowed)
            except ConfigurationError as error:
                named = Selection.resolve(handler.tables, listing).among(listing)
                if outside := [str(table) for table in named if table not in captured]:
                    raise ConfigurationError(
                        f"{handler.name} names {outside[0]}, which is not captured. "
                        "Add it to the engine's tables=."
                    ) from None
                raise error

    def handlers_for(self, table: TableName) -> list[Handler]:
        return [h for h in self.handlers if not h.tables or self._filters[h].matches(table)]

    def snapshots(self, table: TableName) -> bool:
        """Whether the table's existing rows are read without being asked for."""
        settings = self.settings
        if settings.snapshot == "never" or settings.ephemeral or not settings.source.has_snapshots:
            return False
        return any(h.takes_rows and Op.READ in h.ops for h in self.handlers_for(table))

    def reads_as_stored(self, table: TableName) -> bool:
        return any(wish(table) for wish in self._transform_hooks("reads_as_stored"))

    def capture(self, listing: Listing, also: Iterable[TableName] = ()) -> Capture:
        """`also` stay captured while they exist, so that the source can report a gap in them."""
        existing = {*listing.tables, *listing.by_name_only}
        tables = sorted({*self.selection.among(listing), *existing.intersection(also)})
        return Capture(self.selection, tables, frozenset(filter(self.snapshots, tables)))

    def check(self, reader: Reader, capture: Capture) -> None:
        problems = []
        for step in (reader.check, lambda capture: self._check_columns(reader, capture)):
            try:
                step(capture)
            except ConfigurationError as error:
                problems.append(str(error))
        raise_problems(problems)

    def check_transforms(self, reader: Reader, capture: Capture) -> None:
        """With the whole capture. Each transform hands on the shapes as the next will see them."""
        if checks := self._transform_hooks("check"):
            shapes = [reader.describe(name) for name in capture.tables]
            for check in checks:
                shapes = check(shapes, self._listing)

    def _transform_hooks(self, name: str) -> list[Callable[..., Any]]:
        return [getattr(each, name) for each in self.settings.transforms if hasattr(each, name)]

    def _check_columns(self, reader: Reader, capture: Capture) -> None:
        problems: list[str] = []
        for name in capture.tables:
            if any(handler.columns for handler in self.handlers_for(name)):
                table = reader.columns_now(name)
                problems += self._problems_with(table)
                if not table.columns:
                    self._unchecked.add(name)
        raise_problems(problems)

    def check_late(self, table: Table) -> None:
        """At an update that `columns=` filters, for a table whose columns were unknown at start."""
        if table.name in self._unchecked and table.columns:
            raise_problems(self._problems_with(table))
            self._unchecked.remove(table.name)

    def _problems_with(self, table: Table) -> list[str]:
        watching = [handler for handler in self.handlers_for(table.name) if handler.columns]
        return [problem for handler in watching for problem in _column_problems(handler, table)]


def _column_problems(handler: Handler, table: Table) -> Iterable[str]:
    if table.old_rows_fix:
        yield (
            f"{handler.name} filters on columns=, but the server sends no old rows of "
            f"{table.name}. {table.old_rows_fix}"
        )
    for path in sorted(name for name in handler.columns if "." in name and not table.columns):
        yield f"columns= takes top-level fields. Pass {path.partition('.')[0]!r}, not {path!r}."
    yield from unknown_columns(handler.columns, table)


def unknown_columns(wanted: Iterable[str], table: Table) -> Iterable[str]:
    known = [column.name for column in table.columns]
    for name in sorted(wanted) if known else ():
        if name not in known:
            close = difflib.get_close_matches(name, known) or known
            yield f"{table.name} has no column {name!r}. Did you mean {' or '.join(close[:3])}?"
