"""Every column type, with a way to draw SQL literals for it that favours the edges."""

import json
import struct
import uuid
from decimal import Decimal

LETTERS = "aZ09 _'\"\\%\n\t\0éßñЖλ€あ中한😀"


def text_literal(text):
    return f"_utf8mb4 X'{text.encode().hex()}'"


def one_of(*literals):
    return lambda random: random.choice(literals)


def integer(bits, unsigned):
    low, high = (0, 2**bits - 1) if unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return lambda random: str(random.choice([low, high, 0, 1, *[random.randint(low, high)] * 3]))


def decimal(precision, scale):
    def draw(random):
        digits = random.randint(0, precision)
        number = random.choice([10**digits - 1, random.randrange(10**digits)])
        return format(Decimal(f"{random.choice('+-')}{number}E-{scale}"), "f")

    return draw


def floating(code):
    def number(random):
        anything = struct.unpack(code, random.randbytes(struct.calcsize(code)))[0]
        round_one = random.randint(-999, 999) * 10.0 ** random.randint(-20, 20)
        return random.choice(
            [anything if anything - anything == 0 else 0.0, round_one, 1.1, 2.0**24]
        )

    return lambda random: format(number(random), ".17e")


def clock(random, hours=23):
    micros = random.choice([0, 100_000, 1, 999_999, random.randrange(10**6)])
    parts = (
        random.randint(0, random.choice([0, hours])),
        random.randint(0, 59),
        random.randint(0, 58),
    )
    return "{:02}:{:02}:{:02}.{:06}".format(*parts, micros)


def day(random):
    real = f"{random.randint(1, 9999):04}-{random.randint(1, 12):02}-{random.randint(1, 28):02}"
    odd = ["0000-00-00", "2020-00-00", "2020-05-00", "2021-02-30", "0000-01-01", "9999-12-31"]
    return random.choice([real, real, random.choice(odd)])


def time(random):
    edges = ["838:59:59", "-838:59:59", "00:00:00", "-00:00:01.10", "-00:00:00.000001"]
    return repr(random.choice([*edges, *[random.choice(["", "-"]) + clock(random, 837)] * 8]))


def timestamp(random):
    real = f"{random.randint(1971, 2037)}-{random.randint(1, 12):02}-17 {clock(random)}"
    return repr(
        random.choice([real, real, "0000-00-00", "1970-01-01 00:00:01", "2038-01-19 03:14"])
    )


def text(longest):
    return lambda random: text_literal(
        "".join(random.choices(LETTERS, k=random.randint(0, longest)))
    )


def binary(longest):
    def draw(random):
        raw = random.randbytes(random.randint(0, longest))
        return f"X'{random.choice([raw, raw[:-1] + bytes(1), b' ']).hex()}'"

    return draw


def document(random, depth=0):
    scalars = [
        *(
            None,
            True,
            False,
            "".join(random.choices(LETTERS + "\x1f\x7f/", k=random.randint(0, 9))),
        ),
        random.choice([-1, 1]) * random.getrandbits(random.choice([7, 15, 16, 31, 32, 63])),
        *(2**64 - 1, float(floating("<d")(random)), "x" * random.choice([127, 128, 300])),
    ]
    if depth > 2 or random.random() < 0.3:
        return random.choice(scalars)
    items = [document(random, depth + 1) for _ in range(random.randint(0, 4))]
    keys = random.sample(["a", "b", "aa", "é", "", "a b", 'q"', "Z"], len(items))
    return random.choice([items, dict(zip(keys, items, strict=True))])


def json_text(random):
    return text_literal(json.dumps(document(random), ensure_ascii=False))


def json_of_sql_values(random):
    values = [
        f"CAST({decimal(30, 7)(random)} AS DECIMAL(30, 7))",
        f"CAST({time(random)} AS TIME(6))",
        f"TIMESTAMP'2020-02-29 {clock(random)}'",
        "DATE'0001-01-01'",
        binary(100)(random),
        f"REPEAT('large', {random.choice([1, 1, 1, 14_000])})",
        "70000",
    ]
    return f"JSON_OBJECT('values', JSON_ARRAY({', '.join(values)}))"


