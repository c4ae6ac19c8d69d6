"""Positions in one JSON file."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from cdc_engine.errors import ConfigurationError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import STORE_TIMEOUT, Record, SharedStore

_ONE_CHARACTER_A_BYTE = "latin-1"


class FileStore(SharedStore):
    """Replaces the file atomically on every write. A folder means `offsets.json` inside it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.is_dir() or str(path).endswith("/"):
            self.path /= "offsets.json"

    def __repr__(self) -> str:
        return f"FileStore({str(self.path)!r})"

    def read(self, key: str) -> Record | None:
        with self._explained():
            return self._read_all().get(key)

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        with self._locked() as records:
            old = records.get(key)
            if (old.version if old else None) != expected:
                return False
            self._write_all({**records, key: record})
            return True

    def delete(self, key: str) -> None:
        with self._locked() as records:
            if records.pop(key, None):
                self._write_all(records)

    def _read_all(self) -> dict[str, Record]:
        try:
            return {
                key: Record(entry["state"].encode(_ONE_CHARACTER_A_BYTE), entry["version"])
                for key, entry in orjson.loads(self.path.read_bytes()).items()
            }
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, KeyError, AttributeError):
            raise OffsetStoreError(
                f"{self.path} is corrupt. Restore it from a backup, or delete it and call "
                "engine.drop() to start over."
            ) from None

    def _write_all(self, records: dict[str, Record]) -> None:
        entries = {
            key: {"version": record.version, "state": record.value.decode(_ONE_CHARACTER_A_BYTE)}
            for key, record in records.items()
        }
        draft = Path(f"{self.path}.new")
        with draft.open("wb") as file:
            file.write(orjson.dumps(entries, option=orjson.OPT_INDENT_2))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)
        if os.name == "posix":  # The rename is durable only once the folder is synced.
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    @contextmanager
    def _locked(self) -> Iterator[dict[str, Record]]:
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite is the standard library's one portable file lock with a timeout.
            with closing(sqlite3.connect(f"{self.path}.lock", STORE_TIMEOUT)) as lock:
                lock.execute("BEGIN EXCLUSIVE")
                yield self._read_all()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if isinstance(error, PermissionError | NotADirectoryError | FileExistsError) or (
                getattr(error, "sqlite_errorname", "") in ("SQLITE_CANTOPEN", "SQLITE_READONLY")
            ):
                raise ConfigurationError(
                    f"Cannot write {self.path}: {error}. Pass offsets= a file in a writable folder."
                ) from None
            raise OffsetStoreUnavailable(f"{self!r}: {error}") from None
