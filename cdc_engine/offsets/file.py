"""Positions in one JSON file."""

from __future__ import annotations

import errno
import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from cdc_engine.errors import ConfigurationError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import STORE_TIMEOUT, Record, SharedStore

_ONE_CHARACTER_A_BYTE = "latin-1"
_LASTING = (
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST),
    *(errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG),
)


class FileStore(SharedStore):
    """Replaces the file atomically on every write. A folder means `offsets.json` inside it.

    Keys with several slashes, such as those of dead letters, can be many. Each gets a file in the
    folder `FILE.d`, so that they do not slow every write.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.is_dir() or str(path).endswith("/"):
            self.path /= "offsets.json"

    def __repr__(self) -> str:
        return f"FileStore({str(self.path)!r})"

    def read(self, key: str) -> Record | None:
        with self._explained():
            return _read_all(self._file_for(key)).get(key)

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        path = self._file_for(key)
        with self._locked():
            records = _read_all(path)
            old = records.get(key)
            if (old.version if old else None) != expected:
                return False
            _write_all(path, {**records, key: record})
            return True

    def delete(self, key: str) -> None:
        path = self._file_for(key)
        with self._locked():
            if path == self.path:
                records = _read_all(path)
                if records.pop(key, None):
                    _write_all(path, records)
            elif path.exists():
                path.unlink()
                _sync(path.parent)

    def _file_for(self, key: str) -> Path:
        if key.count("/") < 2:
            return self.path
        return Path(f"{self.path}.d", f"{hashlib.sha256(key.encode()).hexdigest()}.json")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._explained():
            _make_folder(self.path.parent)
            # SQLite is the standard library's one portable file lock with a timeout.
            with closing(sqlite3.connect(f"{self.path}.lock", timeout=STORE_TIMEOUT)) as lock:
                lock.execute("BEGIN EXCLUSIVE")
                yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "errno", None) in _LASTING or (
                getattr(error, "sqlite_errorname", "") in ("SQLITE_CANTOPEN", "SQLITE_READONLY")
            ):
                raise ConfigurationError(
                    f"Cannot write {self.path}: {error}. Use a file in a writable folder."
                ) from None
            raise OffsetStoreUnavailable(f"{self!r}: {error}") from None


def _read_all(path: Path) -> dict[str, Record]:
    try:
        return {
            key: Record(entry["state"].encode(_ONE_CHARACTER_A_BYTE), entry["version"])
            for key, entry in orjson.loads(path.read_bytes()).items()
        }
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise OffsetStoreError(
            f"{path} is corrupt. Restore it from a backup, or delete it and call "
            "engine.drop() to start over."
        ) from None


def _write_all(path: Path, records: dict[str, Record]) -> None:
    entries = {
        key: {"version": record.version, "state": record.value.decode(_ONE_CHARACTER_A_BYTE)}
        for key, record in records.items()
    }
    _make_folder(path.parent)
    draft = Path(f"{path}.new")
    with draft.open("wb") as file:
        file.write(orjson.dumps(entries, option=orjson.OPT_INDENT_2))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    _sync(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    """A new name, or a removed one, is durable only once its folder is synced."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
