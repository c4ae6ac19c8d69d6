import json
from decimal import Decimal

import httpx
from playwright.sync_api import expect

from tests.contrib.apps import EXAMPLES, Events, Server
from tests.support.helpers import PATIENCE, wait_until

ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, customer text, total numeric(8, 2), status text)"
LOGIN = ("ops", "open sesame")


def example(db, workers):
    db.sql(ORDERS)
    command = f"-m uvicorn app:app --port PORT --workers {workers} --log-level warning"
    # A loaded machine must not pass for a hung worker.
    command += f" --timeout-worker-healthcheck {PATIENCE} --timeout-keep-alive {PATIENCE}"
    folder = EXAMPLES / "fastapi_live_orders"
    return Server(folder, command, DATABASE_URL=db.url, OPS_PASSWORD=LOGIN[1])


def test_each_change_reaches_the_browsers_of_every_worker(sql_db):
    with example(sql_db, workers=3) as server:
        wait_until(lambda: server.answers("/"))
        assert server.http.get("/cdc/status").status_code == 401
        assert server.http.get("/cdc/?json", auth=("ops", "guess")).status_code == 401
        streams, held = {}, []

        def reach_another_worker():
            # One connection, so the stream comes from the worker that has just named itself.
            http = httpx.Client(
                base_url=server.url, timeout=PATIENCE, trust_env=False, verify=False
            )
            held.append(http)
            worker = http.get("/cdc/status", auth=LOGIN).json()["worker"]
            if worker in streams:
                http.close()
            else:
                streams[worker] = Events(http, "/orders/live")
            return len(streams) == 3

        wait_until(reach_another_worker)
        assert [next(stream) for stream in streams.values()] == ["reset"] * 3
        for key in range(20):
            sql_db.sql("INSERT INTO orders VALUES (%s, 'north', %s, 'new')", [key, Decimal("9.90")])
        sql_db.sql("DELETE FROM orders WHERE id = 7")
        for stream in streams.values():
            *created, deleted = (json.loads(next(stream)) for _ in range(21))
            rows = [(each["after"]["id"], each["after"]["total"]) for each in created]
            assert rows == [(key, "9.90") for key in range(20)]
            assert (deleted["op"], deleted["before"]["id"]) == ("d", 7)
        assert server.stop() == 0  # Though its streams are still open.
        assert [list(stream) for stream in streams.values()] == [[]] * 3
    if hasattr(sql_db, "slots"):
        wait_until(lambda: sql_db.slots() == sql_db.publications() == [])


def test_the_page_follows_the_table_in_chromium(db, browser, tmp_path):
    with example(db, workers=1) as server:
        db.sql("INSERT INTO orders VALUES (1, 'north', 42.5, 'new'), (2, 'south', 5, 'new')")
        wait_until(lambda: server.answers("/"))
        page = browser.new_page(viewport={"width": 800, "height": 360})
        page.goto(server.url)
        expect(page.locator("tbody tr")).to_have_count(2, timeout=PATIENCE * 1000)
        db.sql("DELETE FROM orders WHERE id = 2")
        db.sql("UPDATE orders SET status = 'shipped' WHERE id = 1")
        db.sql("INSERT INTO orders VALUES (3, '<b>west</b>', 19.9, 'paid')")
        cells = ["3", "<b>west</b>", "19.90", "paid", "1", "north", "42.50", "shipped"]
        expect(page.locator("tbody td")).to_have_text(cells, timeout=PATIENCE * 1000)
        page.screenshot(path=tmp_path / "orders.png")
