"""A time limit for calls on a client whose own timeouts the application chose."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from cdc_engine.offsets.base import STORE_TIMEOUT

Result = TypeVar("Result")


def in_time(call: Callable[[], Result], when_late: Callable[[], object] = lambda: None) -> Result:
    """Raises `TimeoutError` and leaves the call behind. `when_late` runs if that ever ends."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="cdc-store", daemon=True).start()
    if not wait([outcome], STORE_TIMEOUT).done:
        outcome.add_done_callback(lambda _: when_late())
        raise TimeoutError(f"no answer for {STORE_TIMEOUT:g} s")
    return outcome.result()
