"""Redis servers for tests. CDC_TEST_REDIS_URL names a running one to share."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

import redis

from cdc_engine.cli.throwaway import free_port
from tests.support import install
from tests.support.helpers import wait_until
from tests.support.servers import shared_server


class RedisServer:
    """Durable unless `settings` say otherwise. Their underscores stand for hyphens."""

    def __init__(self, password=None, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="cdc_engine_redis_"))
        self.port = free_port()
        self.password = password or secrets.token_hex(12)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self._settings = {"appendonly": "yes", "appendfsync": "always", "save": "", **settings}

    def client(self):
        return redis.Redis("127.0.0.1", self.port, password=self.password)

    def start(self):
        command = [install.debian_program("redis-server", "redis-server"), "--bind", "127.0.0.1"]
        own = {"port": self.port, "requirepass": self.password, "logfile": "log"}
        for name, value in (own | self._settings).items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        self._process = subprocess.Popen(command, cwd=self.folder)
        wait_until(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(redis.ConnectionError), self.client() as client:
            return client.ping()


@shared_server
def _common_server():
    return nullcontext() if os.environ.get("CDC_TEST_REDIS_URL") else RedisServer()


def redis_url():
    """A server that other tests use too, so choose unique keys."""
    return os.environ.get("CDC_TEST_REDIS_URL") or _common_server().url
