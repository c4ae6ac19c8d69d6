"""Bad input gets its exact fix, and leaves nothing behind."""

import os
import re
import subprocess
from urllib.parse import quote, urlsplit

import pytest

from cdc_engine import ConfigurationError, Engine
from cdc_engine.offsets import MemoryStore
from cdc_engine.sources.postgres import PostgresSource
from tests.offsets.pgbouncer import pooled
from tests.postgres.database import PostgresDatabase
from tests.postgres.server import own_server
from tests.postgres.test_slot import reconfigure
from tests.support.helpers import PATIENCE, collecting, drain, summary

PASSWORD = "p@ss/w:rd#? 100%"


def refusal(db, source=None, **options):
    engine, _ = collecting(source or db.url, **options)
    with pytest.raises(ConfigurationError) as raised, engine:
        pass
    assert (db.slots(), db.publications()) == ([], [])
    return str(raised.value)


def apply_fixes(db, message):
    fixes = re.findall(r"(?<!RDS: )(?:ALTER|GRANT|CREATE) [A-Z\"][^;]*;", message)
    assert fixes
    for fix in fixes:
        db.sql(fix)


@pytest.fixture
def role(db):
    db.sql(f"CREATE ROLE {db.name} LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE {db.name}_owner")
    yield db.name
    db.sql(
        f"DROP OWNED BY {db.name}, {db.name}_owner CASCADE; DROP ROLE {db.name}, {db.name}_owner"
    )


def url_as(db, user, password):
    return f"postgresql://{user}:{password}@{urlsplit(db.url).netloc.rpartition('@')[2]}/{db.name}"


def test_the_fixes_for_missing_privileges_are_enough(db, role):
    db.create("items")
    db.insert("items", [1])
    db.sql(f"ALTER TABLE items OWNER TO {role}_owner; ALTER TABLE items ENABLE ROW LEVEL SECURITY")
    url = url_as(db, role, quote(PASSWORD, safe=""))
    message = refusal(db, url)
    assert all(word in message for word in ("REPLICATION", "CREATE ON DATABASE", "SELECT", "owner"))
    apply_fixes(db, message)
    assert summary(drain(url)) == [("r", 1)]


def test_a_role_that_only_reads_is_told_where_its_position_can_go(db, role):
    db.create("items")
    db.sql(f"ALTER ROLE {role} REPLICATION; GRANT SELECT ON items TO {role}")
    db.sql("CREATE PUBLICATION mine FOR TABLE items")
    source = PostgresSource(url_as(db, role, ""), publication="mine", password=lambda: PASSWORD)
    with pytest.raises(ConfigurationError, match="offsets=") as raised:
        drain(source)
    assert db.slots() == []
    apply_fixes(db, str(raised.value))
    assert drain(source) == []


def test_a_table_with_no_identity_is_refused_before_it_breaks_writes(db):
    db.sql("CREATE TABLE keyless (v int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE)")
    db.sql(
        "CREATE TABLE nothing (id int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING"
    )
    message = refusal(db)
    assert len(message.splitlines()) == 3
    db.sql("INSERT INTO keyless VALUES (1); UPDATE keyless SET v = 2")
    apply_fixes(db, message)
    assert len(drain(db.url)) == 1


def test_what_has_no_log_is_refused_by_name_and_passed_over_by_globs(db):
    db.sql("CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); CREATE VIEW report AS SELECT 1")
    assert "SET LOGGED" in refusal(db, tables="scratch")
    assert "a view" in refusal(db, tables="report")
    assert drain(db.url) == []


def test_filtering_on_columns_needs_old_rows_and_real_names(db):
    db.create("items")
    engine = Engine(db.url, name="test")
    engine.on_change("items", columns=["bodi"])(print)
    with pytest.raises(ConfigurationError, match=r"(?s)REPLICA IDENTITY FULL.*Did you mean body"):
        engine.start()


def test_a_wrong_wal_level_is_refused():
    with own_server(wal_level="replica") as server, PostgresDatabase(server) as db:
        assert "ALTER SYSTEM SET wal_level = logical" in refusal(db)


def test_becoming_a_synchronous_standby_is_refused(own_db):
    own_db.create("items")
    engine, _ = collecting(own_db.url, offsets=MemoryStore())
    with engine:
        engine.wait_caught_up(PATIENCE)
        reconfigure(own_db, "synchronous_standby_names", "ANY 1 (*)")
        with pytest.raises(ConfigurationError, match="synchronous_standby_names"):
            engine.wait(PATIENCE)
    with pytest.raises(ConfigurationError, match="synchronous_standby_names"):
        engine.start()


def test_the_default_store_stays_out_of_other_all_tables_publications(db):
    db.create("items")
    db.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    with pytest.raises(ConfigurationError, match="everything"):
        drain(db.url)
    source = PostgresSource(db.url, publication="everything")
    drain(source)
    db.insert("items", [1])
    assert [event.table for event in drain(source)] == ["items"]


def test_a_pooler_in_the_way_is_named(db):
    assert "pooler" in refusal(db, pooled(db.url))


@pytest.mark.parametrize(
    "spell",
    [
        lambda url: f"  {url}\n",
        lambda url: f'"{url}"',
        lambda url: url.replace("postgresql:", "postgres:"),
        lambda url: url.replace("postgresql:", "PostgreSQL+psycopg:"),
        lambda url: f"{url}?sslmode=prefer&application_name=me@example",
    ],
)
def test_urls_as_people_type_them(db, role, spell):
    db.sql(f"ALTER ROLE {role} SUPERUSER")
    source = Engine(spell(url_as(db, role, PASSWORD)), name="test")._settings.source
    with source.server.connect() as connection:
        assert connection.info.user == role
    assert "ss/w" not in repr(source)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda url: url, "password"),
        (lambda url: url + "?schema=public", "schema"),
        (lambda url: url + "?sslmode=yes", "sslmode"),
        (lambda url: url.replace("://", ":/"), "not a URL"),
        (lambda url: url.replace("postgresql", "oracle"), "no source"),
        (lambda url: re.sub(r":\d+/", ":port/", url), "port"),
        (lambda url: url.replace("@", "@["), "malformed"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(db, caplog, spoil, cause):
    with pytest.raises(ConfigurationError, match=cause) as raised:
        drain(spoil(url_as(db, "postgres", "hunter2")))
    assert "hunter2" not in str(raised.value) + caplog.text


def test_tls(own_db):
    key, certificate = own_db.server.data / "server.key", own_db.server.data / "server.crt"
    assert "sslmode" in refusal(own_db, f"{own_db.url}?sslmode=require")
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", *subject]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    owner = own_db.server.data.stat()
    for path in (key, certificate):
        os.chown(path, owner.st_uid, owner.st_gid)
    own_db.server.settings["ssl"] = "on"
    own_db.restart_server()
    own_db.create("items")
    source = PostgresSource(own_db.url, sslmode="verify-full", sslrootcert=str(certificate))
    drain(source)
    own_db.insert("items", range(5000))
    assert len(drain(source)) == 5000
