"""The one loop that takes COPY messages from libpq, for the stream and for snapshots."""

from __future__ import annotations

from typing import Any, Final

_MOST_BYTES: Final = 1 << 16


def receive(pgconn: Any) -> tuple[list[bytes], bool]:
    """The messages that have arrived, without waiting, and whether the COPY has ended."""
    messages: list[bytes] = []
    get_copy_data = pgconn.get_copy_data
    total = 0
    consumed = False
    while total < _MOST_BYTES:
        length, data = get_copy_data(1)
        count: int = length
        if count > 0:
            messages.append(data.tobytes())
            total += count
            consumed = False
        elif count < 0 or consumed:
            return messages, count < 0
        else:
            # Only once libpq's buffer is drained, or that buffer would grow with the backlog.
            pgconn.consume_input()
            consumed = True
    return messages, False
