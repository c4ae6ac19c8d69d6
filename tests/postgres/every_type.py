"""A table of every type, and changes to it: the same SQL for Debezium and for us."""

# Column name: its type, an ordinary value, and one at an edge.
COLUMNS = {
    "c_bool": ("bool", "true", "false"),
    "c_int2": ("int2", "7", "-32768"),
    "c_int4": ("int4", "70000", "-2147483648"),
    "c_int8": ("int8", "7000000000", "-9223372036854775808"),
    "c_oid": ("oid", "12345", "4294967295"),
    "c_float4": ("float4", "1.1", "NaN"),
    "c_float8": ("float8", "0.1234567890123456", "-Infinity"),
    "c_numeric": ("numeric(12,2)", "-12.34", "NaN"),
    "c_numeric_wide": ("numeric(50,10)", "1234567890123456789012345678901234567890.5", "-128"),
    "c_numeric_bare": ("numeric", "3.14159", "1.50"),
    "c_money": ("money", "1234.56", "-0.01"),
    "c_text": ("text", 'tab\there \\ "quoted"\nzwölf 😀', ""),
    "c_varchar": ("varchar(10)", "short", "\\N"),
    "c_char": ("char(5)", "ab", "     "),
    "c_byte": ('"char"', "x", "y"),
    "c_name": ("name", "a_name", ""),
    "c_bytea": ("bytea", "\\x00ff10", "\\x"),
    "c_bit": ("bit(1)", "1", "0"),
    "c_bits": ("bit(12)", "101000000011", "000000000001"),
    "c_varbit": ("varbit(20)", "1010000000110", "0"),
    "c_date": ("date", "2020-02-29", "0044-03-15 BC"),
    "c_date_far": ("date", "1969-12-31", "infinity"),
    "c_time": ("time", "12:34:56.789012", "24:00:00"),
    "c_time0": ("time(0)", "12:34:56", "00:00:00"),
    "c_time3": ("time(3)", "12:34:56.789", "23:59:59.999"),
    "c_timetz": ("timetz", "12:34:56.5+02", "00:00:00+05:30"),
    "c_timestamp": ("timestamp", "2020-01-01 00:00:01.5", "infinity"),
    "c_timestamp0": ("timestamp(0)", "2020-01-01 00:00:01", "12345-01-01 00:00:00"),
    "c_timestamp3": ("timestamp(3)", "1969-12-31 23:59:59.999", "-infinity"),
    "c_timestamptz": ("timestamptz", "2020-01-01 00:00:01.5+02", "-infinity"),
    "c_timestamptz0": ("timestamptz(0)", "2020-01-01 00:00:01+00", "0044-03-15 12:00:00+00 BC"),
    "c_interval": ("interval", "3 days 04:05:06.7", "1 year 2 mons -3 days -00:00:00.5"),
    "c_uuid": (
        "uuid",
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "00000000-0000-0000-0000-000000000000",
    ),
    "c_json": ("json", '{"a":  1.10, "b": [true]}', "null"),
    "c_jsonb": ("jsonb", '{"b": "é", "a": 1}', "[123456789012345678901234567890.123456789]"),
    "c_jsonpath": ("jsonpath", '$."a"[*]', "$"),
    "c_xml": ("xml", "<a>b</a>", "text"),
    "c_inet": ("inet", "192.0.2.1/24", "2001:db8::1"),
    "c_cidr": ("cidr", "192.0.2.0/24", "192.0.2.1/32"),
    "c_macaddr": ("macaddr", "08:00:2b:01:02:03", "00:00:00:00:00:00"),
    "c_macaddr8": ("macaddr8", "08:00:2b:01:02:03:04:05", "00:00:00:00:00:00:00:00"),
    "c_point": ("point", "(1.5,-2)", "(0,0)"),
    "c_line": ("line", "{1,2,3}", "{1,0,0}"),
    "c_lseg": ("lseg", "[(0,0),(1,1)]", "[(0,0),(0,0)]"),
    "c_box": ("box", "(1,1),(0,0)", "(0,0),(0,0)"),
    "c_path": ("path", "[(0,0),(1,1)]", "((0,0),(1,1))"),
    "c_polygon": ("polygon", "((0,0),(1,1),(1,0))", "((0,0))"),
    "c_circle": ("circle", "<(0,0),1>", "<(0,0),0>"),
    "c_tsvector": ("tsvector", "'a' 'cat':2", ""),
    "c_tsquery": ("tsquery", "'a' & 'cat'", "'a'"),
    "c_lsn": ("pg_lsn", "0/16B3748", "0/0"),
    "c_int4range": ("int4range", "[1,5)", "empty"),
    "c_int8range": ("int8range", "[1,5)", "(,)"),
    "c_numrange": ("numrange", "(1.5,2.50]", "[0,)"),
    "c_daterange": ("daterange", "[2020-01-01,2020-02-01)", "[2020-01-01,infinity)"),
    "c_tsrange": ("tsrange", '["2020-01-01 00:00:00","2020-01-02 00:00:00")', "empty"),
    "c_tstzrange": ("tstzrange", '["2020-01-01 00:00:00+00",)', "empty"),
    "c_multirange": ("int4multirange", "{[1,3),[5,7)}", "{}"),
    "c_enum": ("mood", "calm", "very glad"),
    "c_domain": ("price", "9.99", "0"),
    "c_composite": ("address", '("1 \\"Long\\" Road, East",12)', "(,)"),
    "c_hstore": ("hstore", '"a"=>"1 \\"x\\"", "b"=>NULL', ""),
    "c_citext": ("citext", "MiXed", ""),
    "c_ltree": ("ltree", "a.b.c", ""),
    "c_ints": ("int4[]", "{1,NULL,3}", "[0:1]={7,8}"),
    "c_grid": ("int4[]", "{}", "{{1,2},{3,4}}"),
    "c_texts": ("text[]", '{plain,"with, comma","NULL",NULL,"q\\"uote"}', '{""}'),
    "c_numerics": ("numeric(5,2)[]", "{1.50,-2.25}", "{}"),
    "c_uuids": ("uuid[]", "{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}", "{NULL}"),
    "c_dates": ("date[]", "{2020-01-01}", "{}"),
    "c_instants": ("timestamptz[]", '{"2020-01-01 00:00:01.5+00"}', "{}"),
    "c_jsons": ("jsonb[]", '{"{\\"a\\": 1.10}"}', '{"null"}'),
    "c_enums": ("mood[]", '{calm,"very glad"}', "{}"),
    "c_boxes": ("box[]", "{(1,1),(0,0);(2,2),(1,1)}", "{}"),
}


