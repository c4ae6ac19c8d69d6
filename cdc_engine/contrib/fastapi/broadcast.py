"""An ephemeral engine's changes as Server-Sent Events.

The handler only appends to each browser's bounded backlog, so no browser can hold up another.
Whenever a browser may have missed something, it gets a `reset` event, and should load afresh.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Final

from starlette.responses import StreamingResponse

from cdc_engine.contrib.fastapi.running import server_is_closing
from cdc_engine.engine import Engine
from cdc_engine.errors import ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.registry import Names
from cdc_engine.runtime.calls import TURN_SECONDS
from cdc_engine.runtime.status import logger

Filter = Callable[[ChangeEvent], object]

_OPENING: Final = b"retry: 1000\n\n"
_RESET: Final = b"event: reset\ndata: {}\n\n"
_COMMENT: Final = b":\n\n"
_LOOK_SECONDS: Final = 0.5
# Proxies close a connection that stays silent for a minute or so.
_SILENT_SECONDS: Final = 15.0
_HEADERS: Final = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def _readable_json(event: ChangeEvent) -> bytes:
    return event.to_json(decimal="string", time="isostring")


@dataclass(eq=False)
class _Browser:
    where: Filter | None
    backlog: bytearray = field(default_factory=bytearray)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    missed: bool = True
    failed: bool = False


class Broadcast:
    """Sends changes of those tables to every open `response()`.

    `encode` gives an event's data. A browser that falls `max_bytes` behind loses its backlog.
    """

    def __init__(
        self,
        engine: Engine,
        *tables: Names,
        ops: Names = "cudt",
        columns: Names | None = None,
        encode: Callable[[ChangeEvent], bytes | str] = _readable_json,
        max_bytes: int = 1 << 20,
    ) -> None:
        if not engine._settings.ephemeral:
            raise ConfigurationError(
                "Broadcast needs Engine(..., ephemeral=True). Under a name, only one worker "
                "would get the changes, and the browsers of the others none."
            )
        self._engine = engine
        self._encode = encode
        self._max_bytes = max_bytes
        self._browsers: set[_Browser] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        engine.on_batch(*tables, ops=ops, columns=columns, max_size=100, max_wait=0)(self._publish)
        engine._gap_tolerant.append(self._publish)  # Browsers get a `reset`.

    def response(self, where: Filter | None = None) -> StreamingResponse:
        """One browser's stream, with only the events for which `where` is true."""
        if self._engine.status().state == "stopped":
            raise ConfigurationError("The engine is not running. Pass lifespan=lifespan(engine).")
        return _EventStream(self._stream(_Browser(where)), 200, _HEADERS, "text/event-stream")

    async def _publish(self, events: list[ChangeEvent]) -> None:
        if self._loop not in (None, asyncio.get_running_loop()):
            raise ConfigurationError("Start a Broadcast's engine with lifespan(), not start().")
        frames = [self._frame(event) for event in events] if self._browsers else []
        everything, turn_ends = b"".join(frames), monotonic() + TURN_SECONDS
        for browser in list(self._browsers):
            news = _filtered(browser, events, frames) if browser.where else everything
            if len(browser.backlog) > self._max_bytes:
                browser.backlog.clear()
                browser.missed = True
            if not browser.missed:
                browser.backlog += news
            if news or browser.failed:
                browser.has_news.set()
            if monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = monotonic() + TURN_SECONDS
        await asyncio.sleep(0)  # Lets browsers that keep up take this before the next batch.

    def _frame(self, event: ChangeEvent) -> bytes:
        data = self._encode(event)
        lines = (data.encode() if isinstance(data, str) else data).splitlines() or [b""]
        return b"data: " + b"\ndata: ".join(lines) + b"\n\n"

    async def _stream(self, browser: _Browser) -> AsyncIterator[bytes]:
        self._loop = asyncio.get_running_loop()
        self._browsers.add(browser)
        try:
            yield _OPENING
            gaps, sent_at = 0, monotonic()
            while not (browser.failed or server_is_closing.is_set()):
                status = self._engine.status()
                if status.state in ("stopped", "failed"):
                    return
                browser.has_news.clear()
                chunk = bytes(browser.backlog)
                browser.backlog.clear()
                # Not sooner: what the browser then loads must leave no hole before the stream.
                if (browser.missed or status.gaps != gaps) and status.state == "streaming":
                    chunk, browser.missed, gaps = chunk + _RESET, False, status.gaps
                if chunk or monotonic() - sent_at > _SILENT_SECONDS:
                    yield chunk or _COMMENT
                    sent_at = monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_SECONDS):
                        await browser.has_news.wait()
        finally:
            self._browsers.discard(browser)
            self._loop = self._loop if self._browsers else None


class _EventStream(StreamingResponse):
    async def __call__(self, *connection: Any) -> None:
        try:
            await super().__call__(*connection)
        finally:  # Starlette leaves the generator of a browser that hung up to the collector.
            await self.body_iterator.aclose()  # type: ignore[attr-defined]


def _filtered(browser: _Browser, events: list[ChangeEvent], frames: list[bytes]) -> bytes:
    assert browser.where
    try:
        return b"".join(f for event, f in zip(events, frames, strict=True) if browser.where(event))
    except Exception:
        logger.exception("A Broadcast's where= failed, which ends that browser's stream")
        browser.failed = True
        return b""
