import asyncio
import enum
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdc_engine import ConfigurationError, Engine, HandlerError, Transaction, retry
from cdc_engine.dead_letters import DeadLetters
from cdc_engine.dead_letters.shelf import Shelf
from cdc_engine.errors import OffsetStoreUnavailable
from cdc_engine.offsets import MemoryStore
from tests.dead_letters.support import Handler, catch_up
from tests.offsets import places
from tests.offsets.test_contract import DictStore
from tests.support.helpers import PATIENCE, drain, summary, wait_until


@pytest.mark.parametrize("where", ["default", "file", "sqlite", "redis", "two methods", "apart"])
def test_the_stream_goes_on_and_another_process_replays_only_what_failed(db, where, tmp_path):
    url = None if where in ("default", "two methods", "apart") else places.url_of(where, tmp_path)
    offsets = DictStore() if where == "two methods" else url
    bad, mailed, indexed = {2, 3}, [], []

    def build():
        letters = DeadLetters(f"sqlite:///{tmp_path}/dead.db" if where == "apart" else None)
        engine = Engine(db.url, name=db.name, offsets=offsets, on_error=retry(1, then=letters))
        engine.on_change(indexed.append)

        @engine.on_change
        def mail(event):
            if event.key["id"] in bad:
                raise ValueError(f"no address for {event.key['id']}")
            mailed.append(event.key["id"])

        return engine

    db.insert("items", [1, 2, 3, 4])
    catch_up(build())
    engine = build()
    letters = DeadLetters.of(engine)
    second, third = letters.list(engine)
    assert (second.error, second.attempts) == ("ValueError: no address for 2", 2)
    assert second.handler.endswith("mail") and summary(third.events) == [("r", 3)]

    bad.remove(2)
    assert letters.replay(engine) == ([second.id], {third.id: "ValueError: no address for 3"})
    assert [(letter.id, letter.attempts) for letter in letters.list(engine)] == [(third.id, 3)]
    assert letters.remove(engine, third.id, "unknown", "head") == 1
    catch_up(engine)
    assert (mailed, len(indexed), letters.list(engine)) == ([1, 4, 2], 4, [])


@pytest.mark.parametrize("concurrency", [1, 3])
def test_every_kind_of_handler_is_replayed(db, concurrency):
    engine = Engine(db.url, name=db.name, on_error=DeadLetters(), concurrency=concurrency)
    kinds = ["change", "batch", "transaction", "snapshot", "schema_change", "message"]
    handlers = {kind: getattr(engine, f"on_{kind}")(Handler()) for kind in kinds}
    handlers["async"] = Handler()

    @engine.on_change
    async def later(event):
        await asyncio.sleep(0)
        handlers["async"](event)

    db.insert("items", [1])
    catch_up(engine)
    with db.transaction():
        db.sql("ALTER TABLE items ADD extra int")
        db.insert("items", [2, 3])
        db.sql("SELECT pg_logical_emit_message(true, 'audit', '\\x00ff'::bytea)")
    catch_up(engine)
    for handler in handlers.values():
        handler.broken = False
    assert engine.on_error.replay(engine).failed == {}

    def described(arguments):
        return sorted(f"{type(each)} {each} {getattr(each, 'id', '')}" for each in arguments)

    for kind, handler in handlers.items():
        assert handler.failed, kind
        assert described(handler.handled) == described(handler.failed)
    assert isinstance(handlers["transaction"].handled[0], Transaction)


def test_areplay_runs_async_handlers_on_the_callers_loop(db):
    engine, loops = Engine(db.url, name=db.name, on_error=DeadLetters()), []

    @engine.on_change
    async def handle(event):
        loops.append(asyncio.get_running_loop())
        assert len(loops) > 1

    async def main():
        return await engine.on_error.areplay(engine), asyncio.get_running_loop()

    db.insert("items", [1])
    catch_up(engine)
    result, loop = asyncio.run(main())
    assert len(result.succeeded) == 1 and loops[1] is loop


@pytest.mark.parametrize("kind", ["change", "batch", "transaction"])
def test_a_redelivery_makes_no_second_letter(db, kind):
    letters, offsets = DeadLetters(MemoryStore()), MemoryStore()

    def crash_after_storing(error):
        letters(error)
        return "stop"

    def build(policy, size):
        engine = Engine(db.url, name=db.name, offsets=offsets, on_error=policy)
        options = {"max_size": size} if kind == "batch" else {}
        getattr(engine, f"on_{kind}")(**options)(Handler())
        return engine

    for keys in (range(1, 6), range(6, 11)):  # First in the snapshot, then in the stream.
        db.insert("items", keys)
        with pytest.raises(HandlerError):
            catch_up(build(crash_after_storing, 2))
        catch_up(engine := build(letters, 3))
    kept = [event.key["id"] for letter in letters.list(engine) for event in letter.events]
    assert kept == list(range(1, 11))


def test_equal_rows_of_a_table_with_no_key_are_each_kept(db):
    db.sql("CREATE TABLE log AS SELECT 1 AS n FROM generate_series(1, 3)")
    db.sql("ALTER TABLE log REPLICA IDENTITY FULL")
    engine = Engine(db.url, name=db.name, on_error=DeadLetters())
    engine.on_change(Handler())
    catch_up(engine)
    assert len(engine.on_error.list(engine)) == 3


