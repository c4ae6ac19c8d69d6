"""Every Python block in the README and the manual runs, and every local link leads somewhere."""

import os
import re
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

import cdc_engine
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import common_server
from tests.support.database import all_kinds

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The examples' own tests run these, and so every excerpt of them.
EXAMPLES = [path.read_text() for path in (ROOT / "docs" / "examples").rglob("*.py")]
ORDERS = """
CREATE TABLE orders (id int PRIMARY KEY, customer text, phone text, total numeric, status text);
ALTER TABLE orders REPLICA IDENTITY FULL;
INSERT INTO orders VALUES (1, 'north', '555-0100', 42.5, 'paid');
"""
# So that an example that would run for ever ends once it has caught up.
PRELUDE = """
import functools, cdc_engine
for name in ("run", "stream"):
    method = functools.partialmethod(getattr(cdc_engine.Engine, name), until_caught_up=True)
    setattr(cdc_engine.Engine, name, method)
"""
URL = re.compile(r"(postgresql|mysql|mongodb)://[^\"]*/shop[^\"]*")


def blocks():
    for page in PAGES:
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S)):
            forms = [code, textwrap.indent(code, "    ")]
            if not any(form in example for form in forms for example in EXAMPLES):
                yield pytest.param(code, id=f"{page.stem}-{number}")


@pytest.fixture
def database_for(request):
    def build(scheme):
        if scheme == "postgresql":
            db = PostgresDatabase(common_server())
        else:
            db = next(make for name, make in all_kinds().items() if name.startswith(scheme))()
        db.__enter__()
        request.addfinalizer(lambda: db.__exit__(None, None, None))
        if scheme == "postgresql":
            db.sql(ORDERS)
        else:
            db.create("orders", whole_old_rows=True)
            db.insert("orders", [1])
        return db

    return build


@pytest.mark.parametrize("code", list(blocks()))
def test_example_runs(code, database_for, tmp_path):
    urls = {scheme: database_for(scheme).url for scheme in set(URL.findall(code))}
    with closing(sqlite3.connect(tmp_path / "app.db")) as local:
        local.execute("CREATE TABLE orders (id integer PRIMARY KEY)")
    script = tmp_path / "example.py"
    script.write_text(PRELUDE + URL.sub(lambda match: urls[match[1]], code))
    same_build = {**os.environ, "PYTHONPATH": str(Path(cdc_engine.__file__).parents[1])}
    command = [sys.executable, script]
    done = subprocess.run(command, cwd=tmp_path, env=same_build, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
