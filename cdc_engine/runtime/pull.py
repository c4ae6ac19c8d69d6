"""The iterator behind `engine.stream()`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import closing
from time import monotonic
from typing import Final

from cdc_engine.events import ChangeEvent
from cdc_engine.runtime.calls import TURN_SECONDS
from cdc_engine.runtime.runner import Runner

_POLL_SECONDS: Final = 0.05

# Gives the running engine, and whether it was started for this iterator.
Attach = Callable[[asyncio.AbstractEventLoop | None], tuple[Runner, bool]]


class EventStream:
    """For `for` and `async for`. An event counts as handled when the next is asked for."""

    def __init__(self, attach: Attach) -> None:
        self._events = _events(attach)
        self._async_events = _async_events(attach)

    def __iter__(self) -> Generator[ChangeEvent, None, None]:
        return self._events

    def __next__(self) -> ChangeEvent:
        return next(self._events)

    def __aiter__(self) -> AsyncGenerator[ChangeEvent, None]:
        return self._async_events

    async def __anext__(self) -> ChangeEvent:
        return await anext(self._async_events)

    def close(self) -> None:
        self._events.close()

    async def aclose(self) -> None:
        await self._async_events.aclose()


def _events(attach: Attach) -> Generator[ChangeEvent, None, None]:
    runner, started = attach(None)
    handoff = runner.around.handoff
    try:
        while not runner.ended.is_set():
            if handoff.wait(_POLL_SECONDS):
                yield from handoff.borrow()
    finally:
        if started:
            runner.stop(runner.around.stop_timeout)
    if runner.error:
        raise runner.error


async def _async_events(attach: Attach) -> AsyncGenerator[ChangeEvent, None]:
    runner, started = attach(asyncio.get_running_loop())
    handoff = runner.around.handoff
    try:
        while not runner.ended.is_set():
            if await asyncio.to_thread(handoff.wait, _POLL_SECONDS):
                turn_ends = monotonic() + TURN_SECONDS
                with closing(handoff.borrow()) as events:
                    for event in events:
                        yield event
                        if monotonic() > turn_ends:
                            await asyncio.sleep(0)
                            turn_ends = monotonic() + TURN_SECONDS
    finally:
        if started:
            await asyncio.to_thread(runner.stop, runner.around.stop_timeout)
    if runner.error:
        raise runner.error
