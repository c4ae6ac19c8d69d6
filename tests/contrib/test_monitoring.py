from fastapi import FastAPI
from playwright.sync_api import expect
from prometheus_client import CollectorRegistry, generate_latest

from cdc_engine import Engine
from cdc_engine.contrib.fastapi import lifespan, status_router
from cdc_engine.contrib.monitoring import worker
from cdc_engine.contrib.prometheus import EngineCollector
from tests.contrib.apps import serving
from tests.support.helpers import PATIENCE, wait_until

TAG = "<img src=x onerror=alert(1)>"
SLOWLY = {"timeout": PATIENCE * 1000}


def test_the_status_page_in_chromium(db, browser, tmp_path):
    db.create("orders")
    db.create(f'"{TAG}"')
    db.insert("orders", range(1500))
    engine = Engine(db.url, name="<i>search")

    @engine.on_change
    def index(event):
        if event.after["body"] != "text":
            raise ValueError(f"cannot index: {event.after}")

    app = FastAPI(lifespan=lifespan(engine))
    app.include_router(status_router(engine), prefix="/cdc")
    page, requests, complaints = browser.new_page(viewport={"width": 960, "height": 620}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    with serving(app) as http:
        engine.wait_caught_up(PATIENCE)
        page.goto(address := str(http.base_url.join("/cdc/")))
        expect(page.locator("#state")).to_have_text("streaming", **SLOWLY)
        expect(page.locator("#rate b")).to_have_text("0 events/s", **SLOWLY)
        db.insert(f'"{TAG}"', range(2000))
        cells = [f"public.{TAG}", "done", "0", "2,000", "0", "0", "0"]
        cells += ["public.orders", "done", "1,500", "0", "0", "0", "0"]
        expect(page.locator("tbody td")).to_have_text(cells, **SLOWLY)
        expect(page.locator("#rate small")).not_to_contain_text("Peak 0 ")
        page.screenshot(path=tmp_path / "healthy.png")

        db.insert(f'"{TAG}"', [-1], body="card 4111")
        expect(page.locator("#state")).to_have_text("streaming, unhealthy", **SLOWLY)
        expect(page.locator("#error")).to_contain_text(f"index failed on public.{TAG}")
        expect(page.locator("#error")).to_contain_text("ValueError")
        expect(page.locator("#lag small")).not_to_contain_text("Peak 0 ", **SLOWLY)
        page.set_viewport_size({"width": 390, "height": 800})
        page.screenshot(path=tmp_path / "failing.png")
        assert "card 4111" in engine.status().last_error
        assert "card 4111" not in page.content() + http.get("/cdc/status").text
        assert page.locator("img, i").count() == 0
        assert complaints == []
    assert all(request.startswith(address) for request in requests)
    expect(page.locator("#state")).to_have_text("no answer", **SLOWLY)


def test_prometheus_gets_counts_lag_and_errors(db):
    db.create("items")
    engine = Engine(db.url, name="metered", on_error=lambda error: "skip")
    engine.on_change(lambda event: 1 / event.key["id"])
    registry = CollectorRegistry()
    registry.register(EngineCollector(engine))

    def metric(name, **labels):
        labels |= {"engine": "metered", "worker": worker()}
        return registry.get_sample_value(f"cdc_engine_{name}", labels)

    assert (metric("healthy"), metric("lag_seconds")) == (0, None)
    with engine:
        engine.wait_caught_up(PATIENCE)
        db.insert("items", range(3))
        db.delete("items", 2)
        engine.wait_caught_up(PATIENCE)
        assert [metric("events_total", table="public.items", op=op) for op in "cd"] == [3, 1]
        assert (metric("healthy"), metric("state", state="streaming")) == (1, 1)
        assert (metric("handler_errors_total"), metric("lag_seconds")) == (1, 0)
        assert metric("handler_seconds_total") > 0
        wait_until(lambda: metric("retained_log_bytes") is not None)
        assert b"# TYPE cdc_engine_events_total counter" in generate_latest(registry)
