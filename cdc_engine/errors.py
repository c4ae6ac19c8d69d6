"""The error tree. Only `SourceUnavailable` is retried; every other message carries its remedy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cdc_engine.events import ChangeEvent
    from cdc_engine.offsets.base import SharedStore


class CDCError(Exception):
    """The root of every error that cdc_engine raises."""


class ConfigurationError(CDCError):
    """The set-up is wrong. The message gives the SQL or setting that fixes it."""


class SourceUnavailable(CDCError):
    """The source cannot be reached just now. The engine reconnects with backoff."""


class PositionLost(CDCError):
    """The log no longer continues from the stored position, so changes may be missing."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.cause} Changes may be missing. To start over with a new snapshot, "
            'call engine.drop() or pass snapshot="when_needed".'
        )


class DecodeError(CDCError):
    """The log holds something that cannot be read with certainty."""


class HandlerError(CDCError):
    """A handler or transform raised. Its own exception is the `__cause__`."""

    # What `on_error` needs in order to keep the call for later.
    argument: Any = None
    handler_id: str = ""
    engine_name: str = ""
    store: SharedStore | None = None

    def __init__(
        self,
        message: str,
        events: Sequence[ChangeEvent] = (),
        handler: Callable[..., Any] | None = None,
        attempt: int = 1,
    ) -> None:
        super().__init__(message)
        self.events = list(events)
        self.handler = handler
        self.attempt = attempt


class OffsetStoreError(CDCError):
    """The offset store failed, or holds a state that cannot be used."""


class OffsetStoreUnavailable(OffsetStoreError):
    """The offset store cannot be reached just now. The engine waits for it."""


class AlreadyRunning(CDCError):
    """Another live process owns this name."""


def raise_problems(problems: Sequence[str]) -> None:
    """Report every set-up fault at once, so that one round of fixes is enough."""
    if problems:
        raise ConfigurationError("\n".join(problems))
