"""Runs web apps: the examples under their real servers, and small ones on a thread."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn

import cdc_engine
from cdc_engine.cli.throwaway import free_port
from tests.support.helpers import PATIENCE, wait_until

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def environment(**variables):
    """Child processes import the same build as the tests."""
    path = [str(Path(cdc_engine.__file__).parents[1]), str(EXAMPLES.parents[1])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), **variables}


def client(url, **options):
    # With no connection kept, requests spread over the workers.
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(
        base_url=url, timeout=PATIENCE, trust_env=False, verify=False, limits=limits, **options
    )


class Server:
    """`python` with those arguments, in which PORT stands for a free port."""

    def __init__(self, folder, arguments, **variables):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.http = client(self.url)
        command = [sys.executable, *arguments.replace("PORT", str(port)).split()]
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment(**variables), start_new_session=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def answers(self, path):
        assert self.process.poll() is None, "the server ended"
        with suppress(httpx.TransportError):
            return self.http.get(path).is_success

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)


@contextmanager
def serving(app):
    port = free_port()
    config = uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started or not thread.is_alive())
        with client(f"http://127.0.0.1:{port}") as http:
            yield http
    finally:
        server.should_exit = True
        thread.join(PATIENCE)


class Events:
    """A Server-Sent Events stream. Each event is its data, or its name if it has one."""

    def __init__(self, http, path):
        self.response = http.send(http.build_request("GET", path), stream=True)
        self._lines = self.response.raise_for_status().iter_lines()

    def __iter__(self):
        return self

    def __next__(self):
        fields = []
        while (line := next(self._lines)) or not fields:
            if line.startswith(("event: ", "data: ")):
                fields.append(line.split(": ", 1))
        return fields[0][1] if fields[0][0] == "event" else "\n".join(text for _, text in fields)
