"""A full-text index of products in SQLite FTS5. Its writes commit together with the position."""

import os
import sqlite3
from contextlib import closing

from cdc_engine import Engine
from cdc_engine.offsets import SQLiteStore

INDEX = os.environ.get("SEARCH_INDEX", "search.db")
with closing(sqlite3.connect(INDEX)) as setup:
    setup.execute("CREATE VIRTUAL TABLE IF NOT EXISTS products USING fts5(name, description)")

store = SQLiteStore(INDEX)
engine = Engine(os.environ["DATABASE_URL"], name="search", offsets=store)


@engine.on_batch("products")
def index(events):
    connection = store.connection()
    for event in events:
        if event.op == "t":
            connection.execute("DELETE FROM products")
        elif event.op == "d":
            connection.execute("DELETE FROM products WHERE rowid = :id", event.key)
        else:
            connection.execute(
                "REPLACE INTO products (rowid, name, description) VALUES (?, ?, ?)",
                [event.after[column] for column in ("id", "name", "description")],
            )


def search(words):
    """The ids of the products that have all of the words, the best match first."""
    query = " ".join('"{}"'.format(word.replace('"', '""')) for word in words.split()) or '""'
    with closing(sqlite3.connect(INDEX)) as connection:
        found = connection.execute("SELECT rowid FROM products(?) ORDER BY rank", [query])
        return [product for (product,) in found]


if __name__ == "__main__":
    engine.run()
