"""What cannot be captured gets an error with its fix, and nothing is skipped."""

import ssl
from contextlib import ExitStack, contextmanager
from urllib.parse import quote, urlsplit

import pytest

from cdc_engine import ConfigurationError, DecodeError
from cdc_engine.cli.throwaway import free_port
from cdc_engine.offsets import MemoryStore, MySQLStore
from cdc_engine.sources.mysql import MySQLSource
from tests.mysql.conftest import on
from tests.mysql.database import MySQLDatabase
from tests.mysql.direct import opened
from tests.mysql.server import MariaDB
from tests.support.helpers import PATIENCE, collecting, drain, rebuild, summary

STOCK = on("mysql-stock", "mariadb-stock")
PASSWORD = "p@ss/w:rd#é?"
CHILD = "CREATE TABLE child (id int PRIMARY KEY, t int)"
CASCADE = (
    "ALTER TABLE child ADD CONSTRAINT to_t FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE"
)


@contextmanager
def user(db, *grants):
    """A new user's URL, with the password as people type it."""
    db.sql(f"CREATE USER {db.name} IDENTIFIED BY %s", [PASSWORD])
    try:
        db.run(*(f"GRANT {grant} TO {db.name}" for grant in grants))
        address = urlsplit(db.url)
        with db.tls():
            yield f"mysql+pymysql://{db.name}:{PASSWORD}@{address.hostname}:{address.port}/{db.name}"
    finally:
        db.sql(f"DROP USER {db.name}")


def assert_stops_at_the_same_place(url, error, message, delivered, **options):
    for expected in (delivered, []):
        engine, events = collecting(url, **options)
        with pytest.raises(error, match=message):
            engine.run(until_caught_up=True, timeout=PATIENCE)
        assert summary(events) == expected


@STOCK
def test_each_missing_grant_is_spelled_out(own_db):
    db = own_db
    db.create("t")
    db.insert("t", [1])
    with user(db, "INSERT ON t") as url:
        for _ in range(2):
            with pytest.raises(ConfigurationError) as refusal:
                drain(url)
            assert PASSWORD not in str(refusal.value)
            fixes = [line.partition("Run: ")[2] for line in str(refusal.value).splitlines()]
            db.run(*(fix.partition(";")[0] for fix in fixes))
        assert rebuild(drain(url)) == db.rows("t")
        db.run("ALTER TABLE t DROP n", "INSERT INTO t VALUES (2, 'b')")
        assert summary(drain(url)) == [("c", 2)]


@STOCK
def test_logins(own_db):
    db = own_db
    db.create("t")
    with user(db, "SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.*") as url:
        wrong = url.replace(PASSWORD, "n0t-it")
        with pytest.raises(ConfigurationError, match="Check the user and password") as refusal:
            drain(wrong)
        assert "n0t-it" not in str(refusal.value) + repr(MySQLSource(wrong)) + repr(
            MySQLStore(wrong)
        )
        with pytest.raises(ConfigurationError, match="Check the database"):
            drain(f"{url}_absent")
        encoded = url.replace(PASSWORD, quote(PASSWORD, safe=""))
        for source in (MySQLSource(wrong, password=lambda: PASSWORD), f"{encoded}?charset=latin1"):
            assert drain(source, offsets=MemoryStore()) == []


@on("mysql-stock")
def test_tls(own_db, request):
    db, stack = own_db, ExitStack()
    request.addfinalizer(stack.close)
    stack.enter_context(db.tls())

    def cipher(query="", **options):
        with opened(db.url + query, **options) as reader:
            return reader._server.control.value("SHOW STATUS LIKE 'Ssl_cipher'")

    authority = db.server.data / "ca.pem"
    assert cipher() and cipher("?ssl-mode=REQUIRED") and cipher(f"?ssl_ca={authority}")
    assert not cipher("?useSSL=false")
    with pytest.raises(ConfigurationError, match="certificate.*not accepted"):
        cipher(f"?ssl_ca={authority}&ssl_mode=verify_identity")
    with pytest.raises(ConfigurationError, match="certificate.*not accepted"):
        cipher(ssl=ssl.create_default_context())
    with pytest.raises(ConfigurationError, match="Cannot load"):
        cipher(f"?ssl_ca={authority}.absent")


