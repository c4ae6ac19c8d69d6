"""The letters of one engine, in a store that cannot list its keys. Every release must read this.

    NAME/dead/head        the number of the open page
    NAME/dead/page-N      the ids of up to 100 letters, oldest first
    NAME/dead/ID          a letter; the call of a large one is in NAME/dead/ID-0, ID-1, ...
    NAME/dead/recent-H    which events the latest letters of a batch handler hold

An id is listed before its letter is written, so a crash leaves an id with no letter, and never a
letter that cannot be found. Only the engine writes the open page; readers tidy the full ones.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Final

from cdc_engine.dead_letters import arguments, values
from cdc_engine.dead_letters.letter import Letter
from cdc_engine.errors import OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import Record, SharedStore, new_version

FORMAT: Final = 1
_PAGE_SIZE: Final = 100
# Under the smallest default limit on a record, which is MySQL's max_allowed_packet.
_PART_BYTES: Final = 1 << 20
_RECENT_LETTERS: Final = 200
_RECENT_EVENTS: Final = 10_000
_LONGEST_ERROR: Final = 2000


class Shelf:
    def __init__(self, store: SharedStore, name: str) -> None:
        self._store = store
        self._prefix = f"{name}/dead/"

    def add(self, handler: str, argument: Any, cause: BaseException, attempts: int) -> None:
        kind, marks = arguments.kind_of(argument), arguments.identities(argument)
        if kind == "batch":
            argument, marks = self._without_known(handler, argument, marks)
        id = _letter_id(handler, marks)
        if not marks or self.has(id):
            return
        call = arguments.record(argument)
        text = values.dumps(call)
        fields = {"handler": handler, "kind": kind, **_failure(cause, attempts)}
        self._list(id)
        if len(text) <= _PART_BYTES:
            fields["call"] = call
        else:
            starts = range(0, len(text), _PART_BYTES)
            fields["parts"] = len(starts)
            for number, start in enumerate(starts):
                self._store.save(f"{self._prefix}{id}-{number}", text[start : start + _PART_BYTES])
        self._write(id, None, fields)  # Whoever was faster wrote the same letter.

    def ids(self) -> Iterator[str]:
        """Oldest first. A letter that is removed meanwhile may be among them."""
        last, seen = self._read("head")[0].get("page", 0), set()
        for number in range(last + 1):
            page, version = self._read(f"page-{number}")
            listed = page.get("ids", [])
            present = [id for id in listed if self.has(id)]
            if number < last and present != listed:
                with suppress(OffsetStoreUnavailable):
                    self._write(f"page-{number}", version, {"ids": present})
            for id in present:
                if id not in seen:
                    seen.add(id)
                    yield id

    def has(self, id: str) -> bool:
        return _is_id(id) and self._store.read(self._prefix + id) is not None

    def get(self, id: str) -> Letter | None:
        fields = self._read(id)[0] if _is_id(id) else None
        if not fields:
            return None
        parts = [self._store.load(key) for key in self._part_keys(id, fields)]
        if None in parts and not self.has(id):
            return None
        with self._intact(id):
            call = values.loads(b"".join(filter(None, parts))) if parts else fields["call"]
            names = ("handler", "kind", "error", "attempts", "failed_at")
            argument = arguments.rebuild(fields["kind"], call)
            return Letter(id, argument=argument, **{name: fields[name] for name in names})

    def note_failure(self, letter: Letter, cause: BaseException) -> Letter:
        failure = _failure(cause, letter.attempts + 1)
        fields, version = self._read(letter.id)
        if fields:
            self._write(letter.id, version, fields | failure)
        return replace(letter, **failure)

    def remove(self, id: str) -> bool:
        if not self.has(id):
            return False
        parts: list[str] = []
        with suppress(_Unreadable):  # A damaged letter can be removed too.
            parts = self._part_keys(id, self._read(id)[0])
        for key in (self._prefix + id, *parts):
            self._store.delete(key)
        return True

    def _list(self, id: str) -> None:
        head, head_version = self._read("head")
        number = head.get("page", 0)
        page, version = self._read(f"page-{number}")
        if len(page.get("ids", ())) >= _PAGE_SIZE:
            number += 1
            self._write_alone("head", head_version, {"page": number})
            page, version = self._read(f"page-{number}")
        self._write_alone(f"page-{number}", version, {"ids": [*page.get("ids", ()), id]})

    def _without_known(
        self, handler: str, events: list[Any], marks: list[bytes]
    ) -> tuple[list[Any], list[bytes]]:
        """After a crash, batches are cut differently, so an id alone would not tell a repeat."""
        key = f"recent-{_digest(handler.encode())}"
        fields, version = self._read(key)
        recent = {id: text.split() for id, text in fields.get("letters", {}).items()}
        digests = [_digest(mark) for mark in marks]
        wanted = set(digests)
        overlapping = [id for id in recent if not wanted.isdisjoint(recent[id]) and self.has(id)]
        wanted.difference_update(*(recent[id] for id in overlapping))
        new = [index for index, digest in enumerate(digests) if digest in wanted]
        events, marks = [events[index] for index in new], [marks[index] for index in new]
        if new:
            room = _RECENT_EVENTS - len(new)
            kept = {_letter_id(handler, marks): " ".join(wanted)}
            for id in list(recent)[: _RECENT_LETTERS - 1]:
                if room > 0:
                    kept.setdefault(id, " ".join(recent[id]))
                room -= len(recent[id])
            self._write_alone(key, version, {"letters": kept})
        return events, marks

    def _part_keys(self, id: str, fields: dict[str, Any]) -> list[str]:
        return [f"{self._prefix}{id}-{number}" for number in range(fields.get("parts", 0))]

    def _read(self, key: str) -> tuple[dict[str, Any], str | None]:
        record = self._store.read(self._prefix + key)
        if record is None:
            return {}, None
        with self._intact(key):
            fields = values.loads(record.value)
            if (found := fields["format"]) != FORMAT:
                raise _Unreadable(
                    f"The record {self._prefix + key!r} has format {int(found)}, and this version "
                    f"reads format {FORMAT}. Upgrade cdc_engine."
                )
        return fields, record.version

    def _write(self, key: str, version: str | None, fields: dict[str, Any]) -> bool:
        record = Record(values.dumps({"format": FORMAT, **fields}), new_version())
        return self._store.swap(self._prefix + key, version, record)

    def _write_alone(self, key: str, version: str | None, fields: dict[str, Any]) -> None:
        if not self._write(key, version, fields):
            raise OffsetStoreUnavailable("Another process is writing this engine's dead letters.")

    @contextmanager
    def _intact(self, key: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
            raise _Unreadable(
                f"The dead-letter record {self._prefix + key!r} is corrupt. Restore it from a "
                "backup, or remove it."
            ) from None


class _Unreadable(OffsetStoreError):
    pass


def _failure(cause: BaseException, attempts: int) -> dict[str, Any]:
    error = f"{type(cause).__name__}: {cause}"[:_LONGEST_ERROR]
    return {"error": error, "attempts": attempts, "failed_at": datetime.now(UTC)}


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=10).hexdigest()


def _letter_id(handler: str, marks: list[bytes]) -> str:
    return _digest(b"\n".join([handler.encode(), *marks]))


def _is_id(text: str) -> bool:
    return text.isalnum() and len(text) == len(_digest(b""))
