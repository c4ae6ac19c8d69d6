"""How the events of one shape of a table are written. Not compiled, so anything can subclass it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from cdc_engine.events import ChangeEvent


class Format(Protocol):
    def value(self, event: ChangeEvent, schema: bool) -> Any: ...

    def key(self, event: ChangeEvent, schema: bool) -> Any: ...