@on("mariadb-stock")
def test_required_tls_is_never_dropped_and_a_socket_works(own_db):
    with pytest.raises(ConfigurationError, match="Turn TLS on"):
        drain(f"{own_db.url}?ssl=true")
    assert drain(f"mariadb://root@/{own_db.name}?unix_socket={own_db.server.folder}/socket") == []


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://app:secret@db:port/shop", "no valid host and port"),
        ("mysql://app:secret@one:3306,two:3306/shop", "Name one server"),
        ("mysql://app:secret@db/shop?ssl_mood=on", "'ssl_mood' that is not known"),
        ("mysql://app:secret@db/shop?sslmode=maybe", "is no mode"),
        ("mysql://db/shop?password=a&secret=b", "an option that is not known"),
        ("postgresql://app:secret@db/shop", "Start the URL with mysql://"),
    ],
)
def test_wrong_urls(url, message):
    with pytest.raises(ConfigurationError, match=message) as refusal:
        MySQLSource(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"log_bin": None, "binlog_format": "MIXED"}, "(?s)binlog_format = 'ROW'.*log is off"),
        ({"binlog_row_image": "MINIMAL", "binlog_do_db": "x"}, "(?s)image = 'FULL'.*binlog_do_db"),
    ],
    ids=["log-off", "filtered"],
)
def test_wrong_server_settings(settings, message):
    with MariaDB(**settings) as server, MySQLDatabase(server) as db:
        db.create("t")
        with pytest.raises(ConfigurationError, match=message) as refusal:
            drain(db.url)
    assert ("drops a TRUNCATE" in str(refusal.value)) == ("binlog_do_db" in settings)


def test_a_filtered_log_is_read_only_when_accepted():
    with MariaDB(binlog_ignore_db="mysql") as server, MySQLDatabase(server) as db:
        db.create("t")
        with pytest.raises(ConfigurationError, match="binlog_ignore_db.*allow_filtered_log=True"):
            drain(db.url)
        source = MySQLSource(db.url, allow_filtered_log=True)
        drain(source)
        db.insert("t", [1])
        assert [event.op for event in drain(source)] == ["c"]


@on("mysql-stock")
def test_a_server_with_no_id(own_db):
    with own_db.globally(server_id=0), pytest.raises(ConfigurationError, match="server_id = 1"):
        drain(own_db.url, offsets=MemoryStore())


@on("mariadb-stock")
def test_a_replica_that_logs_nothing_is_noticed_under_any_name_and_while_cut_off(own_db, request):
    own_db.sql(
        "CHANGE MASTER 'x' TO master_host = '127.0.0.1', master_port = %s", [own_db.server.port]
    )
    request.addfinalizer(lambda: own_db.run("STOP SLAVE 'x'", "RESET SLAVE 'x' ALL"))
    own_db.sql("START SLAVE 'x' SQL_THREAD")
    with pytest.raises(ConfigurationError, match="log_slave_updates = ON"):
        drain(own_db.url)


@pytest.mark.long
def test_a_galera_node_must_log_the_other_nodes_writes():
    galera = {
        "wsrep_on": 1,
        "wsrep_provider": "/usr/lib/galera/libgalera_smm.so",
        "wsrep_cluster_address": "gcomm://",
        "wsrep_node_address": "127.0.0.1",
        "wsrep_provider_options": f"gmcast.listen_addr=tcp://127.0.0.1:{free_port()};gcache.size=8M",
    }
    with MariaDB(**galera) as server, MySQLDatabase(server) as db:
        db.create("t")
        with pytest.raises(ConfigurationError, match="log_slave_updates = ON"):
            drain(db.url)
        server.settings["log_slave_updates"] = 1
        db.restart_server()
        drain(db.url)
        db.insert("t", [1])
        assert summary(drain(db.url)) == [("c", 1)]


@on("mariadb-stock")
def test_a_limit_on_the_size_of_queries_stops_no_snapshot(own_db):
    own_db.create("t")
    own_db.insert("t", range(500))
    with own_db.globally(max_join_size=10):
        assert len(drain(own_db.url)) == 500


@on("mariadb-stock")
def test_a_read_only_server_needs_another_store(own_db):
    grant = "SELECT, CREATE, INSERT, UPDATE, REPLICATION SLAVE, BINLOG MONITOR ON *.*"
    with user(own_db, grant) as url, own_db.globally(read_only=1):
        with pytest.raises(ConfigurationError, match="read-only.*offsets="):
            drain(url)
        assert drain(url, offsets=MemoryStore()) == []


