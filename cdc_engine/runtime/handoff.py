"""Lends the dispatcher's calls to the thread or task that iterates over `engine.stream()`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator

from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.calls import Calls


class Handoff:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._offered: Calls | None = None
        self.borrower: int | None = None

    def lend(self, calls: Calls, halted: Callable[[], bool]) -> None:
        """Return once a consumer is done with the calls, or on a halt while none has them."""
        with self._changed:
            self._offered = calls
            self._changed.notify_all()
            while self._offered is calls and (self.borrower is not None or not halted()):
                self._changed.wait(0.1)
            self._offered = None

    def wait(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(self._is_on_offer, timeout)

    def borrow(self) -> Generator[ChangeEvent, None, None]:
        """The events on offer, if any. Each counts as handled when the next is asked for."""
        with self._changed:
            calls = self._offered
            if calls is None or not self._is_on_offer():
                return
            self.borrower = threading.get_ident()
        try:
            yield from calls.pull()
        finally:
            self.take_back(calls)

    def take_back(self, calls: Calls | None = None) -> None:
        with self._changed:
            if calls in (None, self._offered):
                self._offered = self.borrower = None
                self._changed.notify_all()

    def _is_on_offer(self) -> bool:
        return self._offered is not None and self.borrower is None