def _row(key, choice):
    texts = (column[choice].replace("'", "''") for column in COLUMNS.values())
    return f"INSERT INTO every_type VALUES ({key}, {', '.join(map(_quoted, texts))})"


def _quoted(text):
    return f"'{text}'"


SET_UP = [
    "CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree",
    "CREATE TYPE mood AS ENUM ('calm', 'very glad')",
    "CREATE DOMAIN price AS numeric(8, 2)",
    "CREATE TYPE address AS (street text, number int)",
    "CREATE TABLE every_type (id int PRIMARY KEY, "
    + ", ".join(f"{name} {column[0]}" for name, column in COLUMNS.items())
    + ")",
    _row(1, 1),
    _row(2, 2),
    "INSERT INTO every_type (id) VALUES (3)",
]
CHANGES = [
    _row(11, 1),
    _row(12, 2),
    "INSERT INTO every_type (id) VALUES (13)",
    "UPDATE every_type SET c_int4 = 1 WHERE id = 11",
    "UPDATE every_type SET id = 14 WHERE id = 13",
    "DELETE FROM every_type WHERE id = 3",
    "ALTER TABLE every_type REPLICA IDENTITY FULL",
    "UPDATE every_type SET c_int4 = 2 WHERE id = 1",
    "DELETE FROM every_type WHERE id = 11",
]
