"""Each built-in store, opened on storage that holds the same three records."""

import json
import shutil
from contextlib import closing

import pytest
import redis
from bson import json_util

from cdc_engine.offsets import Record
from tests.formats.record import KINDS, NAME
from tests.formats.samples import FOLDER, load_sqlite, states, text
from tests.offsets.places import open_store
from tests.support.redis import redis_url

RECORDS = {NAME: states("postgres")[1], f"{NAME}/lease": b"", f"{NAME}/dead/bytes": b"\0\xff"}


def check(url, kind=""):
    with closing(open_store(kind, url)) as store:
        for key, value in RECORDS.items():
            record = store.read(key)
            assert record.value == value
            assert store.swap(key, record.version, Record(b"new", "next"))
            assert store.read(key) == Record(b"new", "next")
            store.delete(key)


def test_file(tmp_path):
    shutil.copytree(FOLDER / "stores", tmp_path, dirs_exist_ok=True)
    check(f"file://{tmp_path}/offsets.json")


@pytest.mark.parametrize("kind", ["sqlite", "sqlalchemy-sqlite"])
def test_sqlite(kind, tmp_path):
    shutil.copy(FOLDER / "stores" / "offsets.db-lease", tmp_path)
    check(load_sqlite("stores/sqlite.sql", tmp_path / "offsets.db"), kind)


@pytest.mark.parametrize("kind", ["postgres", "sqlalchemy-postgres"])
def test_postgres(kind, db):
    db.sql(text("stores/postgres.sql"))
    check(db.url, kind)


@pytest.mark.parametrize("kind", ["mariadb", "sqlalchemy-mariadb"])
def test_mariadb(kind):
    with KINDS["mariadb-stock"]() as db:
        # The whole server shares the table, and each row's name begins with its database.
        dump = text("stores/mysql.sql").replace("'shop/", f"'{db.name}/")
        dump = dump.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS")
        db.run("CREATE DATABASE IF NOT EXISTS cdc_engine", "USE cdc_engine")
        db.run(*dump.split(";\n")[:-1])
        check(db.url, kind)


def test_mongodb():
    with KINDS["mongodb"]() as db:
        db.client.cdc_engine.offsets.insert_many(json_util.loads(text("stores/mongodb.json")))
        check(db.url)


def test_redis():
    with redis.Redis.from_url(redis_url(), encoding="latin-1") as client:
        for key, fields in json.loads(text("stores/redis.json")).items():
            client.hset(key, mapping=fields)
    check(redis_url())
