"""One owner for each name, on any store that can compare and swap.

The owner rewrites a lease record every few seconds. Others take over when it has not changed for a
while by their own clock, so no two clocks are ever compared. A new owner first rewrites the state
record too, and every save is a swap: that fences off an old owner that was frozen and wakes.
"""

from __future__ import annotations

import itertools
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Final

from cdc_engine.errors import CDCError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import OffsetStore, Record, SharedStore, new_version
from cdc_engine.offsets.memory import MemoryStore

RENEW_SECONDS: Final = 2.0
POLL_SECONDS: Final = 0.25
_TAKEOVER_SECONDS: Final = 7.0
# The owner stops delivering this long after its last renewal, before anyone else can start.
_TRUSTED_SECONDS: Final = 6.0

Swap = Callable[[str, str | None, Record], bool]


class LeaseLost(Exception):
    """Another process owns the name now."""


class Lease:
    def __init__(self, store: SharedStore, name: str) -> None:
        self.store = store
        self.name = name
        self.key = f"{name}/lease"
        self.trusted_until = 0.0
        self.owner_is_alive = False
        self.vacant_since: float | None = None
        self._released = False
        self._token = new_version()
        self._writes = itertools.count()
        self._versions: dict[str, str | None] = {}
        self._seen: Record | None = None
        self._seen_since = 0.0

    def is_free(self) -> bool:
        record, now = self.store.read(self.key), monotonic()
        if record != self._seen:
            self.owner_is_alive = self._seen is not None
            self._seen, self._seen_since = record, now
        free = (
            record is None
            or not record.value
            or self._is_mine(record)
            or now - self._seen_since > _TAKEOVER_SECONDS
            or _has_exited(record.value.decode(errors="replace"))
        )
        self.vacant_since = (self.vacant_since or now) if free else None
        return free

    def take(self) -> bool:
        """Right after `is_free`. False if another process was faster."""
        self._versions = {self.key: self._seen.version if self._seen else None}
        self._released = False
        try:
            self.renew()
        except LeaseLost:
            return False
        return True

    def renew(self) -> None:
        started = monotonic()
        self._write(self.key, f"{os.getpid()} {_process_space()}".encode())
        if self._released:  # By another thread, while this write was under way.
            self.release()
            raise LeaseLost
        alone = isinstance(self.store, PrivateStore)
        self.trusted_until = float("inf") if alone else started + _TRUSTED_SECONDS

    def release(self) -> None:
        self.trusted_until, self._released = 0.0, True
        with suppress(LeaseLost, CDCError):  # It then runs out by itself.
            twice(lambda: self._write(self.key, b""))

    def load(self) -> bytes | None:
        record = self.store.read(self.name)
        self._versions[self.name] = record.version if record else None
        return record.value if record else None

    def save(self, state: bytes, swap: Swap | None = None) -> None:
        self._write(self.name, state, swap)

    def _write(self, key: str, value: bytes, swap: Swap | None = None) -> None:
        swap = swap or self.store.swap
        record = Record(value, f"{self._token}:{next(self._writes)}")
        if not swap(key, self._versions[key], record):
            # A write that timed out may have been applied all the same.
            current = self.store.read(key)
            if not (current and self._is_mine(current) and swap(key, current.version, record)):
                self.trusted_until = 0.0
                raise LeaseLost
        self._versions[key] = record.version

    def _is_mine(self, record: Record) -> bool:
        return record.version.startswith(self._token)


def twice(write: Callable[[], None]) -> None:
    """For a last write, which may meet a connection that has only gone stale."""
    try:
        write()
    except OffsetStoreUnavailable:
        write()


def _process_space() -> str:
    """Equal for two processes exactly when a process id means the same to both."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return f"{socket.gethostname()} {new_version()}"


def _has_exited(holder: str) -> bool:
    """Spares a restart on the same machine the wait for its dead predecessor's lease."""
    pid, _, space = holder.partition(" ")
    if space != _process_space():
        return False
    try:
        os.kill(int(pid), 0)
    except (OSError, ValueError) as error:
        return isinstance(error, ProcessLookupError)
    return False


class PrivateStore(MemoryStore):
    """Gives an application's two-method store the rest, for this process alone."""

    def __init__(self, store: OffsetStore, name: str, dropped: bytes) -> None:
        super().__init__()
        self._store = store
        self._name = name
        self._dropped = dropped

    def read(self, key: str) -> Record | None:
        if key != self._name:
            return super().read(key)
        try:
            state = self._store.load(key)
        except Exception as error:
            raise self._explain(error) from error
        return None if state is None else Record(state, "")

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        if key != self._name:
            return super().swap(key, expected, record)
        try:
            self._store.save(key, record.value)
        except Exception as error:
            raise self._explain(error) from error
        return True

    def delete(self, key: str) -> None:
        super().delete(key)
        if key == self._name:
            self.swap(key, None, Record(self._dropped, ""))

    def _explain(self, error: Exception) -> OffsetStoreError:
        if isinstance(error, OffsetStoreError):
            return error
        return OffsetStoreUnavailable(f"{type(self._store).__name__} failed: {error!r}")
