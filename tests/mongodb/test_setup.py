import re
import traceback

import pytest

from cdc_engine import ConfigurationError, Engine, OffsetStoreError, SourceUnavailable
from cdc_engine.cli.throwaway import free_port
from cdc_engine.errors import OffsetStoreUnavailable
from cdc_engine.offsets import MemoryStore, MongoDBStore, Record
from cdc_engine.sources.mongodb import MongoDBSource
from tests.mongodb.database import MongoDatabase
from tests.mongodb.reading import failing, reading
from tests.mongodb.server import START_SECONDS, Process, ReplicaSet
from tests.support.helpers import collecting, drain, summary, wait_until


def test_a_standalone_server_is_refused_with_its_fix():
    with Process() as server:
        server.wait()
        with pytest.raises(ConfigurationError, match=r"--replSet rs0.*rs\.initiate\(\)"):
            drain(f"mongodb://{server.address}/shop")


@pytest.mark.long
def test_a_member_that_has_not_found_itself_after_a_restart_is_waited_for():
    with ReplicaSet() as server, MongoDatabase(server) as db:
        (member,) = server.members
        db.insert("orders", [1])
        engine, events = collecting(f"mongodb://{member.address}/{db.name}?directConnection=true")
        with engine:
            engine.wait_caught_up(60)
            member.stop()
            member.launch("--setParameter=failpoint.failIsSelfCheck={mode: 'alwaysOn'}")
            wait_until(lambda: "rs.initiate" in str(engine.status().last_error), START_SECONDS)
            with pytest.raises(SourceUnavailable, match="rs.initiate"):
                reading(
                    f"mongodb://{member.address}/shop?serverSelectionTimeoutMS=2000"
                ).__enter__()
            db.restart_server()
            db.insert("orders", [2])
            engine.wait_caught_up(60)

    assert summary(events, "_id") == [("r", 1), ("c", 2)]


@pytest.mark.parametrize(
    "failure",
    [
        {"errorCode": 272},
        {"errorCode": 407},
        {"errorCode": 8, "errorLabels": ["SystemOverloadedError"]},
    ],
    ids=["migration", "full pool", "overload"],
)
def test_what_the_server_calls_passing_is_retried(own_db, failure):
    own_db.create("orders")
    failed = pytest.raises(SourceUnavailable)
    with failing(own_db, "buildInfo", **failure), failed, reading(own_db.url):
        pass


def test_views_and_time_series_are_refused_by_name_and_left_out_of_globs(db):
    db.insert("orders", [1])
    db.database.create_collection("recent", viewOn="orders", pipeline=[])
    db.database.create_collection("metrics", timeseries={"timeField": "at"})

    with pytest.raises(ConfigurationError, match=r"(?s)metrics is a time-series.*recent is a view"):
        drain(db.url, tables=["recent", "metrics", "orders"])
    assert [event.table for event in drain(db.url)] == ["orders"]


def test_a_path_in_columns_is_refused_since_it_would_never_match(db):
    db.create("orders")
    engine = Engine(db.url, name="test")
    engine.on_change("orders", columns=["address.city"])(print)
    with pytest.raises(ConfigurationError, match="Pass 'address'"):
        engine.run(until_caught_up=True)


def run_grant(db, error):
    pattern = (
        r'getSiblingDB\("(\w+)"\).grantRolesToUser\("(\w+)", \[{role: "(\w+)", db: "(\w+)"}]\)'
    )
    home, user, role, database = re.search(pattern, str(error.value)).groups()
    db.client[home].command("grantRolesToUser", user, roles=[{"role": role, "db": database}])
    return role, database


def test_the_grants_that_errors_show_are_all_that_an_engine_needs(own_db):
    db = own_db
    db.insert("orders", [1])
    url, granted = db.url_of_user(), set()
    for _ in range(2):
        with pytest.raises(ConfigurationError) as error:
            drain(url)
        granted.add(run_grant(db, error))

    assert granted == {("read", db.name), ("readWrite", "cdc_engine")}
    assert summary(drain(url), "_id") == [("r", 1)]
    db.update("orders", 1, n=1)
    assert [event.after["n"] for event in drain(url)] == [1]
    without_database = url.removesuffix(db.name) + f"?authSource={db.name}"
    with pytest.raises(ConfigurationError, match="readAnyDatabase"):
        drain(without_database, "all")


