import asyncio
import json
import socket
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI, Request
from starlette.applications import Starlette
from starlette.routing import Mount

from cdc_engine import ConfigurationError, Engine
from cdc_engine.contrib.fastapi import Broadcast, lifespan, status_routes
from tests.contrib.apps import Events, serving
from tests.support.helpers import PATIENCE, collecting, wait_until


def live_app(url, **options):
    engine = Engine(url, ephemeral=True)
    broadcast = Broadcast(engine, "items", **options)
    app = FastAPI(lifespan=lifespan(engine))

    @app.get("/live")
    async def live(column: str = ""):
        return broadcast.response((lambda event: event.after[column]) if column else None)

    return app, broadcast


def listen(http, path="/live"):
    events = Events(http, path)
    assert next(events) == "reset"
    return events


def key_in(data):
    return json.loads(data)["after"]["id"]


def test_handlers_run_on_the_apps_loop_inside_its_own_lifespan(db):
    db.create("items")
    db.insert("items", [1])
    engine, story = Engine(db.url, name="app"), []

    @asynccontextmanager
    async def own(app):
        story.append((engine.status().state, asyncio.get_running_loop()))
        yield {"pool": "open"}
        story.append((engine.status().state, asyncio.get_running_loop()))

    @engine.on_change("items")
    async def handle(event):
        story.append(("handled", asyncio.get_running_loop()))

    app = FastAPI(lifespan=lifespan(engine, within=own))

    @app.get("/pool")
    def pool(request: Request):
        return request.state.pool

    with serving(app) as http:
        engine.wait_caught_up(PATIENCE)
        assert http.get("/pool").json() == "open"
        assert http.get("/status").status_code == 404
    assert [step for step, _ in story] == ["stopped", "handled", "stopped"]
    assert len({loop for _, loop in story}) == 1


def test_a_set_up_fault_keeps_the_app_from_starting(db):
    async def start():
        async with lifespan(collecting(db.url, tables="missing")[0])(None):
            pass

    with pytest.raises(ConfigurationError, match="No table matches"):
        asyncio.run(start())


def test_mistakes_name_their_fix():
    with pytest.raises(ConfigurationError, match=r"lifespan\(engine\)"):
        lifespan(FastAPI())
    with pytest.raises(ConfigurationError, match="ephemeral=True"):
        Broadcast(Engine("postgresql://localhost/unused", name="shared"), "items")
    with pytest.raises(ConfigurationError, match="not running"):
        live_app("postgresql://localhost/unused")[1].response()


def test_a_standby_is_healthy_and_reports_the_owners_position(db):
    db.create("items")
    owner, standby = collecting(db.url)[0], collecting(db.url)[0]
    app = Starlette(
        routes=[Mount("/cdc", routes=status_routes(standby))], lifespan=lifespan(standby)
    )
    with owner:
        owner.wait_ready(PATIENCE)
        with serving(app) as http:
            db.insert("items", [1])
            owner.wait_caught_up(PATIENCE)
            wait_until(
                lambda: http.get("/cdc/status").json()["position"] == owner.status().position
            )
            assert http.get("/cdc/health").json() == {"healthy": True, "state": "standby"}
            standby.stop()
            assert http.get("/cdc/health").status_code == 503


def test_each_browser_has_its_own_filter_and_a_failing_one_ends_only_its_stream(db):
    db.create("items")
    app, broadcast = live_app(db.url, encode=lambda event: event.after["body"])
    with serving(app) as http:
        everything, some = listen(http), listen(http, "/live?column=n")
        failing = listen(http, "/live?column=missing")
        db.insert("items", [1], n=0, body="one\n\nevent: forged\rlast")
        db.insert("items", [2], n=1, body="two")
        assert [next(everything), next(everything)] == ["one\n\nevent: forged\nlast", "two"]
        assert next(some) == "two"
        assert list(failing) == []
        everything.response.close()
        some.response.close()
        wait_until(lambda: not broadcast._browsers)


def test_a_stalled_browser_holds_up_nobody_and_is_told_what_happened(db):
    db.create("items")
    app, broadcast = live_app(db.url)
    with serving(app) as http, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.settimeout(PATIENCE)
        stalled.connect(("127.0.0.1", http.base_url.port))
        stalled.sendall(b"GET /live HTTP/1.1\r\nHost: localhost\r\n\r\n")
        lines = stalled.makefile("rb")
        assert b"event: reset\n" in lines
        quick = listen(http)
        for key in range(100):
            db.insert("items", [key], body="x" * 200_000)
            assert key_in(next(quick)) == key
        assert max(len(browser.backlog) for browser in broadcast._browsers) < 2 << 20
        assert b"event: reset\n" in lines
        lines.close()
        quick.response.close()


def test_browsers_are_reset_after_a_database_restart_and_changes_flow_again(own_db):
    own_db.create("items")
    with serving(live_app(own_db.url)[0]) as http:
        events = listen(http)
        own_db.restart_server()
        assert next(events) == "reset"
        own_db.insert("items", [1])
        assert key_in(next(events)) == 1
        events.response.close()


def test_a_gap_is_an_error_for_a_handler_beside_a_broadcast(own_db):
    own_db.create("items")
    app, broadcast = live_app(own_db.url)
    broadcast._engine.on_change("items")(print)
    with serving(app) as http:
        events = listen(http)
        own_db.restart_server()
        assert list(events) == []
        assert "Changes may be missing" in str(broadcast._engine.status().last_error)
