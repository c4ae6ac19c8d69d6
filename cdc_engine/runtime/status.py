"""What an engine says about itself."""

from __future__ import annotations

import logging
import random
import threading
import time
from dataclasses import dataclass, field
from typing import Literal

logger = logging.getLogger("cdc_engine")

State = Literal[
    "stopped", "starting", "standby", "snapshotting", "streaming", "reconnecting", "failed"
]
Part = Literal["source", "store", "handler", "owner"]


@dataclass(frozen=True)
class SnapshotProgress:
    state: str
    """`"pending"`, `"running"` or `"done"`."""
    rows: int
    """Delivered by this process."""


@dataclass(frozen=True)
class Status:
    name: str
    state: State
    healthy: bool = False
    position: str | None = None
    """The stored position. A standby reports the owner's."""
    lag_seconds: float | None = None
    """How long ago the change being handled was committed, or 0 with none waiting."""
    lag_bytes: int | None = None
    """How much log lies behind the stored position."""
    events: int = 0
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Events by table and operation, since the start."""
    gaps: int = 0
    """How often `snapshot="when_needed"` went on after a lost position."""
    handler_errors: int = 0
    handler_seconds: float = 0.0
    """Time spent on transforms and handlers, since the start."""
    snapshots: dict[str, SnapshotProgress] = field(default_factory=dict)
    waiting_for: str | None = None
    last_error: str | None = None


class Health:
    """Which parts are in trouble, and since when. Any thread may report."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.state: State = "starting"
        self.troubles: dict[Part, tuple[BaseException, float]] = {}
        self.last_error: BaseException | None = None
        self.gaps = 0
        self.handler_errors = 0
        self.handler_seconds = 0.0
        self.waiting_for: str | None = None
        self.ready = threading.Event()

    def enter(self, state: State) -> None:
        if state != self.state:
            logger.info("%s: %s", self.name, state)
        self.state, self.waiting_for = state, None

    def report_wait(self, reason: str) -> None:
        if reason != self.waiting_for:
            logger.warning("%s: waiting for %s", self.name, reason)
        self.waiting_for = reason

    def trouble(self, part: Part, error: BaseException) -> None:
        known = self.troubles.get(part)
        if part == "handler":
            logger.error("%s: %s", self.name, error, exc_info=error.__cause__)
        elif not known or str(known[0]) != str(error):
            logger.warning("%s: %s", self.name, error)
        self.troubles[part] = (error, known[1] if known else time.monotonic())
        self.last_error = error

    def recovered(self, part: Part) -> None:
        if self.troubles.pop(part, None):
            logger.info("%s: the %s works again", self.name, part)


def backoff(attempt: int, longest: float) -> float:
    """Seconds to wait after that many failures in a row."""
    return min(longest, 0.05 * 2.0 ** min(attempt, 16)) * random.uniform(0.8, 1.0)
