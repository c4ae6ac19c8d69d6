from contextlib import closing

import pytest
import redis.asyncio

from cdc_engine import ConfigurationError, OffsetStoreError
from cdc_engine.errors import OffsetStoreUnavailable
from cdc_engine.offsets.contract import SharedStoreContract
from cdc_engine.offsets.redis import RedisStore
from tests.support.redis import RedisServer, redis_url


class TestApplicationsClient(SharedStoreContract):
    def connect(self):
        return RedisStore(redis.Redis.from_url(redis_url(), decode_responses=True))


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"appendonly": "no"}, "CONFIG SET appendonly yes"),
        ({"maxmemory": "50mb", "maxmemory_policy": "allkeys-lru"}, "CONFIG SET maxmemory-policy"),
    ],
)
def test_a_server_that_would_lose_the_position_is_refused_with_a_fix_that_works(settings, fix):
    with RedisServer(**settings) as server, closing(RedisStore(server.url)) as store:
        with pytest.raises(ConfigurationError, match=fix) as caught:
            store.load("name")
        RedisStore(server.url, check=False).save("name", b"state")
        command = str(caught.value).partition("(run ")[2].partition(")")[0]
        server.client().execute_command(*command.split())
        assert store.load("name") == b"state"


def test_a_position_outlives_a_kill_of_the_server(server):
    store = RedisStore(server.url)
    store.save("name", b"state")
    server.kill()
    with pytest.raises(OffsetStoreUnavailable):
        store.load("name")
    server.start()
    assert store.load("name") == b"state"


def test_a_full_server_is_waited_for(server):
    store = RedisStore(server.url)
    store.save("name", b"old")
    server.client().config_set("maxmemory", 1)
    with pytest.raises(OffsetStoreUnavailable):
        store.save("name", b"new")
    assert store.load("name") == b"old"


def test_a_replica_is_refused_at_first_and_waited_out_in_a_failover(server):
    store = RedisStore(server.url)
    store.save("name", b"old")
    with RedisServer() as primary:  # Its other password keeps the replica's data as it is.
        server.client().replicaof("127.0.0.1", primary.port)
        for _ in range(2):
            with pytest.raises(OffsetStoreUnavailable):
                store.save("name", b"new")
        with pytest.raises(ConfigurationError, match="replica"):
            RedisStore(server.url).load("name")


def test_the_suggested_acl_is_enough(server):
    server.client().execute_command("ACL", "SETUSER", "name", "on", ">secret", "+info")
    store = RedisStore(f"redis://name:secret@127.0.0.1:{server.port}")
    with pytest.raises(ConfigurationError, match="ACL SETUSER") as caught:
        store.save("name", b"state")
    server.client().execute_command(*str(caught.value).partition("Run: ")[2].split())
    store.save("name", b"state")
    assert store.load("name") == b"state"


def test_a_damaged_key_is_an_error(server):
    server.client().set("cdc_engine:text", "x")
    server.client().hset("cdc_engine:half", "version", "1")
    for name in ("text", "half"):
        with pytest.raises(OffsetStoreError) as caught:
            RedisStore(server.url).load(name)
        assert not isinstance(caught.value, OffsetStoreUnavailable)


def test_an_async_client_is_refused():
    with pytest.raises(ConfigurationError, match="synchronous"):
        RedisStore(redis.asyncio.Redis.from_url(redis_url()))
