"""A real PgBouncer in transaction mode, in front of a test server."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from cdc_engine.cli.throwaway import free_port
from tests.postgres.server import common_server
from tests.support import install
from tests.support.helpers import wait_until
from tests.support.servers import shared_server

# Round robin, so that a client's next transaction really meets another session.
_SETTINGS = """[databases]
* = host={server.hostname} port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = {folder}/users
pool_mode = transaction
server_round_robin = 1
default_pool_size = 4
min_pool_size = 2
"""


@shared_server
@contextmanager
def _port():
    server, port = urlsplit(common_server().url()), free_port()
    folder = Path(tempfile.mkdtemp(prefix="cdc_engine_pgbouncer_"))
    (folder / "users").write_text(f'"{server.username}" "{server.password}"\n')
    (folder / "ini").write_text(_SETTINGS.format(server=server, port=port, folder=folder))
    user = []
    if install.IS_ROOT:  # It refuses to run as root.
        user = ["-u", "nobody"]
        shutil.chown(folder, "nobody")
    program = install.debian_program("pgbouncer", "pgbouncer")
    process = subprocess.Popen([program, "-q", *user, folder / "ini"])

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listens)
        yield port
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)


def pooled(url):
    address = urlsplit(url)
    login = address.netloc.rpartition("@")[0]
    return address._replace(netloc=f"{login}@127.0.0.1:{_port()}").geturl()