def geometry(*texts):
    return one_of(*(f"ST_GeomFromText('{text}', {srid})" for text in texts for srid in (0, 3857)))


_MANY = [f"label{n}" for n in range(300)]
_WIDTHS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_DECIMALS = [(1, 0), (5, 5), (9, 0), (10, 2), (18, 9), (20, 10), (38, 1), (65, 30), (65, 0)]

COMMON = {
    "year": one_of("0", "1901", "2020", "2155"),
    **{name: integer(bits, False) for name, bits in _WIDTHS.items()},
    **{f"{name} unsigned": integer(bits, True) for name, bits in _WIDTHS.items()},
    "int(5) zerofill": integer(8, True),
    "boolean": one_of("TRUE", "FALSE", "7"),
    **{f"decimal({p},{s})": decimal(p, s) for p, s in _DECIMALS},
    "float": floating("<f"),
    "double": floating("<d"),
    "float(7,2)": decimal(7, 2),
    "double(12,4)": decimal(12, 4),
    **{f"bit({bits})": integer(bits, True) for bits in (1, 7, 8, 9, 64)},
    "date": lambda random: repr(day(random)),
    **{f"time({n})": time for n in range(7)},
    **{f"datetime({n})": lambda random: repr(f"{day(random)} {clock(random)}") for n in range(7)},
    **{f"timestamp({n}) null": timestamp for n in range(7)},
    "point": geometry("POINT(1.5 -2)"),
    "geometry": geometry("POINT(0 0)", "LINESTRING(0 0, 1 1)", "POLYGON((0 0, 1 0, 1 1, 0 0))"),
    "multipoint": geometry("MULTIPOINT(0 0, 1 1)"),
    "char(5)": text(5),
    "char(255)": text(255),
    "varchar(63)": text(63),
    "varchar(64)": text(64),
    **{name: text(60) for name in ("tinytext", "text", "mediumtext", "longtext")},
    **{f"char(9) character set {name}": text(9) for name in ("utf16", "utf16le", "utf32", "ucs2")},
    **{f"text character set {name}": text(9) for name in ("latin1", "utf8mb3", "cp1251", "sjis")},
    "binary(4)": binary(4),
    "varbinary(300)": binary(300),
    **{name: binary(200) for name in ("tinyblob", "blob", "mediumblob", "longblob")},
    "enum('a','b,c','it''s','é')": one_of("1", "2", "3", "4", "'no label'"),
    "enum('ä','ö') character set latin1": one_of("1", "2"),
    f"enum({', '.join(map(repr, _MANY))})": one_of("1", "255", "256", "300"),
    "set('x','y','ü')": integer(3, True),
    f"set({', '.join(map(repr, _MANY[:64]))})": integer(63, True),
    "json": json_text,
}
MYSQL = {"json null": json_of_sql_values, "varchar(9) character set gb18030": text(9)}
MYSQL_9 = {"vector(3)": one_of("STRING_TO_VECTOR('[1.1, -2, 3e10]')", "STRING_TO_VECTOR('[0]')")}
MARIADB = {
    "uuid": lambda random: repr(
        str(uuid.UUID(int=random.getrandbits(128) << 16 & 2**128 - 1, version=random.randint(1, 5)))
    ),
    "uuid null": one_of("'018f3c1e-7b5a-7c3d-8e4f-0123456789ab'", repr(str(uuid.UUID(int=0)))),
    "inet6": one_of("'::'", "'2001:db8::'", "'::ffff:1.2.3.4'", "'fe80::1'"),
    "inet4": one_of("'0.0.0.0'", "'10.0.0.0'", "'192.0.2.255'"),
    "text compressed": one_of("''", "'short'", "REPEAT('é', 900)"),
    "varbinary(255) compressed": one_of("''", "'short'", "REPEAT('a', 255)"),
    "varchar(20) collate utf8mb4_uca1400_ai_ci": text(20),
}


def types_on(db):
    if db.is_mariadb:
        return COMMON | MARIADB
    return COMMON | MYSQL | (MYSQL_9 if db.version >= (9,) else {})
