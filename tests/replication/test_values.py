"""Every type arrives as it is, or is refused."""

import random
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from cdc_engine import HandlerError
from cdc_engine.sinks.replication import TargetError
from tests.mysql.columns import types_on
from tests.postgres import every_type
from tests.replication.conftest import assert_verified, checksum, into, replicate, rows

EMULATED = pytest.param("mysql-stock", marks=pytest.mark.long)


def replicate_every_type(source, target, before_copying=()):
    for statement in [*every_type.SET_UP, *before_copying]:
        source.sql(statement)
    replicate(source, target)
    # With no key, a change finds its row by every value.
    source.sql("CREATE TABLE keyless (LIKE every_type); ALTER TABLE keyless REPLICA IDENTITY FULL")
    source.sql("INSERT INTO keyless TABLE every_type UNION ALL TABLE every_type")
    replicate(source, target)
    for statement in every_type.CHANGES:
        if not (before_copying and "VALUES (12," in statement):
            source.sql(statement)
    source.sql("UPDATE keyless SET id = -id")
    assert_verified(replicate(source, target))


@into("postgres")
def test_every_type_into_postgres(source, target):
    replicate_every_type(source, target)
    for table in ("every_type", "keyless"):
        assert checksum(target, table) == checksum(source, table)
    source.sql("ALTER TYPE mood ADD VALUE 'sad' BEFORE 'calm'")
    source.sql("UPDATE every_type SET c_enum = 'sad'")
    replicate(source, target)
    assert checksum(target, "every_type") == checksum(source, "every_type")
    assert target.value("SELECT enum_range(NULL::mood)::text") == '{sad,calm,"very glad"}'


@into("sqlite")
def test_every_type_into_sqlite(source, target):
    replicate_every_type(source, target)
    columns = "c_float4, c_numeric_wide, c_money, c_timestamptz, c_json, c_ints, c_bytea, c_domain"
    assert target.sql(f"SELECT {columns} FROM every_type WHERE id < 3 ORDER BY id") == [
        (
            *(1.1, "1234567890123456789012345678901234567890.5000000000", "1234.56"),
            *("2019-12-31 22:00:01.500000+00:00", '{"a":  1.10, "b": [true]}', "{1,NULL,3}"),
            *(b"\x00\xff\x10", "9.99"),
        ),
        ("NaN", "-128.0000000000", "-0.01", "-infinity", "null", "[0:1]={7,8}", b"", "0.00"),
    ]


@into("mariadb-stock", EMULATED)
def test_every_type_into_mysql(source, target):
    replicate_every_type(source, target, ["DELETE FROM every_type WHERE id = 2"])
    columns = "c_float4, c_money, c_text, c_timestamptz, c_time, c_interval, c_domain, c_bytea"
    assert target.sql(f"SELECT {columns} FROM every_type WHERE id = 1") == [
        (
            *(1.1, Decimal("1234.56"), every_type.COLUMNS["c_text"][1]),
            datetime(2019, 12, 31, 22, 0, 1, 500000),
            timedelta(hours=12, minutes=34, seconds=56.789012),
            *("P3DT4H5M6.7S", Decimal("9.99"), b"\x00\xff\x10"),
        )
    ]


@pytest.mark.parametrize("kind", ["mariadb-stock", EMULATED])
def test_every_type_of_mysql(database, kind, target):
    source, chance = database(kind), random.Random(1)
    types = types_on(source)
    columns = ", ".join(f"c{index} {type}" for index, type in enumerate(types))
    source.run("SET sql_mode = 'ALLOW_INVALID_DATES'", f"CREATE TABLE wide (id serial, {columns})")
    # PostgreSQL has no NUL in text and no day that the calendar lacks.
    unfit = ("-00-", "-00 ", "-00'", "02-30", "0000-") if target.url.startswith("post") else ()

    def draw(generator):
        while True:
            literal = generator(chance)
            text = bytes.fromhex(literal.split("'")[1]) if literal.startswith("_utf8") else b""
            has_nul = unfit and (b"\0" in text or b"\\u0000" in text)
            if not has_nul and not any(part in literal for part in unfit):
                return literal

    for _ in range(2):
        for _ in range(10):
            source.sql(
                f"INSERT IGNORE INTO wide VALUES (NULL, {', '.join(map(draw, types.values()))})"
            )
        copy = replicate(source, target)
    assert_verified(copy)
    names = {type: f"c{index}" for index, type in enumerate(types)}
    plain = ", ".join(
        names[type] for type in ("bigint", "double", "text", "blob", "set('x','y','ü')")
    )
    assert rows(target, "wide", plain) == rows(source, "wide", plain)
    for type in ("bigint unsigned", "date"):
        theirs, ours = (
            sorted(str(v) for (v,) in rows(db, "wide", names[type])) for db in (source, target)
        )
        assert ours == theirs


# The source's type, a value that fits and one that does not, and the target's type.
ANYWHERE = [
    ("numeric", "1.5", "1.234", "numeric(5, 2)"),
    ("varchar", "abc", "abcdef", "varchar(3)"),
    ("varchar", "abc", "abc   ", "varchar(3)"),
    ("bigint", "1", "70000", "smallint"),
    ("numeric", "2", "2.5", "int"),
    ("float8", "1.1", "0.1234567890123", "float4"),
    ("timestamp", "2020-01-01", "2020-01-01 10:00", "date"),
    ("time", "10:00", "10:00:00.5", "time(0)"),
]
UNFIT = {
    "postgres": [*ANYWHERE, ("numeric[]", "{1.5}", "{1.234}", "numeric(5, 2)[]")],
    "mariadb-stock": [
        *ANYWHERE,
        ("float8", "1", "NaN", "double"),
        ("date", "2020-01-01", "infinity", "date"),
        ("date", "2020-01-01", "0044-03-15 BC", "date"),
        ("text", "é", "😀", "text character set latin1"),
    ],
    "sqlite": [
        ("numeric", "1.5", "1.23456789012345678901", "NUMERIC"),
        ("bigint", "1", "9007199254740993", "REAL"),
        ("text", "7", "007", "INTEGER"),
    ],
    "mysql-stock": [("jsonb", "[1.5]", "[1.23456789012345678901]", "json")],
}


@pytest.mark.parametrize("kind", ["postgres", "mariadb-stock", "sqlite", EMULATED])
def test_a_value_that_the_target_cannot_hold_is_an_error(database, source, kind):
    target = database(kind)
    for number, (theirs, fit, unfit, ours) in enumerate(UNFIT[kind]):
        table = f"t{number}"
        source.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, amount {theirs})")
        target.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, amount {ours})")
        source.sql(f"INSERT INTO {table} VALUES (1, '{fit}')")
        replicate(source, target)
        source.sql(f"UPDATE {table} SET amount = '{unfit}'")
        with pytest.raises(HandlerError, match=f"{table}.*amount") as caught:
            replicate(source, target)
        assert isinstance(caught.value.__cause__, TargetError)
        target.sql(f"ALTER TABLE {table} DROP amount")
        charset = " CHARACTER SET utf8mb4" * kind.startswith("m")
        target.sql(f"ALTER TABLE {table} ADD amount text{charset}")
        replicate(source, target)
        assert rows(target, table)[0][1].lower().startswith(unfit.lower())
