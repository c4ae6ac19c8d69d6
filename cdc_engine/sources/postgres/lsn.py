"""Places in the WAL, and snapshots of which transactions are visible."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, Final

from cdc_engine.errors import ConfigurationError

_XID_SPACE: Final = 1 << 32


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def parse_lsn(lsn: Any) -> int:
    if type(lsn) is int and 0 <= lsn < 1 << 64:
        return lsn
    if not (match := re.fullmatch(r"([0-9A-Fa-f]{1,8})/([0-9A-Fa-f]{1,8})", str(lsn).strip())):
        raise ConfigurationError(
            f'On PostgreSQL start_at is an LSN such as "0/16B3748", not {lsn!r}.'
        )
    return int(match[1], 16) << 32 | int(match[2], 16)


def is_visible(xid: int, snapshot: str) -> bool:
    """Whether a committed transaction, by its 32-bit id, is visible in a `pg_snapshot`."""
    xmax, running = _parse_snapshot(snapshot)
    behind = (xmax - xid) % _XID_SPACE
    return 0 < behind <= _XID_SPACE // 2 and xmax - behind not in running


def includes(later: str, earlier: str) -> bool:
    """Whether one `pg_snapshot` sees all that another does."""
    (xmax, running), (old_xmax, old_running) = _parse_snapshot(later), _parse_snapshot(earlier)
    return xmax >= old_xmax and all(xid in old_running for xid in running if xid < old_xmax)


@lru_cache(maxsize=64)
def _parse_snapshot(snapshot: str) -> tuple[int, frozenset[int]]:
    _, xmax, running = snapshot.split(":")
    return int(xmax), frozenset(int(xid) for xid in running.split(",") if xid)
