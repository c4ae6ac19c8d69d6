"""What the ready-made transforms mean for a copy's tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.plan import Transform
from cdc_engine.tables import Table
from cdc_engine.transforms import mask, truncate
from cdc_engine.transforms.base import TableTransform


def shape_after(transforms: Sequence[Transform], shape: Table) -> Table | None:
    """None if one of them is the user's own function, whose effect only a row can show."""
    for transform in transforms:
        if not isinstance(transform, TableTransform):
            return None
        if transform.covers(shape.name) and (step := transform.plan(shape)):
            shape = step.shape
    return shape


def guarded(transforms: Sequence[Transform]) -> Iterator[Transform]:
    for transform in transforms:
        if isinstance(transform, mask | truncate):
            yield _KeyGuard(transform)
        yield transform


class _KeyGuard(TableTransform):
    """Rows whose keys are masked alike would overwrite each other."""

    def __init__(self, hiding: TableTransform) -> None:
        super().__init__(None)
        self._hiding = hiding

    def __call__(self, event: ChangeEvent) -> ChangeEvent | None:
        # Documents have no columns to tell by, so their keys are compared.
        if not event.shape.columns and repr((self._hiding(event) or event).key) != repr(event.key):
            raise _refusal(event.shape)
        return super().__call__(event)

    def plan(self, table: Table) -> None:
        hidden = shape_after([self._hiding], table) or table
        for old, new in zip(table.columns, hidden.columns, strict=True):
            if old is not new and old.name in table.key:
                raise _refusal(table)


def _refusal(table: Table) -> ConfigurationError:
    return ConfigurationError(
        f"Masking or truncating the key of {table.name} would merge its rows. Use keyed_hash()."
    )
