import hmac
import json
import logging

import pytest

from cdc_engine import ConfigurationError, DeadLetters, Engine
from cdc_engine.testing import event
from cdc_engine.transforms import (
    drop,
    flatten,
    keep,
    keyed_hash,
    mask,
    rename,
    route,
    truncate,
    where,
)
from tests.support.database import all_kinds
from tests.support.helpers import PATIENCE, drain, rebuild, summary

SECRET = "555-0142"


def every_form(events):
    forms = []
    for each in events:
        forms += [each, each.key, each.changed, each.update_description, each.to_dict()]
        forms += [form(schema=s) for form in (each.to_json, each.key_json) for s in (False, True)]
    return repr(forms)


def through(db, transforms, *statements, tables="people"):
    """The snapshot, and then the events of those statements."""
    events = drain(db.url, tables=tables, transforms=transforms)
    for statement in statements:
        db.sql(statement)
    return events + drain(db.url, tables=tables, transforms=transforms)


@pytest.fixture
def people(db):
    db.sql("CREATE TABLE people (phone text PRIMARY KEY, n int, contact jsonb)")
    db.sql("ALTER TABLE people REPLICA IDENTITY FULL")
    contact = {"calls": [{"to": SECRET, "seconds": 5}], "city": "Oslo"}
    db.sql("INSERT INTO people VALUES (%s, 1, %s)", [SECRET, json.dumps(contact)])
    return db


HIDDEN = ("phone", "contact.calls.to")
HIDING = {
    "drop": (drop(*HIDDEN), None),
    "mask": (mask(*HIDDEN, keep_last=2), "****42"),
    "truncate": (truncate(*HIDDEN, length=3), "555"),
    "hash": (keyed_hash(*HIDDEN, key="k"), hmac.digest(b"k", SECRET.encode(), "sha256").hex()),
}


@pytest.mark.parametrize("name", HIDING)
def test_a_hidden_value_is_in_no_form(people, name):
    transform, shown = HIDING[name]
    events = through(people, transform, "UPDATE people SET n = 2", "DELETE FROM people")
    assert [each.op for each in events] == ["r", "u", "d"]
    assert SECRET not in every_form(events)
    for row in (events[0].after, events[1].before, events[1].after, events[2].before):
        assert (row.get("phone"), row["contact"]["calls"][0].get("to")) == (shown, shown)
        assert row["contact"]["city"] == "Oslo"


def test_a_hidden_value_is_in_no_log_line_or_dead_letter(people, caplog, tmp_path):
    letters = DeadLetters(f"sqlite:///{tmp_path}/letters.db")
    engine = Engine(people.url, name="test", transforms=mask(*HIDDEN), on_error=letters)

    @engine.on_change("people")
    def fail(event):
        raise ValueError(event)

    with caplog.at_level(logging.DEBUG, "cdc_engine"):
        engine.run(until_caught_up=True, timeout=PATIENCE)
        people.sql("UPDATE people SET n = 2")
        engine.run(until_caught_up=True, timeout=PATIENCE)
    stored = [each for letter in letters.list(engine) for each in letter.events]
    assert [each.after["phone"] for each in stored] == ["****", "****"]
    assert SECRET not in caplog.text + every_form(stored) + repr(engine.status())
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_hidden_field_of_a_mongodb_document_is_in_no_form():
    with all_kinds()["mongodb"]() as db:
        db.create("people", whole_old_rows=True)
        db.insert("people", [1], body={"phone": SECRET, "city": "Oslo"})
        options = {"tables": "people", "transforms": mask("body.phone")}
        events = drain(db.url, **options)
        db.update("people", 1, **{"body.phone": SECRET + "0"})
        db.update("people", 1, body={"phone": SECRET, "city": "Bergen"})
        db.delete("people", 1)
        events += drain(db.url, **options)
    assert [each.op for each in events] == ["r", "u", "u", "d"]
    assert events[2].after["body"] == {"phone": "****", "city": "Bergen"}
    assert SECRET not in every_form(events)


