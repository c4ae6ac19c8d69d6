"""The `on_error` policy that keeps failed calls, and what can be done with them."""

from __future__ import annotations

import asyncio
import builtins
import os
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from inspect import isawaitable
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from cdc_engine.dead_letters.adapter import TwoMethods
from cdc_engine.dead_letters.letter import Letter
from cdc_engine.dead_letters.shelf import Shelf
from cdc_engine.errors import ConfigurationError, HandlerError, OffsetStoreUnavailable
from cdc_engine.offsets import MemoryStore, OffsetStore, Record, SharedStore, store_from_url
from cdc_engine.offsets.base import new_version
from cdc_engine.offsets.sql import SqlStore
from cdc_engine.runtime.lease import PrivateStore
from cdc_engine.runtime.loop import HandlerLoop
from cdc_engine.runtime.status import logger

if TYPE_CHECKING:
    from cdc_engine.engine import Engine

_EXAMPLE = 'DeadLetters("sqlite:///dead.db")'


class Replay(NamedTuple):
    succeeded: list[str]
    """The ids of the letters that are gone now."""
    failed: dict[str, str]
    """The error of each letter that stays, by id."""


class DeadLetters:
    """For `on_error=`: store the failed call, then skip it.

    `store` is a URL or an offset store. The default is the engine's own offset store.
    """

    def __init__(self, store: str | OffsetStore | None = None) -> None:
        if isinstance(store, str | os.PathLike):
            try:
                store = store_from_url(os.fspath(store))
            except ConfigurationError as error:
                raise ConfigurationError(str(error).replace("offsets=", "DeadLetters()")) from None
        if store is not None and (not isinstance(store, OffsetStore) or isinstance(store, type)):
            raise ConfigurationError(f"DeadLetters() takes an offset store or a URL: {_EXAMPLE}.")
        self.store = store

    def __repr__(self) -> str:
        return f"DeadLetters({type(self.store).__name__ if self.store is not None else ''})"

    @staticmethod
    def behind(policy: object) -> DeadLetters | None:
        """The policy itself, or the one that its `retry(then=)` ends in."""
        while policy is not None and not isinstance(policy, DeadLetters):
            policy = getattr(policy, "then", None)
        return policy

    @staticmethod
    def of(engine: Engine) -> DeadLetters:
        letters = DeadLetters.behind(engine.on_error)
        if letters is None:
            raise ConfigurationError(
                f"{engine.name!r} keeps no dead letters. Pass it on_error=DeadLetters()."
            )
        return letters

    def __call__(self, error: HandlerError) -> str:
        offsets: Any = error.store
        if isinstance(offsets, PrivateStore):
            offsets = offsets._store
            if self.store is None and isinstance(offsets, MemoryStore):
                raise ConfigurationError(f"An ephemeral engine stores nothing. Use {_EXAMPLE}.")
        store = joined = self._store_beside(offsets)
        if store is offsets and isinstance(store, SqlStore):
            joined = store.joined()  # The letter then commits with the handlers' other writes.
        try:
            if isinstance(store, TwoMethods):
                store.require_names(error.engine_name)
            shelf = Shelf(joined, error.engine_name)
            shelf.add(error.handler_id, error.argument, error.__cause__ or error, error.attempt)
        except OffsetStoreUnavailable as failure:
            if joined is not store:
                raise
            logger.warning("%s: cannot store a dead letter yet: %s", error.engine_name, failure)
            return "retry"
        return "skip"

    def list(self, engine: Engine, limit: int | None = None) -> builtins.list[Letter]:
        """The engine's letters, oldest first."""
        with self._shelf(engine) as shelf:
            return [*islice(filter(None, map(shelf.get, shelf.ids())), limit)]

    def remove(self, engine: Engine, *letters: Letter | str) -> int:
        """Discard those letters, given as such or by id. Returns how many of them existed."""
        with self._shelf(engine) as shelf:
            return sum(map(shelf.remove, _ids(letters)))

    def replay(self, engine: Engine, *letters: Letter | str) -> Replay:
        """Call the failed handler again, for those letters or for all. Those that pass are gone."""
        return self._replay(engine, letters, HandlerLoop(None))

    async def areplay(self, engine: Engine, *letters: Letter | str) -> Replay:
        """Like `replay`, with async handlers on the caller's loop."""
        loop = HandlerLoop(asyncio.get_running_loop())
        return await asyncio.to_thread(self._replay, engine, letters, loop)

    def _replay(self, engine: Engine, letters: Iterable[Letter | str], loop: HandlerLoop) -> Replay:
        result, offsets = Replay([], {}), engine.offsets
        apart = offsets.apart() if isinstance(offsets, SqlStore) else nullcontext()
        try:
            with self._shelf(engine) as shelf, apart as sql:
                replayer = _Replayer(engine, shelf, sql, loop, result)
                for id in _ids(letters) or shelf.ids():
                    if not replayer.replay(id) and letters:
                        result.failed[id] = "There is no such letter."
        finally:
            loop.close()
        return result

    def _store_beside(self, offsets: OffsetStore) -> SharedStore:
        store = offsets if self.store is None else self.store
        # Two connections to one SQLite file would wait for each other.
        if (path := _sqlite_file(store)) and path == _sqlite_file(offsets):
            store = offsets
        return store if isinstance(store, SharedStore) else TwoMethods(store)

    @contextmanager
    def _shelf(self, engine: Engine) -> Iterator[Shelf]:
        store = self._store_beside(engine.offsets)
        try:
            yield Shelf(store, engine.name)
        finally:
            if engine.status().state == "stopped":
                store.close()


