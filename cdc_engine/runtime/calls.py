"""Makes a sequence of calls, one at a time, from whichever thread holds it.

Each method goes on for as long as the calls are of its kind, so threads change hands once for a
run of events and not once for each.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from inspect import isawaitable
from time import monotonic
from typing import Any, Final

from cdc_engine.runtime.planner import Call
from cdc_engine.runtime.routes import Target

# How long a backlog may keep an event loop to itself.
TURN_SECONDS: Final = 0.002


class AlreadyApplied(BaseException):
    """Ends a call whose SQL writes a snapshot has already made. Handlers must not catch it."""


class Calls:
    def __init__(self, calls: Iterator[Call], store: Any) -> None:
        self._calls = calls
        self._store = store
        self.target: Target | None = None
        self.argument: Any = None
        self.awaitable: Any = None  # What a plain function returned in place of doing its work.
        self.attempt = 1
        self.failure: BaseException | None = None  # What the current call raised.
        self.broken: Exception | None = None  # What planning the next call raised.

    def advance(self) -> None:
        self.attempt = 1
        try:
            for target, argument in self._calls:
                self.target = target
                self.argument = argument
                return
        except Exception as error:
            self.broken = error
        self.target = None

    def run_plain(self) -> None:
        while (target := self.target) is not None and not target.is_async and not target.is_pull:
            try:
                result = target.function(self.argument)
                if result is not None and isawaitable(result):
                    self.awaitable = result
                    return
                self._keep_writes()
            except (Exception, AlreadyApplied) as error:
                self.failure = error
                return
            self.advance()

    async def run_async(self) -> None:
        turn_ends = monotonic() + TURN_SECONDS
        while (target := self.target) is not None and (target.is_async or self.awaitable):
            try:
                awaitable = self.awaitable or target.function(self.argument)
                self.awaitable = None
                await awaitable
                self._keep_writes()
            except BaseException as error:  # Also SystemExit, which would end the caller's loop.
                self.failure = error
                return
            if monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = monotonic() + TURN_SECONDS
            self.advance()

    def pull(self) -> Iterator[Any]:
        while (target := self.target) is not None and target.is_pull:
            yield self.argument
            self._keep_writes()
            self.advance()

    def _keep_writes(self) -> None:
        if self._store is not None and self._store.in_savepoint:
            self._store.end_call(True)
