"""A login that fails names its fix, or is tried again if it may pass."""

import socket
import struct
import threading
from contextlib import contextmanager

import pytest

from cdc_engine import ConfigurationError, SourceUnavailable
from cdc_engine.errors import OffsetStoreUnavailable
from cdc_engine.offsets import MemoryStore, MySQLStore
from cdc_engine.offsets.base import Record
from cdc_engine.sources.base import Context
from cdc_engine.sources.mysql import MySQLSource
from tests.mysql.conftest import on
from tests.mysql.test_refusals import user
from tests.support.helpers import drain

NO_TLS = struct.pack("<HBHHB10x", 0xF7FF, 45, 2, 0x8, 21)
GREETING = b"\x0a8.4.0\0" + bytes(4) + b"12345678\0" + NO_TLS + b"123456789012\0unknown\0"


@contextmanager
def scripted(*packets):
    """A server that sends each packet and waits for an answer. Gives its URL, and the answers."""
    answers = []

    def serve():
        with listener.accept()[0] as client:
            for index, packet in enumerate(packets):
                client.sendall(len(packet).to_bytes(3, "little") + bytes([2 * index]) + packet)
                answers.append(client.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield f"mysql://app:secret@127.0.0.1:{listener.getsockname()[1]}/shop", answers
        thread.join()


def connect(url, **options):
    return MySQLSource(url, **options).connect(Context("test", "test"))


@pytest.mark.parametrize("switch", [b"\xfemysql_clear_password\0", b"\xfedialog\0\5Password: "])
def test_a_password_goes_out_in_clear_text_only_where_tls_was_turned_off(switch):
    with scripted(GREETING, switch) as (url, answers):  # noqa: SIM117
        with pytest.raises(ConfigurationError, match="clear text.*ssl_mode=disabled"):
            connect(url)
    assert b"secret" not in b"".join(answers)
    with scripted(GREETING, switch) as (url, answers), pytest.raises(SourceUnavailable):
        connect(f"{url}?ssl_mode=disabled")
    assert b"secret" in answers[1]


def test_the_port_of_the_x_protocol():
    with scripted(b"\x0b\x08\x05\x1a\0") as (url, _):  # noqa: SIM117
        with pytest.raises(ConfigurationError, match="not 33060"):
            connect(url)


@on("mariadb-stock")
def test_a_password_callable_that_fails_is_asked_again_and_not_quoted(db):
    def token():
        raise RuntimeError("secret")

    with pytest.raises(SourceUnavailable, match="password callable") as outage:
        connect(db.url, password=token)
    with pytest.raises(OffsetStoreUnavailable, match="password callable") as store_outage:
        MySQLStore(db.url, password=token).read("test")
    assert "secret" not in f"{outage.value}{store_outage.value}"


@on("mysql-stock", "mariadb-stock")
def test_a_locked_or_expired_account(own_db):
    with user(own_db, "SELECT ON *.*") as url:
        own_db.sql(f"ALTER USER {own_db.name} ACCOUNT LOCK")
        with pytest.raises(ConfigurationError, match="ACCOUNT UNLOCK"):
            drain(url, offsets=MemoryStore())
        own_db.sql(f"ALTER USER {own_db.name} ACCOUNT UNLOCK PASSWORD EXPIRE")
        with pytest.raises(ConfigurationError, match="IDENTIFIED BY|SET PASSWORD"):
            drain(url)


@on("mariadb-stock")
def test_a_store_that_turns_read_only_waits_for_the_failover(own_db):
    with user(own_db, "SELECT, CREATE, INSERT, UPDATE ON *.*") as url:
        store = MySQLStore(url)
        assert store.swap("test", None, Record(b"one", "1"))
        with own_db.globally(read_only=1), pytest.raises(OffsetStoreUnavailable, match="read-only"):
            store.swap("test", "1", Record(b"two", "2"))
        assert store.swap("test", "1", Record(b"two", "2"))
        store.close()
