import secrets
import sys
import textwrap

import pytest

from cdc_engine.cli import main
from tests.postgres.conftest import db, own_db  # noqa: F401


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs a command in this process, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    for variable in ("CDC_ENGINE_URL", "DATABASE_URL"):
        monkeypatch.delenv(variable, raising=False)

    def run(*arguments, code=0):
        try:
            actual = main(arguments)
        except SystemExit as exit:
            actual = exit.code
        printed = capfd.readouterr()
        assert actual == code, printed
        assert "Traceback" not in printed.err
        return printed

    return run


@pytest.fixture
def module(tmp_path):
    """Writes an application's module under a name that no other test has imported."""

    def write(source):
        name = f"app_{secrets.token_hex(4)}"
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        return name

    return write