def test_nothing_is_skipped_while_the_store_is_unreachable(db, tmp_path):
    with places.proxied(places.url_of("redis", tmp_path)) as (proxy, url):
        engine = Engine(db.url, name=db.name, on_error=DeadLetters(url))
        handler = engine.on_change(Handler())
        db.insert("items", [1, 2])
        proxy.refusing = True
        with engine:
            wait_until(lambda: len(handler.failed) > 2)
            assert set(summary(handler.failed)) == {("r", 1)} and not engine.status().healthy
            proxy.refusing = False
            engine.wait_caught_up(PATIENCE)
        assert len(engine.on_error.list(engine)) == 2


class OneState(DictStore):
    def load(self, name):
        return super().load("")

    def save(self, name, state):
        super().save("", state)


@pytest.mark.parametrize("cause", ["Cannot write", "cannot hold a Colour", "same state for every"])
def test_nothing_is_skipped_when_a_letter_cannot_be_stored(db, cause, tmp_path):
    (tmp_path / "plain").touch()
    colour = enum.Enum("Colour", "RED").RED
    offsets = OneState() if "same" in cause else MemoryStore()
    engine = Engine(
        db.url,
        name=db.name,
        offsets=offsets,
        on_error=DeadLetters(f"sqlite:///{tmp_path}/plain/dead.db" if "write" in cause else None),
        transforms=[lambda event: event.replace(after={"id": colour})] * ("Colour" in cause),
    )
    engine.on_change(Handler())
    db.insert("items", [1])
    with pytest.raises(HandlerError, match=cause):
        catch_up(engine)
    assert summary(drain(db.url, db.name, offsets=offsets)) == [("r", 1)]


def test_an_ephemeral_engine_needs_a_place_for_letters(db):
    with pytest.raises(ConfigurationError, match="ephemeral"):
        Engine(db.url, ephemeral=True, on_error=retry(1, then=DeadLetters()))


class Totals:
    """An engine that adds each id to a total through `store.connection()`."""

    def __init__(self, db, kind, folder, letters=None):
        self.url, self.table = places.url_of(kind, folder), f"total_{db.name}"
        self.bad, self.before_return = {2, 3}, lambda: None
        places.committed(self.url, f"CREATE TABLE {self.table} (n int)")
        store = places.open_store(kind, self.url)
        self.letters = DeadLetters(letters)
        self.engine = Engine(db.url, name=db.name, offsets=store, on_error=self.letters)

        @self.engine.on_change
        def add(event):
            id = event.key["id"]
            places.execute(store.connection(), f"INSERT INTO {self.table} VALUES ({id})")
            assert id not in self.bad
            self.before_return()

        db.insert("items", [1, 2, 3, 4])

    def added(self):
        return [n for (n,) in places.committed(self.url, f"SELECT n FROM {self.table} ORDER BY n")]


@pytest.mark.parametrize(
    "kind", ["sqlite", "postgres", "mariadb", "sqlalchemy-sqlite", "sqlalchemy-postgres"]
)
def test_a_replay_beside_the_running_engine_writes_exactly_once(db, kind, tmp_path):
    totals = Totals(db, kind, tmp_path)
    with totals.engine as engine:
        engine.wait_caught_up(PATIENCE)
        assert totals.added() == [1, 4]
        totals.bad = {2}
        assert tuple(map(len, totals.letters.replay(engine))) == (1, 1)
        db.insert("items", [5])
        engine.wait_caught_up(PATIENCE)
    assert totals.added() == [1, 3, 4, 5]


@pytest.mark.parametrize("kind", ["sqlite", "sqlalchemy-sqlite"])
def test_letters_may_name_the_sqlite_file_of_the_position(db, kind, tmp_path):
    totals = Totals(db, kind, tmp_path, places.url_of("sqlite", tmp_path))
    catch_up(totals.engine)
    assert len(totals.letters.list(totals.engine)) == 2


def test_a_letter_is_rolled_back_with_the_writes_around_it(db, tmp_path):
    totals = Totals(db, "postgres", tmp_path)
    calls = iter(range(9))

    def lose_the_store_on_the_last_row():
        if next(calls) == 1:
            totals.bad = set()
            raise OffsetStoreUnavailable

    totals.before_return = lose_the_store_on_the_last_row
    catch_up(totals.engine)
    assert totals.letters.list(totals.engine) == []
    assert totals.added() == [1, 2, 3, 4]


def test_a_replay_that_died_after_its_commit_does_not_write_again(db, tmp_path, monkeypatch):
    totals = Totals(db, "sqlite", tmp_path)
    catch_up(totals.engine)
    totals.bad = set()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Shelf, "remove", lambda *_: 1 / 0)
        totals.letters.replay(totals.engine)
    assert totals.added() == [1, 2, 4]
    totals.letters.replay(totals.engine)
    assert (totals.added(), totals.letters.list(totals.engine)) == ([1, 2, 3, 4], [])


def test_two_replays_at_once_write_once(db, tmp_path):
    totals = Totals(db, "postgres", tmp_path)
    catch_up(totals.engine)
    first, _ = totals.letters.list(totals.engine)
    totals.bad, totals.before_return = set(), threading.Barrier(2, timeout=PATIENCE).wait
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: totals.letters.replay(totals.engine, first), range(2)))
    assert totals.added() == [1, 2, 4]
