"""The one-file examples of the manual. Replication's own are run beside its tests."""

import json
import runpy
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from tests.jobs.conftest import OUTBOX
from tests.support.helpers import PATIENCE, wait_until
from tests.support.redis import RedisServer

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def load(db, monkeypatch):
    def load(name, **environment):
        for variable, value in {"DATABASE_URL": db.url, **environment}.items():
            monkeypatch.setenv(variable, str(value))
        return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))

    return load


def catch_up(engine):
    engine.run(until_caught_up=True, timeout=PATIENCE)


@pytest.fixture
def gateway():
    """Refuses the first request, and keeps every one."""
    requests = []

    class Gateway(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.headers["Idempotency-Key"], body))
            self.send_response(503 if len(requests) == 1 else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_an_sms_when_the_status_changes(db, load, gateway):
    url, requests = gateway
    engine = load("sms_on_status", SMS_URL=url).engine
    db.sql("INSERT INTO orders VALUES (1, 'north', '555-0100', 5, 'new')")
    catch_up(engine)
    db.sql("UPDATE orders SET total = 6; UPDATE orders SET status = 'shipped'")
    catch_up(engine)
    refused, accepted = requests
    assert refused == accepted
    assert accepted[1] == {"to": "555-0100", "text": "Order 1 is now shipped."}


def test_an_outbox(db, load, capsys):
    db.sql(OUTBOX)
    example = load("outbox_relay")
    example.place_order(1, 10)
    catch_up(example.relay)
    example.place_order(2, 20)
    with pytest.raises(psycopg.errors.UniqueViolation):
        example.place_order(2, 30)
    catch_up(example.relay)
    assert capsys.readouterr().out.splitlines() == [
        "outbox.event.order 1 OrderPlaced {'total': 10}",
        "outbox.event.order 2 OrderPlaced {'total': 20}",
    ]


def test_a_read_model_with_a_masked_phone_number(db, load, tmp_path):
    path = tmp_path / "model.db"
    engine = load("read_model", READ_MODEL_URL=f"sqlite:///{path}").engine
    db.sql("INSERT INTO orders VALUES (1, 'north', '555-0100', 5, 'new')")
    catch_up(engine)
    db.sql("INSERT INTO orders VALUES (2, 'south', '555-0199', 5, 'new')")
    db.sql("UPDATE orders SET status = 'paid' WHERE id = 1")
    catch_up(engine)
    with closing(sqlite3.connect(path)) as model:
        rows = model.execute("SELECT id, buyer, phone, status FROM orders ORDER BY id").fetchall()
    assert rows == [(1, "north", "****0100", "paid"), (2, "south", "****0199", "new")]
    assert not any(b"555-01" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_search_index(db, load, tmp_path):
    db.sql("CREATE TABLE products (id int PRIMARY KEY, name text, description text)")
    db.sql("INSERT INTO products VALUES (1, 'Kettle', 'red steel'), (2, 'Mug', 'red clay')")
    example = load("search_index", SEARCH_INDEX=tmp_path / "search.db")
    catch_up(example.engine)
    assert sorted(example.search("red")) == [1, 2]
    db.sql("UPDATE products SET description = 'blue steel' WHERE id = 1")
    db.sql("DELETE FROM products WHERE id = 2; INSERT INTO products VALUES (3, 'Pan', 'red')")
    catch_up(example.engine)
    assert [example.search(words) for words in ("red", 'blue "steel', "")] == [[3], [1], []]


def test_a_live_revenue_total(db, load):
    def totals():
        paid = db.value("SELECT sum(total) FROM orders WHERE status = 'paid'")
        return db.value("SELECT total FROM revenue"), paid

    db.sql("INSERT INTO orders SELECT i, '', '', i * 1.5, 'paid' FROM generate_series(1, 9) i")
    with load("revenue_total").engine as engine:
        for change in [
            "UPDATE orders SET total = total + 0.25 WHERE id < 4",
            "UPDATE orders SET status = 'refunded' WHERE id = 5; DELETE FROM orders WHERE id = 6",
            "UPDATE orders SET id = 70 WHERE id = 7",
            "TRUNCATE orders; INSERT INTO orders VALUES (1, '', '', 3, 'paid')",
        ]:
            db.sql(change)
            engine.wait_caught_up(PATIENCE)
            ours, theirs = totals()
            assert ours == theirs


def test_a_saga_over_two_outboxes(db, other_db, load):
    for each in (db, other_db):
        each.sql(OUTBOX)
    other_db.sql("CREATE TABLE accounts AS SELECT 'north' AS customer, 50 AS balance")
    example = load("saga", SHOP_URL=db.url, BANK_URL=other_db.url)
    example.place_order(1, "north", 30)
    with example.bank, example.shop:
        example.place_order(2, "north", 30)
        example.place_order(3, "north", 15)
        wait_until(lambda: not db.sql("SELECT id FROM orders WHERE status = 'pending'"))
    assert db.sql("SELECT status FROM orders ORDER BY id") == [("paid",), ("cancelled",), ("paid",)]
    assert other_db.value("SELECT balance FROM accounts") == 5


def test_fan_out_to_celery_workers(db, load, tmp_path):
    with RedisServer() as broker:
        engine = load("celery_fan_out", BROKER_URL=broker.url, INVOICES=tmp_path).engine
        catch_up(engine)
        db.sql("INSERT INTO orders SELECT i, 'north', '', i + 0.5 FROM generate_series(1, 20) i")
        catch_up(engine)
        command = [sys.executable, "-B", "-m", "celery", "-A", "celery_fan_out", "worker"]
        options = ["--concurrency=2", "--without-mingle", "--without-gossip"]
        expected = {f"{n}.txt": f"north owes {n}.5" for n in range(1, 21)}
        with subprocess.Popen([*command, *options], cwd=EXAMPLES) as workers:
            try:
                wait_until(lambda: {f.name: f.read_text() for f in tmp_path.iterdir()} == expected)
            finally:
                workers.terminate()