@on("mariadb-stock")
def test_short_retention_is_reported(own_db, caplog):
    with own_db.globally(binlog_expire_logs_seconds=3600):
        drain(own_db.url)
    assert "only 3600 s" in caplog.text


@STOCK
@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO t (id) VALUES (2)",
        "/* note */ UPDATE other o JOIN `t` ON t.id = o.id SET t.n = 5",
        "DELETE t FROM other, t",
        "INSERT INTO noisy VALUES (1)",
    ],
    ids=["insert", "update", "delete", "trigger"],
)
def test_statement_format_stops_only_for_captured_tables(db, write):
    db.create("t")
    db.create("other")
    db.sql("CREATE TABLE noisy (id int)")
    db.sql("CREATE TRIGGER g AFTER INSERT ON noisy FOR EACH ROW DELETE FROM t")
    drain(db.url, tables="t")
    session = db.another_connection()
    session.run("SET binlog_format = 'STATEMENT'", "INSERT INTO other VALUES (1, 1, 't')")
    session.sql("UPDATE other SET n = (SELECT COUNT(*) FROM t)")
    db.insert("t", [1])
    session.sql(write)
    db.insert("t", [3])

    message = "as a statement.*binlog_format = ROW"
    assert_stops_at_the_same_place(db.url, DecodeError, message, [("c", 1)], tables="t")


@STOCK
def test_partial_row_images(db):
    db.create("t")
    drain(db.url)
    db.insert("t", [1])
    db.run("SET binlog_row_image = 'MINIMAL'", "UPDATE t SET n = 1")

    assert_stops_at_the_same_place(db.url, DecodeError, "binlog_row_image = FULL", [("c", 1)])


@STOCK
def test_cascading_foreign_keys(db):
    db.create("t")
    db.sql(CHILD)
    drain(db.url, "running")
    db.run(CASCADE, "INSERT INTO t (id) VALUES (1)", "INSERT INTO child VALUES (2, 1)")
    db.delete("t", 1)
    if db.sql("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'"):  # This server logs them.
        assert ("d", 2) in summary(drain(db.url, "running"))
        return

    with pytest.raises(ConfigurationError, match="to_t.*child.*allow_cascades=True"):
        drain(db.url)
    assert drain(db.url, "parent", tables="t") == []
    db.sql("ALTER TABLE child DROP FOREIGN KEY to_t")
    assert_stops_at_the_same_place(db.url, ConfigurationError, "to_t", [], name="running")
    accepted = drain(MySQLSource(db.url, allow_cascades=True), "running")
    assert summary(accepted) == [("c", 1), ("c", 2), ("d", 1)]


@STOCK
def test_dropped_partitions(db):
    db.sql(
        "CREATE TABLE t (id int KEY) PARTITION BY RANGE (id)"
        " (PARTITION a VALUES LESS THAN (5), PARTITION b VALUES LESS THAN (9))"
    )
    drain(db.url)
    db.sql("ALTER TABLE t ADD PARTITION (PARTITION c VALUES LESS THAN (20))")
    db.run(
        "INSERT INTO t VALUES (1)", "ALTER TABLE t DROP PARTITION a", "INSERT INTO t VALUES (15)"
    )

    assert_stops_at_the_same_place(db.url, ConfigurationError, "DROP PARTITION", [("c", 1)])
    assert summary(drain(MySQLSource(db.url, allow_partition_changes=True))) == [("c", 15)]


@on("mariadb-stock")
def test_tables_that_the_log_cannot_describe(own_db):
    db = own_db
    db.run("CREATE TABLE history (id int) WITH SYSTEM VERSIONING", "CREATE VIEW v AS SELECT 1")
    with db.globally(mysql56_temporal_format=0):
        db.sql("CREATE TABLE old (at datetime(3))")

    message = "(?s)history is system-versioned.*`old` FORCE.*v is a view"
    with pytest.raises(ConfigurationError, match=message):
        drain(db.url, tables=["history", "old", "v"])


@on("mysql-stock")
def test_labels_that_only_full_metadata_can_tell(db):
    db.sql("CREATE TABLE t (mood enum('😀'))")
    with pytest.raises(ConfigurationError, match="t.mood.*binlog_row_metadata"):
        drain(db.url)