@pytest.mark.parametrize(
    "transform, said",
    [
        (mask("phnoe"), "phone"),
        (drop("Phone"), "phone"),
        (mask("people.phone"), "table='people'"),
        (mask("n.digits"), "no JSON column"),
        (mask("phone", table="poeple"), "people"),
        (keep("phone", "contacts"), "contact"),
        (keep("n"), "the key"),
        (rename({"phnoe": "number"}), "phone"),
        (rename({"n": "phone"}), "two columns"),
    ],
)
def test_a_misspelt_name_is_refused_before_anything_is_made(people, transform, said):
    with pytest.raises(ConfigurationError, match=said):
        drain(people.url, tables="people", transforms=transform)
    assert people.slots() == []


def stops_with(said, db, transform, events):
    engine = Engine(db.url, name="test", transforms=transform, on_error=lambda error: "skip")
    engine.on_change("people")(events.append)
    with pytest.raises(Exception, match=said):
        engine.run(until_caught_up=True, timeout=PATIENCE)


def test_a_misspelt_path_stops_the_stream(people):
    stops_with("Did you mean 'calls'", people, mask("contact.call.to"), events := [])
    assert events == []


def test_a_renamed_column_stops_the_stream(people):
    drain(people.url, tables="people", transforms=mask("phone"))
    people.sql("ALTER TABLE people RENAME phone TO number; UPDATE people SET n = 2")
    people.sql("ALTER TABLE people RENAME number TO phone")
    stops_with("renamed", people, mask("phone"), events := [])
    assert events == []


def test_keep_and_rename_reach_the_key_and_the_schema(people):
    steps = [keep("phone", "n"), rename({"phone": "number"})]
    migration = "ALTER TABLE people ADD passport text DEFAULT 'x'; UPDATE people SET n = 2"
    _, update = through(people, steps, migration)
    assert (update.key, update.after) == ({"number": SECRET}, {"number": SECRET, "n": 2})
    assert json.loads(update.key_json()) == update.key
    assert update.changed == {"n"}
    row_schema = update.to_dict(schema=True)["schema"]["fields"][1]
    assert [field["field"] for field in row_schema["fields"]] == ["number", "n"]


@pytest.mark.parametrize("whole_old_rows", [False, True])
def test_a_copy_behind_where_holds_exactly_the_matching_rows(db, whole_old_rows):
    db.create("items", whole_old_rows)
    db.sql("INSERT INTO items SELECT i, i FROM generate_series(1, 9) i")
    changes = ["UPDATE items SET n = n + 1 WHERE id < 6", "DELETE FROM items WHERE id > 7"]
    events = through(db, where(lambda row: row["n"] % 2), *changes, tables="items")
    assert rebuild(events) == {key: row for key, row in db.rows("items").items() if row["n"] % 2}
    assert (("c", 2) in summary(events)) == whole_old_rows


def test_route_sets_the_topic():
    sample = event("billing.invoices", after={"id": 1, "region": "eu"})
    assert route("all.{namespace}.{table}")(sample).topic == "all.billing.invoices"
    assert route(lambda each: each.after["region"])(sample).topic == "eu"
    assert route("other", table="orders")(sample).topic == sample.topic
    with pytest.raises(ConfigurationError, match="only fill in"):
        route("{tabel}")


@pytest.mark.parametrize(
    "deletes, last",
    [
        ("tombstone", [None]),
        ("drop", []),
        ("rewrite", [{"id": 1, "n": 5, "__deleted": "true", "__op": "d", "__name": "items"}]),
    ],
)
def test_flatten_gives_the_new_row(db, deletes, last):
    db.sql("CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (1, 5)")
    db.sql("ALTER TABLE items REPLICA IDENTITY FULL")
    transform = flatten(deletes=deletes, add_fields=["op", "table:name"])
    read, *rest = through(db, transform, "DELETE FROM items", "TRUNCATE items", tables="items")
    flag = {"__deleted": "false"} if deletes == "rewrite" else {}
    assert json.loads(read.to_json()) == {"id": 1, "n": 5, "__op": "r", "__name": "items"} | flag
    wrapped = read.to_dict(schema=True)
    assert [field["field"] for field in wrapped["schema"]["fields"]] == list(wrapped["payload"])
    assert [each.to_dict() for each in rest] == last
