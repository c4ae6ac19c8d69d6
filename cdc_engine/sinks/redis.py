"""Debezium's records, in one Redis stream for each topic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from cdc_engine import urls
from cdc_engine.errors import CDCError, ConfigurationError
from cdc_engine.events import ChangeEvent
from cdc_engine.sinks.records import TYPES_HEADER, Encoder

try:
    import redis
except ImportError:
    raise ConfigurationError('Redis needs its extra. Run: pip install ".[redis]"') from None

_TIMEOUT: Final = 30.0


class RedisStreamsSink:
    """A batch handler that adds each batch in one transaction.

    An entry has the fields `key`, `value` and the record's headers. A null is an empty field.
    With `max_length`, Redis discards a stream's oldest entries beyond about that many.
    """

    def __init__(
        self,
        url: str | redis.Redis,
        *,
        max_length: int | None = None,
        schema: bool = False,
        **modes: str,
    ) -> None:
        if max_length is not None and (type(max_length) is not int or max_length < 1):
            raise ConfigurationError("max_length= is a whole number, 1 or more.")
        self._client = _client(url) if isinstance(url, str) else url
        self._max_length = max_length
        self._encoder = Encoder(schema, False, modes)

    def __call__(self, events: Sequence[ChangeEvent]) -> None:
        batch = [events] if isinstance(events, ChangeEvent) else events
        with self._client.pipeline() as transaction:
            for topic, key, value, headers in self._encoder.records(batch):
                fields = [*headers, ("key", key), ("value", value)]
                entry: Any = {name: data or b"" for name, data in fields if name != TYPES_HEADER}
                transaction.xadd(topic, entry, maxlen=self._max_length)
            try:
                results = transaction.execute(raise_on_error=False)
            except redis.ResponseError as error:  # The whole transaction was refused.
                results = [error]
        # Raised anew, since the client's own message quotes the row.
        if refusal := next((result for result in results if isinstance(result, Exception)), None):
            said = str(refusal).rpartition(" of pipeline caused error: ")[2]
            raise CDCError(f"Redis refused an entry: {said}")


def _client(url: str) -> redis.Redis:
    url = urls.escape_password(urls.normalize(url)[1])
    try:
        return redis.Redis.from_url(url, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT)
    except ValueError:
        raise ConfigurationError(
            f"Cannot use {urls.redact(url)}. Write it as in redis://:password@host:6379/0."
        ) from None
