"""Cases for test_django.py. Each gets its own process, since Django's settings are global."""

import io
import os
import runpy
import sys
import tempfile
import threading
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import django
import pytest
from django.conf import settings
from django.core import checks
from django.core.management import call_command
from django.db import IntegrityError, connection, connections, models, transaction
from django.test.utils import setup_test_environment

from cdc_engine import ConfigurationError
from cdc_engine.contrib import django as cdc
from cdc_engine.dead_letters import DeadLetters
from tests.contrib.apps import EXAMPLES
from tests.support.helpers import PATIENCE, wait_until

DATABASES = runpy.run_path(str(EXAMPLES / "django_cache/config/settings.py"))["DATABASES"]
DATABASES["small"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(
    DATABASES=DATABASES,
    INSTALLED_APPS=["tests.contrib", "cdc_engine.contrib.django"],
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    CDC_ENGINE={"name": "django"},
    DEBUG=True,
    USE_TZ=True,
)
django.setup()


class Item(models.Model):
    class Meta:
        app_label = "contrib"


class Copy(models.Model):
    number = models.IntegerField()
    item = models.ForeignKey(Item, models.DO_NOTHING, null=True)

    class Meta:
        app_label = "contrib"


SAMPLES = {
    models.BooleanField: True,
    models.TextField: "naïve",
    models.FloatField: 0.1,
    models.BinaryField: b"\0\xff",
    models.DateField: date(2024, 2, 29),
    models.DateTimeField: datetime(2024, 2, 29, 1, 2, 3, 4, UTC),
    models.TimeField: time(1, 2, 3, 4),
    models.DurationField: timedelta(days=40, microseconds=1),
    models.UUIDField: uuid.uuid4(),
    models.GenericIPAddressField: "10.0.0.1",
    models.JSONField: {"a": [1, None, "x"]},
}
Everything = type(
    "Everything",
    (models.Model,),
    {
        "__module__": "tests.contrib.models",
        "price": models.DecimalField(max_digits=8, decimal_places=2, null=True, db_column="cost"),
        "item": models.ForeignKey(Item, models.DO_NOTHING, null=True),
        **{field.__name__: field(null=True) for field in SAMPLES},
    },
)


def create_tables():
    with connection.schema_editor() as editor:
        for model in (Item, Copy, Everything):
            editor.create_model(model)


def copies():
    return list(Copy.objects.order_by("id").values_list("number", flat=True))


def instances_equal_what_a_query_gives():
    create_tables()
    built = []
    cdc.engine.on_change(Everything)(lambda event: built.append(cdc.instance(event)))
    values = {field.__name__: value for field, value in SAMPLES.items()}
    Everything.objects.create(price=Decimal("1.50"), item=Item.objects.create(), **values)
    with cdc.engine:
        cdc.engine.wait_caught_up(PATIENCE)
        Everything.objects.create(**values)
        Everything.objects.create(JSONField="123")
        Everything.objects.create()
        queried = list(Everything.objects.order_by("id"))
        Everything.objects.filter(id=4).delete()
        cdc.engine.wait_caught_up(PATIENCE)
    assert built.pop().pk == 4
    for ours, theirs in zip(built, queried, strict=True):
        assert not ours._state.adding and not ours.get_deferred_fields()
        for field in Everything._meta.concrete_fields:
            pair = [getattr(each, field.attname) for each in (ours, theirs)]
            assert pair[0] == pair[1] and type(pair[0]) is type(pair[1]), (field, pair)


def a_failed_call_leaves_no_writes_and_spares_the_others():
    create_tables()
    causes, committed = [], []
    settings.CDC_ENGINE["on_error"] = lambda error: causes.append(type(error.__cause__)) or "skip"

    @cdc.exactly_once
    @cdc.engine.on_change(Item, ops="c")
    @transaction.atomic
    def copy(event):
        key = event.key["id"]
        Copy.objects.create(number=key, item_id=404 if key == 3 else None)
        transaction.on_commit(lambda: committed.append(key) or 1 / 0)
        if key == 2:
            raise ValueError

    @cdc.engine.on_change(Item, ops="c")
    def unmarked(event):
        if event.key["id"] == 4:
            Item.objects.create(id=4)

    with cdc.engine:
        cdc.engine.wait_caught_up(PATIENCE)
        Item.objects.bulk_create(Item(key) for key in range(1, 6))
        cdc.engine.wait_caught_up(PATIENCE)
    assert copies() == committed == [1, 4, 5], (copies(), committed)
    assert causes == [ValueError, IntegrityError, IntegrityError], causes


def dead_letters_commit_with_the_position_and_replay_once():
    create_tables()
    settings.CDC_ENGINE["on_error"] = letters = DeadLetters()
    failing = {2}

    @cdc.engine.on_change(Item, ops="c")
    @cdc.exactly_once
    def copy(event):
        Copy.objects.create(number=event.key["id"])
        assert event.key["id"] not in failing

    with cdc.engine:
        cdc.engine.wait_caught_up(PATIENCE)
        Item.objects.bulk_create(Item(key) for key in range(1, 4))
        cdc.engine.wait_caught_up(PATIENCE)
        assert letters.replay(cdc.engine).failed
    call_command("cdc", "dead-letters", stdout=(listing := io.StringIO()))
    assert copies() == [1, 3] and "contrib_item" in listing.getvalue()
    failing.clear()
    call_command("cdc", "dead-letters", "--retry", "all")
    assert copies() == [1, 3, 2] and letters.list(cdc.engine) == []


def cut_own_connection():
    postgres = connection.vendor == "postgresql"
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()" if postgres else "SELECT CONNECTION_ID()")
        (id,) = cursor.fetchone()
    with closing(connections.create_connection("default")) as other, other.cursor() as cursor:
        cursor.execute(f"SELECT pg_terminate_backend({id}, 9000)" if postgres else f"KILL {id}")


def a_lost_connection_loses_and_repeats_no_writes():
    create_tables()
    cuts = {3, 5}  # In the middle of the transaction, and just before its commit.

    @cdc.engine.on_change(Item, ops="c")
    @cdc.exactly_once
    def copy(event):
        Copy.objects.create(number=(key := event.key["id"]))
        if key in cuts:
            cuts.remove(key)
            cut_own_connection()

    with cdc.engine:
        cdc.engine.wait_caught_up(PATIENCE)
        Item.objects.bulk_create(Item(key) for key in range(1, 6))
        cdc.engine.wait_caught_up(PATIENCE)
    assert copies() == [1, 2, 3, 4, 5] and not cuts, copies()


def connections_are_recycled_but_not_for_each_event():
    create_tables()
    used, cuts = [], [1]

    @cdc.engine.on_change(Item, ops="c")
    def copy(event):
        if cuts and cuts.pop():
            cut_own_connection()
        Copy.objects.create(number=event.key["id"])
        used.append(connection.connection)

    @cdc.engine.on_batch(Item, ops="c")
    async def count(events):
        await Copy.objects.acreate(number=-len(events))

    with cdc.engine:
        cdc.engine.wait_caught_up(PATIENCE)
        Item.objects.bulk_create(Item(key) for key in range(1, 201))
        cdc.engine.wait_caught_up(PATIENCE)
    assert [number for number in copies() if number > 0] == list(range(1, 201))
    assert sum(number for number in copies() if number < 0) == -200
    assert len(set(used)) < 100


def logins_come_from_every_place_that_django_reads():
    create_tables()
    Item.objects.create()
    database, password = connections.settings["default"], "p@ss/w:rd%20 &x"
    user = f"{database['NAME']}@app"
    with connection.cursor() as cursor, tempfile.NamedTemporaryFile("w") as file:
        if connection.vendor == "postgresql":
            cursor.execute(f'CREATE ROLE "{user}" SUPERUSER LOGIN PASSWORD %s', [password])
            options = {"server_side_binding": True, "pool": False, "sslmode": "disable"}
            database.update(USER=user, PASSWORD=password, OPTIONS=options)
        else:
            cursor.execute("CREATE USER %s IDENTIFIED BY %s", [user, password])
            cursor.execute("GRANT ALL ON *.* TO %s", [user])
            print(f'[client]\nuser = {user}\npassword = "{password}"', file=file, flush=True)
            options = {"read_default_file": file.name, "init_command": "SET sql_mode = ''"}
            database.update(USER="", PASSWORD="", OPTIONS=options)
        cdc.engine.on_change(Item)((events := []).append)
        cdc.engine.run(until_caught_up=True, timeout=PATIENCE)
        shown = repr(cdc.engine._settings.source.current())
    assert [event.key for event in events] == [{"id": 1}]
    assert "%40app@127.0.0.1" in shown and "rd" not in shown, shown


def an_unknown_server_starts_it_with_the_first_request_but_a_test_does_not():
    create_tables()
    cdc.engine.on_change(Item)(print)
    application = cdc.with_engine(lambda environ, start_response: [b"served"])
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    else:
        setup_test_environment()
        application({}, None)
        os._exit(threading.active_count() - 1)
    assert threading.active_count() == 1
    assert application({}, None) == [b"served"]
    wait_until(lambda: cdc.engine.status().state == "streaming")


def checks_name_faults_in_the_settings():
    def found(**options):
        settings.CDC_ENGINE = {"name": "django"} | options
        cdc.handlers.project_engine.cache_clear()
        return report()

    def report():
        return " ".join(f"{each.id} {each.msg}" for each in checks.run_checks())

    assert "E001 CDC_ENGINE has no 'NAME'. Use name" in found(NAME="cache")
    with pytest.raises(ConfigurationError, match="Add CDC_ENGINE"):
        cdc.DjangoEngine()
    assert "E001 CDC_ENGINE names 'other'" in found(database="other")
    assert "W001" in found()
    assert "W002 Capture needs a SQLite file" in found(database="small")
    found(concurrency=2)
    cdc.engine.on_change(Item)(cdc.exactly_once(lambda event: None))
    assert "E002" in report() and 'drop "concurrency"' in report()
    with pytest.raises(ConfigurationError, match="plain def"):
        cdc.exactly_once(Item().asave)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
