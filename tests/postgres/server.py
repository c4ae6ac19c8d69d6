"""PostgreSQL servers for tests.

CDC_TEST_POSTGRES_URL names a running server to use, as a superuser. Tests that restart a server or
change its settings still start their own. CDC_TEST_POSTGRES_VERSION picks a conda-forge build.
"""

import os
from contextlib import nullcontext
from urllib.parse import urlsplit

from cdc_engine.cli.throwaway import ThrowawayPostgres, installed_binaries
from tests.support import install
from tests.support.servers import shared_server


def conda_binaries(version):
    programs = ("postgres", "initdb", "pg_ctl", "pg_basebackup")
    # Where it is emulated, PostgreSQL crashes in a signal handler on qemu 7.2. It runs on 10.
    return install.conda_programs(f"postgresql={version}", *programs)


def binaries():
    if version := os.environ.get("CDC_TEST_POSTGRES_VERSION"):
        return conda_binaries(version)
    if not installed_binaries():
        install.apt_install("postgresql")
    return installed_binaries()


def own_server(**settings):
    defaults = {"fsync": "off", "max_replication_slots": 40, "max_wal_senders": 40}
    return ThrowawayPostgres(binaries(), **defaults | settings)


class RunningServer:
    def __init__(self, url):
        self._address = urlsplit(url)

    def url(self, database="postgres"):
        return self._address._replace(path=f"/{database}").geturl()


restartable_server = shared_server(own_server)


@shared_server
def common_server():
    url = os.environ.get("CDC_TEST_POSTGRES_URL")
    return nullcontext(RunningServer(url) if url else restartable_server())
