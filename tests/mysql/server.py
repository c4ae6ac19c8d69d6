"""MySQL and MariaDB servers for tests.

CDC_TEST_MYSQL_URL and CDC_TEST_MARIADB_URL name running servers to use, as a user with every
privilege. Tests that restart a server or change its settings still start their own.
CDC_TEST_MYSQL_VERSION picks a conda-forge build.
"""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pymysql

from cdc_engine.cli.throwaway import free_port
from tests.support import install
from tests.support.servers import shared_server

MYSQL_VERSION = os.environ.get("CDC_TEST_MYSQL_VERSION", "8.4.2")
GTIDS = {"gtid_mode": "ON", "enforce_gtid_consistency": "ON"}
NO_GTIDS = {"gtid_mode": "OFF", "enforce_gtid_consistency": "OFF"}
FULL = {"binlog_row_metadata": "FULL"}
_AS_ROOT = ["--user=root"] if install.IS_ROOT else []


class RunningServer:
    def __init__(self, url):
        self._address = urlsplit(url)

    def url(self, database=""):
        return self._address._replace(path=f"/{database}").geturl()

    def connect(self, database=None):
        address = self._address
        return pymysql.connect(
            host=address.hostname,
            port=address.port or 3306,
            user=unquote(address.username),
            password=unquote(address.password or ""),
            database=database,
            autocommit=True,
            ssl_disabled=not address.password,
            max_allowed_packet=1 << 30,
        )

    def sql(self, query, values=None):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(query, values)
            return list(cursor.fetchall())


class Throwaway(RunningServer):
    """Listens on a free local port. Its data starts as a copy of a cached, empty folder."""

    def __init__(self, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix=f"cdc_engine_{self.scheme}_"))
        self.data = self.folder / "data"
        self.port = free_port()
        self.settings = {
            "server_id": self.port,
            "log_bin": "binlog",
            "sync_binlog": 0,
            "innodb_flush_log_at_trx_commit": 2,
            "max_allowed_packet": 1 << 28,
            "max_connections": 500,
            **self.defaults,
            **settings,
        }
        self._process = None
        super().__init__(f"{self.scheme}://root@127.0.0.1:{self.port}")

    def __enter__(self):
        try:
            shutil.copytree(self._template(), self.data)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self._process:
            self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        settings = {
            "datadir": self.data,
            "port": self.port,
            "bind_address": "127.0.0.1",
            "socket": self.folder / "socket",
            "pid_file": self.folder / "pid",
            "tmpdir": self.folder,
            **self.settings,
        }
        options = [f"--{name}={value}" for name, value in settings.items() if value is not None]
        log = self.folder / "log"
        with log.open("a") as output:
            command = [self.program(), "--no-defaults", *_AS_ROOT, *options]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        while self._process.poll() is None:
            with suppress(pymysql.OperationalError):
                return self.connect().close()
            time.sleep(0.05)
        raise RuntimeError(f"The server ended:\n{log.read_text()[-3000:]}")

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _template(self):
        template = install.CACHE / f"{self.template_name()}-data"
        with install.one_installer(template.name):
            if not template.exists():
                unfinished = template.with_name(f"{template.name}.new")
                shutil.rmtree(unfinished, ignore_errors=True)
                subprocess.run(self.initializer(unfinished), check=True, capture_output=True)
                (unfinished / "auto.cnf").unlink(missing_ok=True)  # Each copy gets its own UUID.
                unfinished.rename(template)
        return template


class MySQL(Throwaway):
    scheme = "mysql"
    _STORAGE = {"innodb_use_native_aio": 0, "innodb_redo_log_capacity": 32 << 20}
    # TLS is off until a test asks for it, since an emulated handshake is slow.
    defaults = {"mysqlx": "OFF", "performance_schema": "OFF", "tls_version": "", **_STORAGE}

    def program(self):
        return install.conda_programs(f"mysql-server={MYSQL_VERSION}", "mysqld") / "mysqld"

    def template_name(self):
        return f"mysql-{MYSQL_VERSION}"

    def initializer(self, data):
        options = [f"--{name}={value}" for name, value in self._STORAGE.items()]
        options += ["--initialize-insecure", "--skip-log-bin", f"--datadir={data}"]
        return [self.program(), "--no-defaults", *_AS_ROOT, *options]


class MariaDB(Throwaway):
    scheme = "mariadb"
    defaults = {"binlog_format": "ROW", "innodb_log_file_size": 32 << 20, "skip_name_resolve": 1}
    defaults["ssl"] = 0  # From 11.4 on it is the default.

    def program(self):
        return install.debian_program("mariadbd", "mariadb-server")

    def template_name(self):
        banner = subprocess.run([self.program(), "--version"], capture_output=True, text=True)
        return f"mariadb-{banner.stdout.split()[2]}"

    def initializer(self, data):
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        options += [f"--innodb-log-file-size={32 << 20}", f"--datadir={data}"]
        program = install.debian_program("mariadb-install-db", "mariadb-server")
        return [program, "--no-defaults", *_AS_ROOT, *options]


SETUPS = {
    "mysql-gtid-full": lambda: MySQL(**GTIDS, **FULL),
    "mysql-stock": lambda: MySQL(**NO_GTIDS),
    "mariadb-stock": MariaDB,
    "mysql-gtid": lambda: MySQL(**GTIDS),
    "mysql-full": lambda: MySQL(**NO_GTIDS, **FULL),
    "mariadb-full": lambda: MariaDB(**FULL),
}


@shared_server
def restartable_server(setup):
    """A server that a test may restart or reconfigure, if it puts things back."""
    return SETUPS[setup]()


@shared_server
def common_server(setup):
    url = os.environ.get(f"CDC_TEST_{setup.partition('-')[0].upper()}_URL")
    return nullcontext(RunningServer(url) if url else restartable_server(setup))
