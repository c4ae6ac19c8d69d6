"""The command as a process: on a terminal, in a pipe and under signals."""

import json
import os
import pty
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager

import pytest

from tests.contrib.apps import environment
from tests.support.helpers import PATIENCE, drain, summary

# What the installed script does.
COMMAND = [sys.executable, "-c", "import sys, cdc_engine.cli as c; sys.exit(c.main())"]


@contextmanager
def running(*arguments, output=subprocess.PIPE, cwd=None):
    options = {"stdout": output, "stderr": output, "env": environment(NO_COLOR=""), "cwd": cwd}
    with subprocess.Popen([*COMMAND, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def terminal():
    """Its device, and a function that reads until some text has been shown."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 100))
    shown = bytearray()

    def read_until(text):
        while text.encode() not in shown:
            shown.extend(os.read(screen, 4096))
        return shown.decode(errors="replace").replace("\r\n", "\n")

    yield device, read_until
    os.close(screen)
    os.close(device)


def test_tail_shows_diffs_on_a_terminal_and_leaves_nothing(db, terminal):
    db.create("items", whole_old_rows=True)
    device, read_until = terminal
    with running("tail", db.url, output=device) as tail:
        read_until("Listening")
        db.insert("items", [1], n=5, body="\x1b[2J")
        db.update("items", 1, n=6)
        db.truncate("items")
        shown = read_until("truncate")
        tail.send_signal(signal.SIGINT)
        assert tail.wait(PATIENCE) == 0
    assert "insert\x1b[0m public.items id=1\n  n: 5\n  body: '\\x1b[2J'\n" in shown
    assert "update\x1b[0m public.items id=1\n  n: 5 -> 6\n" in shown
    assert shown.count("body") == 1
    assert db.slots() == db.publications() == []
    assert db.value("SELECT to_regnamespace('cdc_engine')") is None


def test_tail_writes_json_lines_to_a_pipe_and_ends_quietly_with_it(db):
    db.create("items")
    db.create("other")
    with running("tail", db.url, "items") as tail:
        assert b"Listening" in tail.stderr.readline()
        db.insert("other", [1])
        db.insert("items", [2])
        envelope = json.loads(tail.stdout.readline())
        assert (envelope["op"], envelope["after"]["id"]) == ("c", 2)
        tail.stdout.close()
        db.insert("items", [3])
        assert (tail.wait(PATIENCE), tail.stderr.read()) == (141, b"")
    assert db.slots() == db.publications() == []


def test_run_keeps_what_a_closed_pipe_did_not_take(db):
    db.create("items")
    db.insert("items", [1])
    with running("run", db.url, "--name", "test") as run:
        run.stdout.close()
        assert run.wait(PATIENCE) == 141
    assert summary(drain(db.url)) == [("r", 1)]


def test_run_shows_snapshot_progress_on_a_terminal(db, terminal, tmp_path):
    db.create("items")
    db.insert("items", range(10_000))
    (tmp_path / "slow.py").write_text("import time\ndef handle(event): time.sleep(0.01)")
    device, read_until = terminal
    arguments = "run", db.url, "--name", "test", "--handler", "slow:handle"
    with running(*arguments, output=device, cwd=tmp_path) as run:
        assert "public.items: " in read_until(" rows/s")
        run.terminate()
        assert run.wait(PATIENCE) == 0
