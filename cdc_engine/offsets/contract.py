"""The tests that every offset store must pass. To run them on yours, with pytest:

    class TestMyStore(OffsetStoreContract):
        def connect(self):
            return MyStore(...)

They write only under names that start with `contract-`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Final, TypeVar

from cdc_engine.errors import ConfigurationError
from cdc_engine.offsets.base import Record, SharedStore, new_version
from cdc_engine.offsets.sql import SqlStore

_Result = TypeVar("_Result")
_RIVALS: Final = 4


class OffsetStoreContract:
    """For a store with `load` and `save`."""

    def connect(self) -> Any:
        """A new store object on the same storage, as another process would build it."""
        raise NotImplementedError("Define connect(), which returns your store.")

    def setup_method(self) -> None:
        self.name = f"contract-{new_version()}"
        self._opened: list[Any] = []

    def teardown_method(self) -> None:
        for store in self._opened:
            if isinstance(store, SqlStore):
                store.abandon()
            if isinstance(store, SharedStore):
                store.close()

    def test_a_name_that_was_never_saved_loads_as_none(self) -> None:
        assert self._open().load(self.name) is None, "load() must give None for an unknown name"

    def test_another_process_loads_the_last_save(self) -> None:
        writer, reader = self._open(), self._open()
        for state in (b'{"a long state": 1000}', b'{"short": 1}', b'{"short": 1}', b'{"end": 2}'):
            writer.save(self.name, state)
            for store in (writer, reader, self._open()):
                loaded = store.load(self.name)
                assert isinstance(loaded, bytes), f"load() must give bytes, not {type(loaded)}"
                assert loaded == state, "a save must be visible to all once it returns"

    def test_names_are_kept_apart_exactly(self) -> None:
        store = self._open()
        endings = ["", "a", "A", "á", "a ", "a.b", "a_b", "%", "'; --", '"\\', "{}?$x", "注文😀"]
        names = [self.name + ending for ending in endings]
        names += [self.name.ljust(199, "x") + last for last in "12"]
        for number, name in enumerate(names):
            store.save(name, b"[%d]" % number)
        for number, name in enumerate(names):
            assert store.load(name) == b"[%d]" % number, f"{name!r} shares another name's state"

    def test_a_large_state_stays_whole(self) -> None:
        state = '["{}"]'.format("é😀'%s?\\\\" * 100_000).encode()
        self._open().save(self.name, state)
        assert self._open().load(self.name) == state, "a state of a megabyte came back changed"

    def test_a_reader_never_sees_part_of_a_save(self) -> None:
        writer, reader = self._open(), self._open()
        states = [b'["%s"]' % (b"a" * 200_000), b'["%s"]' % (b"b" * 100_000)]
        writer.save(self.name, states[0])
        with ThreadPoolExecutor(1) as pool:
            saving = pool.submit(lambda: [writer.save(self.name, s) for s in states * 10])
            while not saving.done():
                assert reader.load(self.name) in states, "save() must be atomic"
            saving.result()

    def test_it_works_from_any_thread(self) -> None:
        store = self._open()
        store.save(self.name, b"[1]")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(store.save, self.name, b"[2]").result()
        assert store.load(self.name) == b"[2]", "a save from another thread was lost"

    def _open(self) -> Any:
        self._opened.append(self.connect())
        return self._opened[-1]


class SharedStoreContract(OffsetStoreContract):
    """For a subclass of `SharedStore`."""

    def test_a_swap_needs_the_stored_version(self) -> None:
        store, first, second = self._open(), Record(b"1", "v"), Record(b"2", "w")
        assert not store.swap(self.name, "v", second), "it swapped a record that does not exist"
        assert store.read(self.name) is None, "a refused swap wrote"
        assert store.swap(self.name, None, first), "it did not create a record"
        for wrong in (None, "", "V", "w"):
            assert not store.swap(self.name, wrong, second), f"it took {wrong!r} for 'v'"
        assert store.read(self.name) == first, "a refused swap wrote"
        assert store.swap(self.name, "v", second), "it refused the stored version"
        assert self._open().read(self.name) == second, "a swap is not visible to others"

    def test_any_bytes_fit_under_the_longest_key(self) -> None:
        store, key, version = self._open(), f"{self.name}/a/../".ljust(255, "注"), None
        for value in (bytes(range(256)), b"", b""):
            record = Record(value, new_version())
            assert store.swap(key, version, record), "it refused the stored version"
            assert store.read(key) == record, f"{value[:8]!r} came back changed"
            version = record.version

    def test_delete_removes_one_record(self) -> None:
        store, other = self._open(), f"{self.name}/lease"
        store.save(self.name, b"1")
        store.save(other, b"2")
        store.delete(self.name)
        store.delete(self.name)
        assert self._open().read(self.name) is None, "the record is still there"
        assert store.load(other) == b"2", "delete() took another record too"

    def test_it_opens_again_after_close(self) -> None:
        store = self._open()
        store.close()
        store.save(self.name, b"1")
        store.close()
        assert store.load(self.name) == b"1", "close() lost the record"

    def test_one_of_several_rivals_creates_a_record(self) -> None:
        stores = [self._open() for _ in range(_RIVALS)]
        for key in (f"{self.name}-{round}" for round in range(5)):
            won = _race(stores, lambda s, key=key: s.swap(key, None, Record(b"", new_version())))
            assert won.count(True) == 1, f"{won.count(True)} rivals created one record"

    def test_no_update_is_lost_between_processes_or_threads(self) -> None:
        stores = [self._open(), self._open()] * (_RIVALS // 2)
        stores[0].save(self.name, b"0")

        def count_to_ten(store: SharedStore) -> None:
            done = 0
            while done < 10 and (old := store.read(self.name)):
                new = Record(b"%d" % (int(old.value) + 1), new_version())
                done += store.swap(self.name, old.version, new)

        _race(stores, count_to_ten)
        assert stores[0].load(self.name) == b"%d" % (10 * _RIVALS), "swap() must be atomic"


class SqlStoreContract(SharedStoreContract):
    """For a subclass of `SqlStore`. It creates and drops a table of its own."""

    def execute(self, connection: Any, query: str) -> None:
        """Run a statement on what `store.connection()` gave."""
        connection.cursor().execute(query)

    def column(self, connection: Any, query: str) -> list[Any]:
        cursor = connection.cursor()
        cursor.execute(query)
        return [row[0] for row in cursor.fetchall()]

    def test_connection_is_refused_outside_a_handler(self) -> None:
        try:
            self._open().connection()
        except ConfigurationError:
            return
        raise AssertionError("connection() must raise ConfigurationError outside a handler")

    def test_writes_commit_with_the_position_and_not_before(self) -> None:
        with self._table() as (store, table):
            self._handle(store, f"INSERT INTO {table} VALUES (1)")
            assert self._open().load(self.name) is None, "the position came before the commit"
            assert store.commit(self.name, None, Record(b"1", "v")), "the commit was refused"
            self._handle(store, f"INSERT INTO {table} VALUES (2)")
            store.abandon()
            assert self._numbers(table) == [1], "only committed writes may remain"
            assert self._open().load(self.name) == b"1", "the position was not committed"

    def test_a_failed_call_leaves_nothing_and_spares_the_others(self) -> None:
        with self._table() as (store, table):
            self._handle(store, f"INSERT INTO {table} VALUES (1)")
            self.execute(store.connection(), f"INSERT INTO {table} VALUES (2)")
            try:
                self.execute(store.connection(), f"INSERT INTO {table} VALUES (1)")
            except Exception:
                store.end_call(False)
            self._handle(store, f"INSERT INTO {table} VALUES (3)")
            store.commit(self.name, None, Record(b"1", "v"))
            assert self._numbers(table) == [1, 3], "only the failed call must be undone"

    def test_a_fenced_owner_commits_nothing(self) -> None:
        with self._table() as (store, table):
            store.swap(self.name, None, Record(b"1", "old owner"))
            self._open().save(self.name, b"2")
            self._handle(store, f"INSERT INTO {table} VALUES (1)")
            committed = store.commit(self.name, "old owner", Record(b"3", "v"))
            store.abandon()
            assert not committed, "commit() must check the version"
            assert (self._numbers(table), store.load(self.name)) == ([], b"2"), "it wrote"

    @contextmanager
    def _table(self) -> Iterator[tuple[SqlStore[Any], str]]:
        store, table = self._admitting(), self.name.replace("-", "_")
        self._alone(f"CREATE TABLE {table} (n integer PRIMARY KEY)")
        try:
            yield store, table
        finally:
            store.abandon()
            self._alone(f"DROP TABLE {table}")

    def _admitting(self) -> SqlStore[Any]:
        store: SqlStore[Any] = self._open()
        store.read(self.name)
        store.admit = lambda: None
        return store

    def _handle(self, store: SqlStore[Any], query: str) -> None:
        self.execute(store.connection(), query)
        store.end_call(True)

    def _alone(self, query: str) -> None:
        store = self._admitting()
        self.execute(connection := store.connection(), query)
        store._execute(connection, "COMMIT")  # On MySQL, DDL has already ended the savepoint.
        store.abandon()

    def _numbers(self, table: str) -> list[int]:
        store = self._admitting()
        try:
            return self.column(store.connection(), f"SELECT n FROM {table} ORDER BY n")
        finally:
            store.abandon()


def _race(stores: list[Any], work: Callable[..., _Result]) -> list[_Result]:
    start = threading.Barrier(len(stores))

    def run(store: Any) -> _Result:
        start.wait()
        return work(store)

    with ThreadPoolExecutor(len(stores)) as pool:
        return list(pool.map(run, stores))
