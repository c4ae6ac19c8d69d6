import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from cdc_engine import ConfigurationError, OffsetStoreError
from cdc_engine.errors import OffsetStoreUnavailable
from cdc_engine.offsets import FileStore, SQLiteStore, store_from_url

# Dies before the given line of the store's own code runs.
KILLED_SAVE = """
import os, signal, sys
from cdc_engine.offsets import file
path, key = sys.argv[1:]
store = file.FileStore(path)
for step in range(1000):
    store.save(key, b"old")
    if not (child := os.fork()):
        def trace(frame, event, argument, lines=iter(range(1000))):
            if frame.f_code.co_filename == file.__file__:
                if event == "line" and next(lines) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return trace
        sys.settrace(trace)
        store.save(key, b"new" * 10_000)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(status, len(store.load(key)), store.load("other").decode())
    if not status:
        break
"""
COUNTER = """
import sys
from cdc_engine.offsets import Record, store_from_url
from cdc_engine.offsets.base import new_version
store, done = store_from_url(sys.argv[1]), 0
sys.stdin.read()
while done < 40:
    old = store.read("count")
    done += store.swap("count", old.version, Record(b"%d" % (int(old.value) + 1), new_version()))
    store.save(sys.argv[2], b"%d" % done)
"""


@pytest.mark.parametrize("key", ["name", "name/dead/letter"])
def test_a_kill_at_any_line_of_a_save_leaves_the_old_state_or_the_new(tmp_path, key):
    path = tmp_path / "offsets.json"
    FileStore(path).save("other", b"kept")
    output = subprocess.check_output([sys.executable, "-c", KILLED_SAVE, path, key], text=True)
    killed = -signal.SIGKILL
    assert list(dict.fromkeys(output.splitlines())) == [
        f"{killed} 3 kept",
        f"{killed} 30000 kept",
        "0 30000 kept",
    ]


def test_a_save_syncs_the_data_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    store, synced = FileStore(tmp_path / "offsets.json"), []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), store.load("name"))))
    store.save("name", b"state")
    assert [(status.st_ino, state) for status, state in synced] == [
        (store.path.stat().st_ino, None),
        (tmp_path.stat().st_ino, b"state"),
    ]


def test_a_full_disk_is_waited_for_and_keeps_the_old_state(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    store = FileStore(tmp_path / "offsets.json")
    store.save("name", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OffsetStoreUnavailable, match="No space"):
        store.save("name", b"new")
    assert store.load("name") == b"old"


@pytest.mark.parametrize("scheme", ["file://", "sqlite:///"])
def test_two_processes_lose_no_write(tmp_path, scheme):
    url = f"{scheme}{tmp_path}/offsets"
    with closing(store_from_url(url)) as store:
        store.save("count", b"0")
        command = [sys.executable, "-c", COUNTER, url]
        writers = [subprocess.Popen([*command, name], stdin=subprocess.PIPE) for name in "ab"]
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait() for writer in writers] == [0, 0]
        assert [store.load(name) for name in ("count", "a", "b")] == [b"80", b"40", b"40"]


def test_a_file_cut_at_any_length_is_an_error_and_is_not_overwritten(tmp_path):
    store = FileStore(tmp_path / "offsets.json")
    store.save("name", b'{"position": 1}')
    whole = store.path.read_bytes()
    for damaged in [*(whole[:end] for end in range(len(whole))), b"[]", b'{"name": 1}', b"\0" * 9]:
        store.path.write_bytes(damaged)
        for call in (lambda: store.load("name"), lambda: store.save("other", b"")):
            with pytest.raises(OffsetStoreError, match="corrupt"):
                call()
        assert store.path.read_bytes() == damaged


@pytest.mark.parametrize("length", [0, 1, 50, 4096, 5000])
def test_a_cut_sqlite_file_is_an_error(tmp_path, length):
    with closing(SQLiteStore(tmp_path / "offsets.db")) as store:
        store.save("name", b"state")
    os.truncate(store.path, length)
    with pytest.raises(OffsetStoreError, match="backup"):
        store.load("name")
    store.path.unlink()
    with closing(store):
        assert store.load("name") is None


def test_sqlite_shares_a_file_with_the_applications_tables(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as app:
        app.execute("CREATE TABLE mine AS SELECT 7")
        with closing(SQLiteStore(tmp_path / "app.db")) as store:
            store.save("name", b"state")
            assert store.load("name") == b"state"
        assert app.execute("SELECT * FROM mine").fetchall() == [(7,)]


@pytest.mark.parametrize("build", [FileStore, SQLiteStore])
def test_a_path_that_cannot_be_written_is_named(tmp_path, build):
    (tmp_path / "plain").touch()
    with pytest.raises(ConfigurationError, match="plain/offsets"):
        build(tmp_path / "plain" / "offsets").save("name", b"")
