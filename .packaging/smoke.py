"""Checks an installed wheel with no server: its compiled modules load, and changes stream."""

import sqlite3
import tempfile
import tomllib
from contextlib import closing
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from cdc_engine import Engine

ROOT = Path(__file__).parents[1]

build = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]
for pattern in build["targets"]["wheel"]["hooks"]["custom"]["modules"]:
    paths = [path.relative_to(ROOT).with_suffix("") for path in ROOT.glob(pattern)]
    assert paths, f"{pattern} matches no module"
    for path in paths:
        module = import_module(".".join(path.parts))
        assert module.__file__.endswith(tuple(EXTENSION_SUFFIXES)), f"{module} is not compiled"

with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "shop.db")
    engine = Engine(f"sqlite:///{file.as_posix()}", name="smoke")
    events = []
    engine.on_change("orders")(events.append)
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("CREATE TABLE orders (id integer PRIMARY KEY, status text)")
        for change in ("INSERT INTO orders VALUES (1, 'new')", "UPDATE orders SET status = 'paid'"):
            database.execute(change)
            engine.run(until_caught_up=True, timeout=60)

seen = [(event.op, event.to_dict()["after"]["status"]) for event in events]
assert seen == [("r", "new"), ("u", "paid")], seen
print("The wheel is compiled, and streams changes.")
