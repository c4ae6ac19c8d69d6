"""MongoDB deployments for tests.

CDC_TEST_MONGODB_URL names a running replica set to use, as a user with the root role. Tests that
restart a server or change its settings still start their own. CDC_TEST_MONGODB_VERSION picks the
conda-forge build.
"""

import os
import secrets
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from urllib.parse import urlsplit

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure

from cdc_engine.cli.throwaway import free_port
from tests.support import install
from tests.support.helpers import wait_until
from tests.support.servers import shared_server

VERSION = os.environ.get("CDC_TEST_MONGODB_VERSION", "8.0.23")
START_SECONDS = 150


def binaries():
    return install.conda_programs(f"mongodb={VERSION}", "mongod", "mongos")


class Process:
    """One mongod or mongos. Entering launches it, and `wait` returns once it answers."""

    def __init__(self, *options, program="mongod"):
        self.folder = Path(tempfile.mkdtemp(prefix="cdc_engine_mongodb_"))
        self.data = self.folder / "data"
        self.data.mkdir()
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._command = [binaries() / program, "--bind_ip=127.0.0.1", f"--port={self.port}"]
        self._command += ["--nounixsocket", "--setParameter=enableTestCommands=1", *options]
        self._command += ["--setParameter=diagnosticDataCollectionEnabled=false"]
        if program == "mongod":
            self._command += [f"--dbpath={self.data}", "--wiredTigerCacheSizeGB=0.5"]
            self._command += ["--setParameter=shutdownTimeoutMillisForSignaledShutdown=0"]

    def __enter__(self):
        self.launch()
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def launch(self, *options):
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen([*self._command, *options], stdout=log, stderr=log)

    def stop(self):
        self._process.terminate()
        self._process.wait(START_SECONDS)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def client(self):
        return MongoClient(self.address, directConnection=True, serverSelectionTimeoutMS=1000)

    def command(self, *arguments, **fields):
        with self.client() as client:
            return client.admin.command(*arguments, **fields)

    def wait(self, field="ok"):
        def answers():
            assert self._process.poll() is None, (self.folder / "log").read_text()[-3000:]
            with suppress(ConnectionFailure):
                return self.command("hello").get(field)

        wait_until(answers, START_SECONDS)


class ReplicaSet(ExitStack):
    """With `login`, it asks for a password, and `url` holds that of a root user."""

    def __init__(self, *options, members=1, login=False, name="rs0"):
        super().__init__()
        self.name = name
        self.password = secrets.token_hex(12) if login else None
        self._options = [f"--replSet={name}", *options]
        self._size = members

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.launch()
            self.initiate()
            on_failure.pop_all()
        return self

    def launch(self):
        if self.password:
            key = Path(self.enter_context(tempfile.TemporaryDirectory()), "key")
            key.touch(0o600)
            key.write_text(secrets.token_hex(24))
            self._options.append(f"--keyFile={key}")
        self.members = [self.enter_context(Process(*self._options)) for _ in range(self._size)]

    def initiate(self):
        for member in self.members:
            member.wait()
        first = self.members[0]
        hosts = [{"_id": n, "host": member.address} for n, member in enumerate(self.members)]
        first.command("replSetInitiate", {"_id": self.name, "members": hosts})
        wait_until(self.primary, START_SECONDS)
        if self.password:
            first.command("createUser", "root", pwd=self.password, roles=["root"])

    def primary(self):
        return next((m for m in self.members if m.command("hello")["isWritablePrimary"]), None)

    @property
    def hosts(self):
        return ",".join(member.address for member in self.members)

    def url(self, database=""):
        login = f"root:{self.password}@" if self.password else ""
        # A direct connection stays with a proxy, where discovery would go around it.
        topology = f"replicaSet={self.name}" + ("&directConnection=true" * (self._size == 1))
        return f"mongodb://{login}{self.hosts}/{database}?authSource=admin&{topology}"

    def restart(self, while_stopped=lambda data: None):
        (member,) = self.members
        member.stop()
        while_stopped(member.data)
        member.launch()
        member.wait("isWritablePrimary")

    def roll_oplog(self):
        """Discard all that the oplog holds now. It takes a server from `own_server`."""
        with MongoClient(self.url()) as client:
            oplog, now = client.local["oplog.rs"], client.admin.command("ping")["operationTime"]

            def rolled():
                client.filler.filler.replace_one({}, {"x": secrets.token_bytes(1 << 18)}, True)
                time.sleep(0.2)  # The server discards only what its last checkpoint covers.
                with suppress(OperationFailure):
                    return oplog.find_one(projection=["ts"])["ts"] > now

            client.admin.command("replSetResizeOplog", 1, minRetentionHours=0.0)
            wait_until(rolled)
            client.admin.command("replSetResizeOplog", 1, minRetentionHours=1.0)


class ShardedCluster(ExitStack):
    """Two shards of one member each, behind one mongos."""

    shards = ("east", "west")

    def __enter__(self):
        # Idle shards hold the merged stream back until their next periodic write.
        lively = "--setParameter=periodicNoopIntervalSecs=1"
        config = ReplicaSet("--configsvr", lively, name="config")
        shards = [ReplicaSet("--shardsvr", lively, name=name) for name in self.shards]
        with ExitStack() as on_failure:
            on_failure.push(self)
            for part in (config, *shards):
                self.push(part).launch()
            for part in (config, *shards):
                part.initiate()
            self.router = Process(f"--configdb=config/{config.hosts}", program="mongos")
            self.enter_context(self.router).wait()
            for shard in shards:
                self.router.command("addShard", f"{shard.name}/{shard.hosts}", name=shard.name)
            on_failure.pop_all()
        return self

    def url(self, database=""):
        return f"mongodb://{self.router.address}/{database}"


class RunningServer:
    def __init__(self, url):
        self._address = urlsplit(url)

    def url(self, database=""):
        query = self._address.query
        if "authsource=" not in query.lower():  # The path, which it defaults to, is replaced.
            query = f"authSource={self._address.path[1:] or 'admin'}&{query}".rstrip("&")
        return self._address._replace(path=f"/{database}", query=query).geturl()


def own_server():
    # The oplog is tiny, and only its retention time keeps `roll_oplog` from happening by itself.
    return ReplicaSet("--oplogSize=1", "--oplogMinRetentionHours=1", "--syncdelay=3", login=True)


restartable_server = shared_server(own_server)


@shared_server
def common_server():
    url = os.environ.get("CDC_TEST_MONGODB_URL")
    return nullcontext(RunningServer(url) if url else restartable_server())
