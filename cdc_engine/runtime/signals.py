"""SIGINT and SIGTERM as a request for a clean stop."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `stop`. A second one does what it did before."""
    previous: dict[signal.Signals, Any] = {}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def on_signal(*frame: object) -> None:
        restore()
        # The interrupted code may hold the very locks that stopping needs.
        threading.Thread(target=stop, name="cdc-stop", daemon=True).start()

    if threading.current_thread() is threading.main_thread():
        previous = {n: signal.signal(n, on_signal) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()
