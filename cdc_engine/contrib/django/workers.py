"""Runs the engine inside the processes that serve requests, and in no other.

Importing `wsgi.py` proves nothing: tests do it, and so does a master that forks its workers later.
So the engine starts on evidence of a worker, and at the latest with the first request.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, Final, TypeVar, cast

from asgiref.sync import iscoroutinefunction

from cdc_engine.contrib.django.handlers import project_engine
from cdc_engine.errors import CDCError
from cdc_engine.runtime.status import logger

Application = TypeVar("Application", bound=Callable[..., Any])

# These servers tell an application nothing before its first request, which a quiet site can lack.
_GUNICORN_WORKER: Final = ("gunicorn.arbiter", "spawn_worker")
_RUNSERVER_CHILD: Final = ("django.core.management.commands.runserver", "inner_run")


def with_engine(application: Application) -> Application:
    """Wrap a WSGI or ASGI application, so that each of its workers runs the engine."""
    if any(map(iscoroutinefunction, (application, type(application).__call__))):
        return cast(Application, _asgi(application))
    if _is_called_by(_GUNICORN_WORKER, _RUNSERVER_CHILD):
        _worker.start()
    elif sys.platform != "win32":  # With --preload, this is the master.
        os.register_at_fork(after_in_child=_start_if_forked_as_worker)

    def wsgi(environ: Any, start_response: Any) -> Any:
        _worker.start()
        return application(environ, start_response)

    return cast(Application, wsgi)


def is_testing() -> bool:
    """Whether Django's test runner or pytest-django has set up its environment."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starter: threading.Thread | None = None
        self._pid = 0

    def start(self) -> None:
        """On a thread, so that a slow or misconfigured database never keeps the site down."""
        if self._starter or is_testing():
            return
        with self._lock:
            if not self._starter:
                self._pid = os.getpid()
                self._starter = threading.Thread(target=_start, name="cdc-start", daemon=True)
                self._starter.start()
                atexit.register(self.stop)

    def stop(self) -> None:
        if self._starter and self._pid == os.getpid():  # A fork inherits atexit, but no thread.
            self._starter.join(1)
            project_engine().stop()


_worker: Final = _Worker()


def _start() -> None:
    engine = project_engine()
    try:
        if not engine.handlers:
            raise CDCError("There is no handler. Register one in an app's cdc.py.")
        engine.start()
    except CDCError as error:
        if engine.status().state != "failed":  # A failed engine has logged its cause.
            logger.error("%s did not start: %s", engine.name, error)


def _is_called_by(*functions: tuple[str, str]) -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any((f.f_globals.get("__name__"), f.f_code.co_name) in functions for f in frames)


def _start_if_forked_as_worker() -> None:
    if _is_called_by(_GUNICORN_WORKER):
        _worker.start()


def _asgi(application: Callable[..., Any]) -> Callable[..., Any]:
    async def asgi(scope: Any, receive: Any, send: Any) -> None:
        _worker.start()
        if scope["type"] != "lifespan":
            return await application(scope, receive, send)  # type: ignore[no-any-return]
        is_understood = False

        async def receive_and_act() -> Any:
            nonlocal is_understood
            is_understood = True
            message = await receive()
            if message["type"] == "lifespan.shutdown":
                await asyncio.to_thread(_worker.stop)
            return message

        try:
            await application(scope, receive_and_act, send)
        except ValueError:  # That is how Django and Channels refuse a lifespan.
            if is_understood:
                raise
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive_and_act())['type']}.complete"})

    return asgi