def test_privileges_on_one_collection_are_enough_for_it(own_db):
    db, store = own_db, MemoryStore()
    db.insert("orders", [1])
    resource = {"db": db.name, "collection": "orders"}
    privileges = [{"resource": resource, "actions": ["find", "changeStream"]}]
    db.database.command("createRole", "watcher", privileges=privileges, roles=[])
    url = db.url_of_user("watcher")

    assert summary(drain(url, tables=["orders"], offsets=store), "_id") == [("r", 1)]
    db.delete("orders", 1)
    assert summary(drain(url, tables=["orders"], offsets=store), "_id") == [("d", 1)]


def test_bad_logins_name_their_cause_and_show_no_password(own_db):
    db, password = own_db, own_db.server.password
    db.create("orders")
    causes = {
        db.url.replace(password, "wrong-hunter2"): "refused the user or the password",
        db.url.replace("authSource=admin&", ""): r"\?authSource=admin",
        db.url.replace(f"root:{password}@", ""): "asks for a login",
        db.url.replace("127.0.0.1:", "127.0.0.1:x"): "[Pp]ort",
    }
    for url, cause in causes.items():
        for offsets in (None, MemoryStore()):
            with pytest.raises(ConfigurationError, match=cause) as error:
                drain(url, offsets=offsets)
            shown = "".join(traceback.format_exception(error.value)) + repr(MongoDBSource(url))
            assert password not in shown and "hunter2" not in shown


def test_a_password_function_is_asked_again_when_the_password_has_changed(own_db):
    db, passwords = own_db, ["first"]
    db.insert("orders", [1])
    roles = ["read", {"role": "readWrite", "db": "cdc_engine"}]
    db.database.command("createUser", "app", pwd="first", roles=roles, mechanisms=["SCRAM-SHA-1"])
    with db.proxied() as (proxy, _):
        url = f"mongodb://app@127.0.0.1:{proxy.port}/{db.name}?directConnection=true"
        engine, events = collecting(MongoDBSource(url, password=lambda: passwords[-1]))
        with engine:
            engine.wait_caught_up(60)
            passwords.append("second")
            db.database.command("updateUser", "app", pwd="second", mechanisms=["SCRAM-SHA-1"])
            proxy.cut()
            db.insert("orders", [2])
            engine.wait_caught_up(60)

    assert summary(events, "_id") == [("r", 1), ("c", 2)]


def test_a_server_that_is_down_may_come_back():
    url = f"mongodb://app:hunter2@127.0.0.1:{free_port()}/shop?serverSelectionTimeoutMS=100"
    with pytest.raises(SourceUnavailable, match=r"app:\*\*\*@.*refused"), reading(url):
        pass
    direct = f"{url}&replicaSet=rs0&directConnection=true"
    with pytest.raises(SourceUnavailable, match="does not answer"), reading(direct):
        pass


def test_the_store_swaps_only_the_expected_version(db):
    store, key = MongoDBStore(db.url), db.name
    assert store.read(key) is None
    assert not store.swap(key, "a", Record(b"0", "b"))
    assert store.swap(key, None, Record(b"\xff1", "a"))
    assert not store.swap(key, None, Record(b"2", "b"))
    assert not store.swap(key, "b", Record(b"2", "c"))
    assert store.read(key) == Record(b"\xff1", "a")
    assert store.read(key.upper()) is None
    store.close()
    assert store.swap(key, "a", Record(b"3", "b"))
    assert store.load(key) == b"3"

    db.client.cdc_engine.offsets.update_one({"_id": key}, {"$unset": {"state": 1}})
    with pytest.raises(OffsetStoreError, match="damaged") as error:
        store.read(key)
    assert not isinstance(error.value, OffsetStoreUnavailable)
    store.delete(key)
    assert store.read(key) is None
    store.close()
