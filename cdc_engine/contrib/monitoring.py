"""What the health, status and page endpoints answer, in any web framework."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import re
import socket
from base64 import b64encode
from functools import cache
from importlib.resources import files
from typing import Final, NamedTuple

import orjson

from cdc_engine.engine import Engine

# Their messages are about the set-up. Any other can quote a row.
_ERRORS_WITHOUT_DATA: Final = (
    "AlreadyRunning",
    "ConfigurationError",
    "OffsetStoreUnavailable",
    "PositionLost",
    "SourceUnavailable",
)
_HEADERS: Final = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_JSON_HEADERS: Final = {**_HEADERS, "Content-Type": "application/json"}


class Answer(NamedTuple):
    body: bytes
    status: int
    headers: dict[str, str]


def worker() -> str:
    """Tells apart the processes that answer at one address."""
    return f"{socket.gethostname()}:{os.getpid()}"


def health(engine: Engine) -> Answer:
    status = engine.status()
    body = orjson.dumps({"healthy": status.healthy, "state": status.state})
    return Answer(body, 200 if status.healthy else 503, _JSON_HEADERS)


def status(engine: Engine) -> Answer:
    status = engine.status()
    error = status.last_error and _without_data(status.last_error)
    fields = {**dataclasses.asdict(status), "last_error": error, "worker": worker()}
    return Answer(orjson.dumps(fields), 200, _JSON_HEADERS)


def page(engine: Engine, wants_json: bool) -> Answer:
    """The page polls its own address with `?json`, so one route and one guard cover both."""
    return status(engine) if wants_json else _page()


@cache
def _page() -> Answer:
    html = files("cdc_engine.contrib").joinpath("status.html").read_text("utf-8")
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:"]
    for tag, code in re.findall(r"<(script|style)>(.*?)</\1>", html, re.DOTALL):
        digest = b64encode(hashlib.sha256(code.encode()).digest()).decode()
        policy.append(f"{tag}-src 'sha256-{digest}'")
    own = {"Content-Type": "text/html; charset=utf-8", "Content-Security-Policy": "; ".join(policy)}
    return Answer(html.encode(), 200, _HEADERS | own)


def _without_data(error: str) -> str:
    parts = error.split(": ")
    if parts[0] in _ERRORS_WITHOUT_DATA:
        return error
    # A HandlerError goes on with the handler and table, then the type of its cause.
    kept = parts[: 3 if parts[0] == "HandlerError" else 1]
    return f"{': '.join(kept)}. The log has the details."
