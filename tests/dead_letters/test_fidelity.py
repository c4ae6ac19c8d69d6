"""A replayed event cannot be told from the one that failed."""

from random import Random

from cdc_engine import Engine
from cdc_engine.dead_letters import DeadLetters
from cdc_engine.offsets import MemoryStore
from tests.dead_letters.support import Handler, catch_up
from tests.mongodb import samples
from tests.mongodb.database import MongoDatabase
from tests.mongodb.server import common_server as mongodb_server
from tests.mysql import columns
from tests.mysql.database import MySQLDatabase
from tests.mysql.server import common_server as mysql_server
from tests.postgres import every_type

MODES = [
    {},
    {"schema": True},
    {"schema": True, "decimal": "double", "time": "connect", "binary": "hex"},
    {"schema": True, "decimal": "string", "time": "isostring", "binary": "base64-url-safe"},
    {"time": "nanoseconds"},
]
FIELDS = "op before after key id table topic ts_ms source transaction refetched update_description"


def typed(value):
    if isinstance(value, dict):
        return [(name, typed(item)) for name, item in value.items()]
    if isinstance(value, list):
        return [typed(item) for item in value]
    # An equal offset may come as another class of time zone.
    return type(value), value.isoformat() if hasattr(value, "tzinfo") else repr(value)


def seen(event):
    return {
        **{name: typed(getattr(event, name)) for name in FIELDS.split()},
        "changed": event.changed,
        "columns": event.shape.columns,
        "exact": [event.exact_before or None, event.exact_after or None],
        "json": [(event.to_json(**modes), event.key_json(**modes)) for modes in MODES],
    }


def failing(db, **options):
    options = {"offsets": MemoryStore(), "on_error": DeadLetters(), **options}
    engine = Engine(db.url, name=db.name, **options)
    return engine, engine.on_change(Handler())


def check_replay(engine, handler, ops):
    handler.broken = False
    assert DeadLetters.of(engine).replay(engine).failed == {}
    assert {event.op for event in handler.failed} == set(ops)
    for replayed, original in zip(handler.handled, handler.failed, strict=True):
        assert seen(replayed) == seen(original)


def test_every_postgres_type(db):
    for statement in every_type.SET_UP:
        db.sql(statement)
    engine, handler = failing(db)
    catch_up(engine)
    for statement in [*every_type.CHANGES, "TRUNCATE every_type"]:
        db.sql(statement)
    catch_up(engine)
    check_replay(engine, handler, "crudt")


def test_every_mariadb_type():
    with MySQLDatabase(mysql_server("mariadb-stock")) as db:
        random, types = Random(1), columns.types_on(db)
        db.sql("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'")
        definitions = ", ".join(f"c{index} {type}" for index, type in enumerate(types))
        db.sql(f"CREATE TABLE t (id int PRIMARY KEY, n int, {definitions})")
        engine, handler = failing(db)
        for key in range(12):
            row = ", ".join(draw(random) for draw in types.values())
            db.sql(f"INSERT INTO t VALUES ({key}, 0, {row})")
            if key == 2:
                catch_up(engine)
        db.run("UPDATE t SET n = 1 WHERE id = 1", "DELETE FROM t WHERE id = 2")
        catch_up(engine)
        check_replay(engine, handler, "crud")


def test_every_mongodb_type():
    with MongoDatabase(mongodb_server()) as db:
        samples.prepare(db.database)
        engine, handler = failing(db)
        catch_up(engine)
        list(samples.changes(db.database))
        catch_up(engine)
        check_replay(engine, handler, "crud")


def test_what_a_transform_masked_is_never_stored(db):
    def mask(event):
        for row in filter(None, (event.before, event.after)):
            row["card"]["number"] = row["email"] = "***"
        return event

    db.sql("CREATE TABLE people (email text PRIMARY KEY, card jsonb, n int)")
    db.sql("ALTER TABLE people REPLICA IDENTITY FULL")
    db.sql("""INSERT INTO people VALUES ('secret@example.com', '{"number": "secret"}', 1)""")
    engine, handler = failing(db, transforms=mask)
    catch_up(engine)
    db.sql("UPDATE people SET n = 2")
    catch_up(engine)
    stored = b"".join(record.value for record in engine.offsets._records.values())
    assert b"***" in stored and b"secret" not in stored and b'"bytes"' not in stored
    handler.broken = False
    DeadLetters.of(engine).replay(engine)
    assert [e.to_json() for e in handler.handled] == [e.to_json() for e in handler.failed]


def test_what_a_handler_masks_in_a_replay_leaves_the_json_too(db):
    db.insert("items", [1], body="secret")
    engine, handler = failing(db)
    catch_up(engine)
    (letter,) = DeadLetters.of(engine).list(engine)
    replayed, original = (
        event.replace(after={**event.after, "id": 9, "body": "***"})
        for event in (letter.argument, *handler.failed)
    )
    assert (replayed.to_json(), replayed.key_json()) == (original.to_json(), original.key_json())
