"""Ready-made values for `on_error=`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from cdc_engine.errors import ConfigurationError, HandlerError


@dataclass(frozen=True)
class retry:
    """Run the failed handler again up to that many times, with backoff, and `then` give up."""

    times: int
    then: Literal["stop", "skip"] | Callable[[HandlerError], str] = "stop"

    def __post_init__(self) -> None:
        if self.times < 0 or not (callable(self.then) or self.then in ("stop", "skip")):
            raise ConfigurationError('retry() takes a count, and then="stop", "skip" or a policy.')

    def __call__(self, error: HandlerError) -> str:
        if error.attempt <= self.times:
            return "retry"
        return self.then(error) if callable(self.then) else self.then
