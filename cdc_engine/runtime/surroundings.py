"""What lasts from an engine's start to its stop, across all its terms as the owner."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from cdc_engine.offsets.base import SharedStore
from cdc_engine.offsets.memory import MemoryStore
from cdc_engine.runtime.handoff import Handoff
from cdc_engine.runtime.loop import HandlerLoop
from cdc_engine.runtime.plan import Plan
from cdc_engine.runtime.requests import Request
from cdc_engine.runtime.status import Health
from cdc_engine.sources.base import Context

STOP_TIMEOUT = 30.0


@dataclass
class Surroundings:
    plan: Plan
    store: SharedStore
    health: Health
    loop: HandlerLoop
    foreground: bool
    """Somebody is there to catch a `HandlerError`."""
    handoff: Handoff = field(default_factory=Handoff)
    requests: list[Request] = field(default_factory=list)
    stop_timeout: float = STOP_TIMEOUT
    _threads: threading.local = field(default_factory=threading.local)

    def context(self, stopping: threading.Event) -> Context:
        settings = self.plan.settings
        return Context(
            name=settings.name,
            topic_prefix=settings.topic_prefix,
            ephemeral=settings.ephemeral,
            exclusive=not isinstance(self.store, MemoryStore),
            messages=self.plan.has("message"),
            transactions=self.plan.has("transaction"),
            transforms=bool(settings.transforms),
            stopping=stopping,
            report=self.health.report_wait,
        )

    def enter_thread(self) -> None:
        self._threads.runs_handlers = True

    def leave_thread(self) -> None:
        self._threads.runs_handlers = False

    def would_wait_for_itself(self) -> bool:
        """Whether handlers need the calling thread in order to finish."""
        return (
            getattr(self._threads, "runs_handlers", False)
            or self.handoff.borrower == threading.get_ident()
            or (self.loop.is_current() and any(h.is_async for h in self.plan.handlers))
        )
