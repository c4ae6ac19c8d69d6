"""One failed call."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.failures import events_in


@dataclass(frozen=True)
class Letter:
    id: str
    handler: str
    """The handler's key in `engine.handlers`."""
    kind: str
    """`"change"`, `"batch"`, `"transaction"`, `"snapshot"`, `"schema"` or `"message"`."""
    error: str
    """The last exception's type and message."""
    attempts: int
    failed_at: datetime
    """When it last failed."""
    argument: Any = field(repr=False, compare=False)
    """What the handler is called with."""

    @property
    def events(self) -> list[ChangeEvent]:
        """Empty for a notice or a message."""
        return events_in(self.argument)
