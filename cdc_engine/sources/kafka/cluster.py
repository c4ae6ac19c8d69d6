"""A Kafka URL and its client settings, for the source and the sink."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, Final, TypeVar
from urllib.parse import parse_qsl, unquote

from cdc_engine.errors import CDCError, ConfigurationError, SourceUnavailable

try:
    from confluent_kafka import KafkaError, KafkaException
except ImportError:
    raise ConfigurationError('Kafka needs its extra. Run: pip install ".[kafka]"') from None

Client = TypeVar("Client")

TIMEOUT: Final = 5.0

_BROKER: Final = r"(?:[\w.\-]+|\[[\da-f:.]+\])(?::\d+)?"
# The login is as short as it can be, so that an "@" in a setting's value does not end one.
_URL: Final = re.compile(
    r"(?:kafka://)?(?!\w+://)(?:(?P<user>[^:/?]*):(?P<password>.*?)@)??"
    rf"(?P<brokers>{_BROKER}(?:, ?{_BROKER})*)"
    r"(?:/(?P<path>[\w.\-]*)/?)?(?:\?(?P<query>[\w.]+=.*)?)?",
    re.IGNORECASE,
)
_REFUSALS: Final = (
    KafkaError._AUTHENTICATION,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
_NO_ANSWER: Final = (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT)
# librdkafka also calls it a failed login if the connection ends during one, as in a restart.
_CUT_LOGIN: Final = re.compile(r"Local: (Broker transport|Broker handle|Timed out)")


class Cluster:
    def __init__(self, url: str, config: Mapping[str, Any] | None) -> None:
        parts = _URL.fullmatch(url.strip().strip("'\""))
        if not parts:
            raise ConfigurationError(
                "That is no Kafka address. Write it as in kafka://host:9092,other:9092, with "
                "client settings as in ?security.protocol=SSL."
            )
        self.brokers = parts["brokers"]
        self.path = parts["path"] or ""
        self.config: dict[str, Any] = {"bootstrap.servers": self.brokers}
        if parts["user"]:
            self.config |= {
                "security.protocol": "SASL_SSL",
                "sasl.mechanism": "PLAIN",
                "sasl.username": unquote(parts["user"]),
                "sasl.password": unquote(parts["password"]),
            }
        self.config.update(parse_qsl((parts["query"] or "").replace("+", "%2B")))
        self.config.update(config or {})
        if "sasl.mechanisms" in self.config:  # librdkafka's other name for it.
            self.config["sasl.mechanism"] = self.config.pop("sasl.mechanisms")
        self._trouble: KafkaError | None = None

    def __str__(self) -> str:
        return f"kafka://{self.brokers}/{self.path}".rstrip("/")

    def forbid(
        self,
        settings: Mapping[str, tuple[str, ...]],
        reason: str = "with that value, changes can be lost",
    ) -> None:
        """Refuse these settings unless they have one of the listed values."""
        for name, safe in settings.items():
            if name in self.config and str(self.config[name]).lower() not in safe:
                raise ConfigurationError(f"Leave out {name}: {reason}.")

    def client(self, make: Callable[..., Client], defaults: Mapping[str, Any]) -> Client:
        own = {"error_cb": self._note, "logger": logging.getLogger("cdc_engine.kafka")}
        try:
            return make({**own, **defaults, **self.config})
        except KafkaException as error:
            said = error.args[0].str()
            if "sasl.password" in self.config or "ssl.key.password" in self.config:
                said = re.sub(r'"(?![a-z]+\.[a-z.]+")[^"]*"', '"***"', said)
            raise ConfigurationError(f"The settings for {self} are not valid: {said}") from None

    def explain(self, error: KafkaError) -> CDCError:
        """A call only times out. Why it did is told apart from it, to the error callback."""
        trouble, self._trouble = self._trouble, None
        said = f"{self}: {error.str()}" + (f" ({trouble.str()})" if trouble else "")
        cause = trouble if trouble and error.code() in _NO_ANSWER else error
        if cause.code() in _REFUSALS and not _CUT_LOGIN.search(cause.str()):
            return ConfigurationError(f"{said}. Check the login and its permissions.")
        return SourceUnavailable(said)

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error