class _Replayer:
    """Writes through `store.connection()` commit with a receipt that names their letter.

    The receipt's letter is removed before any other runs, and a commit needs the receipt
    unchanged. So neither a crash nor a second replay makes those writes twice.
    """

    def __init__(
        self,
        engine: Engine,
        shelf: Shelf,
        sql: SqlStore[Any] | None,
        loop: HandlerLoop,
        result: Replay,
    ) -> None:
        self._handlers = engine.handlers
        self._receipt_key = f"{engine.name}/dead/receipt"
        self._shelf = shelf
        self._sql = sql
        self._loop = loop
        self._result = result

    def replay(self, id: str) -> bool:
        """False if there is no such letter."""
        receipt = self._settle()
        letter = self._shelf.get(id)
        if letter is None:
            return False
        try:
            self._call(letter)
        except Exception as error:
            self._roll_back()
            self._result.failed[id] = self._shelf.note_failure(letter, error).error
            return True
        if self._sql and self._sql.in_transaction:
            if not self._sql.commit(self._receipt_key, receipt, Record(id.encode(), new_version())):
                self._roll_back()
                return self.replay(id)
            self._settle()
        else:
            self._shelf.remove(id)
        self._result.succeeded.append(id)
        return True

    def _call(self, letter: Letter) -> None:
        handler = self._handlers.get(letter.handler)
        if handler is None or handler.kind != letter.kind:
            raise ConfigurationError(
                f"The engine has no {letter.kind} handler named {letter.handler}. Register it "
                "under that name, or remove the letter."
            )
        if isawaitable(result := handler.function(letter.argument)):
            self._loop.submit(_awaited(result)).result()
        if self._sql and self._sql.in_savepoint:
            self._sql.end_call(True)

    def _settle(self) -> str | None:
        """Remove the letter that the receipt names, and return the receipt's version."""
        while self._sql and (receipt := self._sql.read(self._receipt_key)):
            if not receipt.value:
                return receipt.version
            self._shelf.remove(receipt.value.decode())
            self._sql.swap(self._receipt_key, receipt.version, Record(b"", new_version()))
        return None

    def _roll_back(self) -> None:
        if self._sql:
            admit = self._sql.admit
            self._sql.abandon()
            self._sql.admit = admit


def _sqlite_file(store: OffsetStore) -> object:
    return getattr(store, "path", None) if isinstance(store, SqlStore) else None


async def _awaited(awaitable: Awaitable[Any]) -> None:
    await awaitable


def _ids(letters: Iterable[Letter | str]) -> list[str]:
    if not all(isinstance(letter, Letter | str) for letter in letters):
        raise ConfigurationError("Pass letters or their ids one by one, as in (engine, *letters).")
    return [letter if isinstance(letter, str) else letter.id for letter in letters]
