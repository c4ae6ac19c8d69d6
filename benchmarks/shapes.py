"""The PostgreSQL workloads. Each is sized to keep Debezium busy well past its warm-up."""

import subprocess
from collections.abc import Callable
from typing import NamedTuple

from tests.postgres.server import binaries


class Shape(NamedTuple):
    label: str
    events: int
    prepare: Callable
    """Takes a database and the number of events, before the log is kept."""
    write: Callable


TEN_COLUMNS = {
    "customer int": "i % 9973",
    "status text": "'shipped'",
    "total numeric(12, 2)": "i % 100000 / 7.0",
    "quantity smallint": "i % 50",
    "weight float8": "i / 3.0",
    "paid bool": "i % 2 = 0",
    "note text": "'note ' || md5(i::text)",
    "created timestamptz": "clock_timestamp()",
    "reference uuid": "gen_random_uuid()",
}
HUNDRED_COLUMNS = {f"c{n}_{name}": sql for n in range(11) for name, sql in TEN_COLUMNS.items()}
MONEY_AND_TIMES = {
    **{f"amount_{n} numeric(18, 4)": f"i / {n + 3}.7" for n in range(5)},
    **{f"instant_{n} timestamptz": "clock_timestamp()" for n in range(2)},
    **{f"local_{n} timestamp": "clock_timestamp()" for n in range(2)},
}
ARRAYS = {
    "scores int[]": "ARRAY(SELECT generate_series(i, i + 9))",
    "tags text[]": "ARRAY['red', 'in stock', 'size ' || i % 9, md5(i::text)]",
    "weights float8[]": "ARRAY[i / 3.0, i / 7.0, i / 11.0, 0.5]",
}
# About 10 kB, which compresses too badly to stay in the row.
DOCUMENT = {
    "version int": "0",
    "document jsonb": """(SELECT jsonb_agg(jsonb_build_object(
        'sku', md5(i || '/' || n), 'quantity', n, 'price', n * 1.25, 'tags', '["a", "b"]'::jsonb))
        FROM generate_series(1, 100) n)""",
}


def table(columns, name="orders"):
    return f"CREATE TABLE {name} (id bigint PRIMARY KEY, {', '.join(columns)})"


def in_transactions(db, statement, count, size):
    """The statement, for each range from `low` to `high`."""
    db.sql(
        f"""DO $$ DECLARE high bigint; BEGIN FOR low IN 0..{count - 1} BY {size} LOOP
            high := least(low + {size}, {count}) - 1; {statement}; COMMIT; END LOOP; END $$"""
    )


def insert(db, columns, count, size=1000):
    values = ", ".join(columns.values())
    statement = f"INSERT INTO orders SELECT i, {values} FROM generate_series(low, high) i"
    in_transactions(db, statement, count, size)


def inserts(label, events, columns, size=1000):
    return Shape(
        label,
        events,
        lambda db, count: db.sql(table(columns)),
        lambda db, count: insert(db, columns, count, size),
    )


def updates(label, events, columns, change, identity):
    def prepare(db, count):
        db.sql(table(columns))
        db.sql(f"ALTER TABLE orders REPLICA IDENTITY {identity}")
        insert(db, columns, count)

    statement = f"UPDATE orders SET {change} WHERE id BETWEEN low AND high"
    return Shape(label, events, prepare, lambda db, n: in_transactions(db, statement, n, 1000))


def create_many_tables(db, count):
    for number in range(1000):
        db.sql(table(TEN_COLUMNS, f"orders_{number}"))


def write_many_tables(db, count):
    rows = f"SELECT i, {', '.join(TEN_COLUMNS.values())} FROM generate_series($1, $2) i"
    statement = f"EXECUTE 'INSERT INTO orders_' || low / 20 % 1000 || $q$ {rows} $q$"
    in_transactions(db, f"{statement} USING low, high", count, 20)


def pgbench(db, *arguments):
    return [binaries() / "pgbench", *arguments, db.url]


def create_pgbench(db, count):
    subprocess.run(pgbench(db, "--initialize"), check=True, capture_output=True)
    db.sql("ALTER TABLE pgbench_history REPLICA IDENTITY FULL")


def write_pgbench(db, count):
    command = pgbench(db, "--no-vacuum", "--protocol=prepared", f"--transactions={count // 4}")
    subprocess.run(command, check=True, capture_output=True)


USUAL = inserts("10 columns", 1_000_000, TEN_COLUMNS)
SHAPES = {
    "narrow": inserts("2 columns", 600_000, {"quantity int": "i % 50"}),
    "wide": inserts("100 columns", 80_000, HUNDRED_COLUMNS),
    "decimals": inserts("Decimals and timestamps", 300_000, MONEY_AND_TIMES),
    "arrays": inserts("Arrays", 200_000, ARRAYS),
    "json": inserts("JSON of 10 kB", 20_000, DOCUMENT, 100),
    "toast": updates("Updates beside unchanged JSON", 20_000, DOCUMENT, "version = 1", "DEFAULT"),
    "old_rows": updates("Updates with old rows", 300_000, TEN_COLUMNS, "quantity = 99", "FULL"),
    "single_rows": inserts("One row a transaction", 200_000, TEN_COLUMNS, 1),
    "one_transaction": inserts("One transaction", 500_000, TEN_COLUMNS, 500_000),
    "many_tables": Shape("1,000 tables", 300_000, create_many_tables, write_many_tables),
    "pgbench": Shape("pgbench", 300_000, create_pgbench, write_pgbench),
}
