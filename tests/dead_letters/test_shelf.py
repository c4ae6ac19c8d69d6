from datetime import datetime
from decimal import Decimal
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from cdc_engine import UNAVAILABLE, ConfigurationError, Engine, OffsetStoreError
from cdc_engine.dead_letters import DeadLetters, values
from cdc_engine.offsets import FileStore, MemoryStore
from tests.dead_letters.support import fail, row_event, unstarted


class Measured(MemoryStore):
    traffic = 0
    writes_left = -1

    def read(self, key):
        record = super().read(key)
        self.traffic += len(record.value) if record else 0
        return record

    def swap(self, key, expected, record):
        if self.writes_left == 0:
            raise SystemExit
        self.writes_left -= 1
        self.traffic += len(record.value)
        return super().swap(key, expected, record)


def kept(engine):
    return [e.after["id"] for letter in engine.on_error.list(engine) for e in letter.events]


@pytest.mark.parametrize("kind", ["change", "batch"])
def test_a_write_costs_the_same_however_many_letters_there_are(kind):
    engine, _ = unstarted(store := Measured(), kind)
    traffic = []
    for hundred in range(6):
        store.traffic = 0
        for id in range(hundred * 100, hundred * 100 + 100):
            fail(engine, [row_event(id)] if kind == "batch" else row_event(id))
        traffic.append(store.traffic)
    assert traffic[5] < traffic[2] * 1.02
    assert kept(engine) == list(range(600))
    assert len(engine.on_error.list(engine, limit=7)) == 7


def test_letters_do_not_grow_the_file_of_positions(tmp_path):
    engine, _ = unstarted(store := FileStore(tmp_path / "offsets.json"))
    store.save("n", b"position")
    before = store.path.read_bytes()
    fail(engine, row_event(1))
    assert (kept(engine), store.path.read_bytes()) == ([1], before)


def test_removed_letters_leave_next_to_nothing():
    engine, _ = unstarted(store := Measured())
    for id in range(201):
        fail(engine, row_event(id))
    assert engine.on_error.remove(engine, *engine.on_error.list(engine)) == 201
    assert kept(engine) == []
    assert sum(len(record.value) for record in store._records.values()) < 200


def test_a_crash_at_any_write_leaves_one_whole_letter_after_the_redelivery():
    events = [row_event(id, body="x" * 400_000) for id in (1, 2, 3)]
    for writes in count():
        engine, _ = unstarted(store := Measured(), "batch")
        store.writes_left = writes
        try:
            fail(engine, events[:2])
            break
        except SystemExit:
            assert kept(engine) == []
        store.writes_left = -1
        assert fail(engine, events) == "skip"
        assert kept(engine) == [1, 2, 3]
    assert writes > 4
    assert max(len(record.value) for record in store._records.values()) <= 1 << 20
    engine.on_error.remove(engine, *engine.on_error.list(engine))
    assert not any(b"xxx" in record.value for record in store._records.values())


@pytest.mark.parametrize(
    ("state", "advice"),
    [(b'{"format":2}', "Upgrade"), (b'{"format":1,"ki', "corrupt"), (b'{"format":1}', "corrupt")],
)
def test_an_unreadable_letter_is_an_error_and_can_be_removed(state, advice):
    engine, _ = unstarted()
    fail(engine, row_event(1))
    (letter,) = engine.on_error.list(engine)
    engine.offsets.save(f"n/dead/{letter.id}", state)
    with pytest.raises(OffsetStoreError, match=f"{letter.id}.*{advice}"):
        engine.on_error.list(engine)
    assert engine.on_error.remove(engine, letter.id) == 1
    assert kept(engine) == []


def test_a_letter_whose_handler_is_gone_stays():
    engine, _ = unstarted()
    fail(engine, row_event(1))
    changed, handler = unstarted(engine.offsets, "batch")
    (error,) = changed.on_error.replay(changed).failed.values()
    assert "no change handler named Handler" in error
    assert (kept(engine), handler.failed) == ([1], [])
    assert list(changed.on_error.replay(changed, "typo").failed) == ["typo"]


@pytest.mark.parametrize(
    "value",
    [
        {"$": "decimal", "of": ["1"]},
        {1: (2, {3}), "\udcff": bytearray(b"\xff")},
        [float("nan"), -0.0, 1.0, True, -(10**400), Decimal("-0.10"), UNAVAILABLE],
        datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
    ],
)
def test_values_that_json_would_alter(value):
    assert repr(values.loads(values.dumps(value))) == repr(value)


def test_wrong_use_is_explained():
    with pytest.raises(ConfigurationError, match=r"DeadLetters\(\) takes a URL"):
        DeadLetters("dead.db")
    with pytest.raises(ConfigurationError, match="offset store or a URL"):
        DeadLetters(7)
    with pytest.raises(ConfigurationError, match="keeps no dead letters"):
        DeadLetters.of(Engine("postgresql://127.0.0.1/unused", name="n"))
