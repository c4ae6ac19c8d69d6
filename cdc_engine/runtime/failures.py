"""What happens when a handler raises."""

from __future__ import annotations

from typing import Any, Final

from cdc_engine.errors import ConfigurationError, HandlerError, OffsetStoreUnavailable
from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.handlers import Handler, by_id
from cdc_engine.runtime.status import backoff, logger
from cdc_engine.runtime.surroundings import Surroundings

LONGEST_BACKOFF: Final = 30.0


def events_in(argument: Any) -> list[ChangeEvent]:
    if isinstance(argument, ChangeEvent):
        return [argument]
    return list(argument) if isinstance(argument, list) else []


class Failures:
    def __init__(self, around: Surroundings) -> None:
        default = "stop" if around.foreground else "retry"
        self._policy = around.plan.settings.on_error or (lambda error: default)
        self._health = around.health
        self._store = around.store
        self._ids = {handler: id for id, handler in by_id(around.plan.handlers).items()}

    def pause(
        self, handler: Handler, argument: Any, attempt: int, cause: BaseException
    ) -> float | None:
        """Seconds until the call is made again, or None to skip it. Raises to stop."""
        events = events_in(argument)
        subject = f"{events[0].shape.name} (event {events[0].id})" if events else "a notice"
        message = f"{handler.name} failed on {subject}: {type(cause).__name__}: {cause}"
        error = HandlerError(message, events, handler.function, attempt)
        error.__cause__ = cause
        error.argument, error.handler_id = argument, self._ids[handler]
        error.engine_name, error.store = self._health.name, self._store
        self._health.handler_errors += 1
        try:
            action = self._policy(error)
        except (
            OffsetStoreUnavailable
        ):  # The handlers' transaction broke: start again from the store.
            raise
        except Exception as failure:
            error.add_note(f"on_error failed too: {type(failure).__name__}: {failure}")
            action = "stop"
        if action == "retry":
            self._health.trouble("handler", error)
            return backoff(attempt, LONGEST_BACKOFF)
        if action == "skip":
            logger.warning("%s: skipped after %s", self._health.name, error)
            self._health.last_error = error
            return None
        if action == "stop":
            raise error
        raise ConfigurationError(
            f'on_error returned {action!r}. It must return "retry", "skip" or "stop".'
        ) from error
