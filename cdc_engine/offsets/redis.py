"""Positions in Redis hashes named `cdc_engine:NAME`."""

from __future__ import annotations

import re
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, Final
from urllib.parse import urlsplit

from cdc_engine import urls
from cdc_engine.errors import CDCError, ConfigurationError, OffsetStoreError, OffsetStoreUnavailable
from cdc_engine.offsets.base import STORE_TIMEOUT, Record, SharedStore
from cdc_engine.offsets.deadline import in_time

try:
    import redis
except ImportError:
    raise ConfigurationError(
        'The Redis store needs an extra: pip install ".[redis]" in the checkout.'
    ) from None

_PREFIX: Final = "cdc_engine:"
# A client may send it again after a lost answer, and then finds its own version.
_SWAP: Final = """
local stored = redis.call('HGET', KEYS[1], 'version')
if stored == ARGV[1] and redis.call('HGET', KEYS[1], 'state') == ARGV[2] then return 1 end
if stored ~= (ARGV[3] or false) then return 0 end
redis.call('HSET', KEYS[1], 'version', ARGV[1], 'state', ARGV[2])
return 1
"""
_PASSING: Final = re.compile(
    r"\b(MISCONF|BUSY|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|OOM|READONLY)\b"
)
_UNCHECKED: Final = "If the service is durable by other means, pass RedisStore(..., check=False)."


class RedisStore(SharedStore):
    """Takes a URL or a `redis.Redis`.

    It refuses a server that would forget the position in a restart or evict it, unless `check` is
    False: to the engine, a forgotten position can look like a first run.
    """

    def __init__(self, url: str | redis.Redis, *, check: bool = True) -> None:
        self._check = check
        self._checked = self._has_worked = False
        self._owns_client = isinstance(url, str)
        if isinstance(url, str):
            url = urls.escape_password(urls.normalize(url)[1])
            self._shown = urls.redact(url)
            self._client: Any = self._client_for(url)
        elif hasattr(url, "hmget") and not iscoroutinefunction(url.execute_command):
            self._shown, self._client = type(url).__name__, url
        else:
            raise ConfigurationError("RedisStore takes a URL or a synchronous redis.Redis.")

    def __repr__(self) -> str:
        return f"RedisStore({self._shown!r})"

    def read(self, key: str) -> Record | None:
        command = ("HMGET", _PREFIX + key, "state", "version")
        state, version = self._run(lambda: self._client.execute_command(*command, NEVER_DECODE=[]))
        if state is None and version is None:
            return None
        if state is None or version is None:
            raise OffsetStoreError(
                f"The hash {_PREFIX + key!r} in {self!r} is corrupt. Restore it from a backup."
            )
        return Record(state, version.decode(errors="replace"))

    def swap(self, key: str, expected: str | None, record: Record) -> bool:
        values = [record.version, record.value, *([] if expected is None else [expected])]
        return bool(self._run(lambda: self._client.eval(_SWAP, 1, _PREFIX + key, *values)))

    def delete(self, key: str) -> None:
        self._run(lambda: self._client.delete(_PREFIX + key))

    def close(self) -> None:
        self._checked = False
        if self._owns_client:
            self._client.connection_pool.disconnect(inuse_connections=False)

    def _client_for(self, url: str) -> redis.Redis:
        timeouts = {"socket_timeout": STORE_TIMEOUT, "socket_connect_timeout": STORE_TIMEOUT}
        try:
            # redis-py would take any other path for database 0.
            if re.fullmatch(r"/?\d*/?", urlsplit(url).path):
                client: redis.Redis = redis.Redis.from_url(url, **timeouts)
                pool = client.connection_pool
                pool.connection_class(**pool.connection_kwargs)  # Refuses unknown options.
                return client
        except (ValueError, TypeError, redis.RedisError):
            pass  # Its message may quote the password.
        raise ConfigurationError(
            f"Cannot use {self._shown}. Check its port, database number and options, and write "
            "it as in redis://:password@host:6379/0, or with rediss:// for TLS."
        )

    def _run(self, command: Callable[[], Any]) -> Any:
        def checked() -> Any:
            if self._check and not self._checked:
                self._require_durability()
            self._checked = self._has_worked = True
            return command()

        try:
            return in_time(checked)
        except (redis.RedisError, OSError) as error:
            self.close()  # Another server may answer next.
            raise self._explain(error) from None

    def _require_durability(self) -> None:
        try:
            info = self._client.info()
        except redis.ResponseError as error:
            if _PASSING.search(str(error)):
                raise
            raise ConfigurationError(
                f"{self!r} refuses INFO, which shows whether it is durable. Allow it. {_UNCHECKED}"
            ) from None
        if info.get("role") == "slave" and not self._has_worked:
            raise ConfigurationError(f"{self!r} is a replica. Pass the URL of its primary.")
        problems = []
        if not info.get("aof_enabled"):
            problems.append("would forget the position in a crash (run CONFIG SET appendonly yes)")
        if info.get("maxmemory") and str(info.get("maxmemory_policy")).startswith("allkeys"):
            problems.append("may evict the position (run CONFIG SET maxmemory-policy noeviction)")
        if problems:
            raise ConfigurationError(
                f"{self!r} {' and '.join(problems)}. Put that in redis.conf too. {_UNCHECKED}"
            )

    def _explain(self, error: Exception) -> CDCError:
        said, errors = f"{self!r}: {str(error).rstrip('.')}.", redis.exceptions
        if isinstance(error, errors.AuthenticationError):
            return ConfigurationError(f"{said} Check the user and the password.")
        if isinstance(error, errors.NoPermissionError) or re.search("ACL|can't (run|access)", said):
            return ConfigurationError(
                f"{said} Run: ACL SETUSER name ~{_PREFIX}* +info +eval +hget +hmget +hset +del"
            )
        if re.search("DB index|CERTIFICATE_VERIFY", said):
            return ConfigurationError(f"{said} Check the URL.")
        refused = isinstance(error, errors.ResponseError) and not _PASSING.search(said)
        if refused and not isinstance(error, errors.ReadOnlyError | errors.OutOfMemoryError):
            return OffsetStoreError(said)
        return OffsetStoreUnavailable(said)
