"""Every built-in store, as a URL of its storage and a way to open that."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import sqlalchemy

from cdc_engine.offsets import store_from_url
from cdc_engine.offsets.sqlalchemy import SQLAlchemyStore
from tests.mongodb import server as mongodb
from tests.mysql import server as mysql
from tests.mysql.database import MySQLDatabase
from tests.offsets.pgbouncer import pooled
from tests.postgres import server as postgres
from tests.postgres.database import PostgresDatabase
from tests.support.proxy import Proxy
from tests.support.redis import redis_url
from tests.support.servers import shared_server

_DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}


@shared_server
def _database(kind):
    if kind == "postgres":
        return PostgresDatabase(postgres.common_server())
    return MySQLDatabase(mysql.common_server(f"{kind}-stock"))


def url_of(kind, folder):
    match kind.removeprefix("sqlalchemy-"):
        case "file":
            return f"file://{folder}/offsets.json"
        case "sqlite":
            return f"sqlite:///{folder}/offsets.db"
        case "redis":
            return redis_url()
        case "mongodb":
            return mongodb.common_server().url("offsets")
        case "pgbouncer":
            return pooled(_database("postgres").url)
        case server:
            return _database(server).url


def alchemy(url, **options):
    scheme, _, rest = url.partition("://")
    driver = _DRIVERS[scheme.replace("mariadb", "mysql")]
    return sqlalchemy.create_engine(f"{driver}://{rest}", **options)


def open_store(kind, url):
    if kind.startswith("sqlalchemy-"):
        return SQLAlchemyStore(alchemy(url))
    return store_from_url(url)


def execute(connection, query):
    """The rows, on a connection from any SQL store."""
    if isinstance(connection, sqlalchemy.Connection):
        result = connection.exec_driver_sql(query)
        return result.fetchall() if result.returns_rows else []
    cursor = connection.cursor()
    cursor.execute(query)
    return cursor.fetchall() if cursor.description else []


def committed(url, query):
    """Runs on a connection that is no store's."""
    with alchemy(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        return [tuple(row) for row in execute(connection, query)]


@contextmanager
def proxied(url):
    address = urlsplit(url)
    with Proxy(address.hostname, address.port) as proxy:
        login, at, _ = address.netloc.rpartition("@")
        yield proxy, address._replace(netloc=f"{login}{at}127.0.0.1:{proxy.port}").geturl()
