import traceback
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from cdc_engine import CDCError, ConfigurationError
from cdc_engine.errors import OffsetStoreUnavailable
from cdc_engine.offsets import store_from_url
from tests.offsets import places
from tests.support.redis import RedisServer

SECRET = "hunter2-secret"
SERVERS = ["postgres", "mariadb", "redis", "sqlalchemy-postgres", "sqlalchemy-mariadb"]


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("sqlite:///offsets.db", "offsets.db"),
        ("sqlite://offsets.db", "offsets.db"),
        ("sqlite:///./new/folder/offsets.db", "new/folder/offsets.db"),
        ("sqlite:///{folder}/a%20b.db", "a b.db"),
        ("sqlite+pysqlite:///offsets.db", "offsets.db"),
        (' "SQLite:///offsets.db"\n', "offsets.db"),
        ("sqlite:///~/offsets.db", "offsets.db"),
        ("file://offsets.json", "offsets.json"),
        ("file://./state/", "state/offsets.json"),
        ("file://{folder}", "offsets.json"),
        ("file://{folder}/é 1.json", "é 1.json"),
        ("file://~/offsets.json", "offsets.json"),
    ],
)
def test_a_path_as_typed(url, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    with closing(store_from_url(url.format(folder=tmp_path))) as store:
        store.save("name", b"state")
    assert b"state" in (tmp_path / file).read_bytes()


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("offsets.db", "sqlite:///offsets.db"),
        ("sqlite://", "needs a file"),
        ("sqlite:///:memory:", "needs a file"),
        (f"etcd://user:{SECRET}@127.0.0.1", "no offset store"),
        (f"redis://:{SECRET}@127.0.0.1:port/0", "port"),
        (f"redis://:{SECRET}@127.0.0.1/shop", "database number"),
        (f"redis://:{SECRET}@127.0.0.1/0?colour=red", "options"),
    ],
)
def test_a_wrong_url_is_refused_with_advice(url, advice):
    with pytest.raises(ConfigurationError, match=advice) as caught:
        store_from_url(url)
    assert SECRET not in str(caught.value)


def test_a_redis_password_needs_no_escaping():
    with RedisServer(password="p@ss/w#rd:?%") as server:
        for url in (server.url, server.url.replace("//", "//default", 1).removesuffix("/0")):
            with closing(store_from_url(url)) as store:
                store.save("name", url.encode())
                assert server.client().hget("cdc_engine:name", "state") == url.encode()
                assert "w#rd" not in repr(store)


def with_password(url):
    address = urlsplit(url)
    netloc = f"{address.username}:{SECRET}@{address.hostname}:{address.port}"
    return address._replace(netloc=netloc).geturl()


def failure_of(store):
    with closing(store), pytest.raises(CDCError) as caught:
        store.load("name")
    assert SECRET not in repr(store) + "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.mark.parametrize("kind", SERVERS)
def test_a_wrong_password_is_not_waited_for_and_not_shown(kind, tmp_path):
    store = places.open_store(kind, with_password(places.url_of(kind, tmp_path)))
    assert isinstance(failure_of(store), ConfigurationError)


@pytest.mark.parametrize("kind", SERVERS)
def test_a_server_that_is_down_may_pass_and_shows_no_password(kind, tmp_path):
    with places.proxied(with_password(places.url_of(kind, tmp_path))) as (proxy, url):
        proxy.refusing = True
        assert isinstance(failure_of(places.open_store(kind, url)), OffsetStoreUnavailable)
