"""Runs engines for as long as the app does."""

from __future__ import annotations

import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, Final

from cdc_engine.engine import Engine
from cdc_engine.errors import ConfigurationError

Lifespan = Callable[[Any], AbstractAsyncContextManager[Any]]

server_is_closing: Final = threading.Event()
"""A server ends the lifespan only after its last response, so endless ones must end before."""


def lifespan(*engines: Engine, within: Lifespan | None = None) -> Lifespan:
    """For `FastAPI(lifespan=...)` or `Starlette(lifespan=...)`. Async handlers run on its loop.

    `within` is the app's own lifespan. It begins first and ends last, so handlers can use what it
    sets up.
    """
    if not all(isinstance(engine, Engine) for engine in engines):
        raise ConfigurationError(
            "Write FastAPI(lifespan=lifespan(engine)), and pass your own lifespan as within=."
        )

    @asynccontextmanager
    async def run(app: Any) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            state = await stack.enter_async_context(within(app)) if within else None
            for engine in engines:
                await stack.enter_async_context(engine)
            with _noting_signals():
                yield state

    return run


@contextmanager
def _noting_signals() -> Iterator[None]:
    """ASGI has no early word of a shutdown, so listen in on the server's signal handlers."""
    servers: dict[int, Any] = {}

    def note(number: int, frame: object) -> None:
        server_is_closing.set()
        servers[number](number, frame)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)):
                servers[number] = handler
                signal.signal(number, note)
    try:
        yield
    finally:
        for taken, handler in servers.items():
            if signal.getsignal(taken) is note:
                signal.signal(taken, handler)
        server_is_closing.clear()
