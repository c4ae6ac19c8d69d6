"""The event loop that async handlers run on."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any


class HandlerLoop:
    """The caller's loop, or else one of our own that starts on first use."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop
        self._closing: asyncio.Event | None = None
        self._lock = threading.Lock()

    def submit(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        with self._lock:
            self._loop = self._loop or self._start()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def is_current(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False

    def close(self) -> None:
        closing, self._closing = self._closing, None
        if self._loop and closing:
            self._loop.call_soon_threadsafe(closing.set)

    def _start(self) -> asyncio.AbstractEventLoop:
        started: Future[asyncio.AbstractEventLoop] = Future()
        closing = self._closing = asyncio.Event()

        async def serve() -> None:
            started.set_result(asyncio.get_running_loop())
            await closing.wait()

        threading.Thread(target=asyncio.run, args=[serve()], name="cdc-loop", daemon=True).start()
        return started.result()
