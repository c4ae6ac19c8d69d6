"""A short run with a fixed seed, and that the fuzzer notices what it is there to notice."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz import target
from tests.fuzz.__main__ import TARGETS


def test_a_short_run_finds_nothing():
    command = [sys.executable, "-m", "tests.fuzz", "--seconds=2", "--seed=1"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("name", TARGETS)
def test_undamaged_seeds_are_read(name):
    assert any([decode(messages) for decode, messages in TARGETS[name].seeds[::5]])  # noqa: C419


def test_a_hang_is_noticed(monkeypatch):
    def spin(messages):
        while True:
            pass

    monkeypatch.setattr(target, "CPU_SECONDS", 0.01)
    with pytest.raises(target.OverLimit):
        target.is_refused(spin, [])
