"""What `record` wrote for format 1."""

import sqlite3
from contextlib import closing
from pathlib import Path

from cdc_engine.offsets import MemoryStore
from tests.formats.record import NAME

FOLDER = Path(__file__).with_name("1")


def text(name):
    return (FOLDER / name).read_text("utf-8")


def states(kind):
    """The first is from inside a snapshot, where the source has one, and the last from after."""
    return (FOLDER / "states" / f"{kind}.jsonl").read_bytes().splitlines()


def store_with(state):
    store = MemoryStore()
    store.save(NAME, state)
    return store


def load_sqlite(name, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {text(name)}")
    return f"sqlite:///{path}"
