"""Where positions are kept."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import Final, NamedTuple, Protocol, final, runtime_checkable

# A built-in store gives up on a call after this many seconds, and the engine tries again.
STORE_TIMEOUT: Final = 5.0


@runtime_checkable
class OffsetStore(Protocol):
    """All that an application must write to keep positions itself."""

    def load(self, name: str) -> bytes | None:
        """The state last saved under that name, or None if there never was one."""

    def save(self, name: str, state: bytes) -> None:
        """Replace the state atomically. It must be durable when this returns."""


class Record(NamedTuple):
    value: bytes
    version: str


class SharedStore(ABC):
    """A store that several processes can share, because it can compare and swap.

    Leases, fencing and requests between processes are built on these three calls, once for every
    store. Each call is atomic, durable and safe from any thread. It connects if it must, and
    raises `OffsetStoreUnavailable` for what may pass, within about `STORE_TIMEOUT`.
    Keys are case-sensitive text of up to 255 characters.
    """

    @abstractmethod
    def read(self, key: str) -> Record | None: ...

    @abstractmethod
    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        """Write the record if the stored version is `expected`; None expects no record."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def close(self) -> None:
        """Release connections. A later call opens them again."""
        return

    @final
    def load(self, name: str) -> bytes | None:
        record = self.read(name)
        return record.value if record else None

    @final
    def save(self, name: str, state: bytes) -> None:
        """Overwrite the state. An engine that owned it is fenced off, and starts again from it."""
        while True:
            old = self.read(name)
            if self.swap(name, old.version if old else None, Record(state, new_version())):
                return


def new_version() -> str:
    return os.urandom(12).hex()
