"""Ready-made values for `on_error=`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from cdc_engine.errors import ConfigurationError, HandlerError


def retry(
    times: int, then: Literal["stop", "skip"] | Callable[[HandlerError], str] = "stop"
) -> Callable[[HandlerError], str]:
    """Run the failed handler again up to that many times, with backoff, and `then` give up."""
    if times < 0 or not (callable(then) or then in ("stop", "skip")):
        raise ConfigurationError('retry() takes a count, and then="stop", "skip" or a policy.')

    def policy(error: HandlerError) -> str:
        if error.attempt <= times:
            return "retry"
        return then(error) if callable(then) else then

    return policy
