"""Letters in an application's own store, which has only `load` and `save`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from cdc_engine.errors import ConfigurationError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import OffsetStore, Record, SharedStore

_REMOVED: Final = b"null"


class TwoMethods(SharedStore):
    """Its `swap` always writes. That will do, since the index has one writer: the engine."""

    def __init__(self, store: OffsetStore) -> None:
        self._store = store

    def read(self, key: str) -> Record | None:
        with self._explained():
            value = self._store.load(_flat(key))
        return None if value is None or value == _REMOVED else Record(bytes(value), "")

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        with self._explained():
            self._store.save(_flat(key), record.value)
        return True

    def delete(self, key: str) -> None:
        self.swap(key, None, Record(_REMOVED, ""))

    def require_names(self, name: str) -> None:
        """A store that ignores names would take a letter for the position."""
        if self.read(f"{name}/dead/unused") is not None:
            raise ConfigurationError(
                f"{type(self._store).__name__} gives the same state for every name, so it cannot "
                'hold dead letters. Give them a store, as in DeadLetters("sqlite:///dead.db").'
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OffsetStoreError:
            raise
        except Exception as error:
            name = type(self._store).__name__
            raise OffsetStoreUnavailable(f"{name} failed: {error!r}") from error


def _flat(key: str) -> str:
    """An engine's name has no "/", so a store may well use names as file names."""
    return key.replace("/", "~")
