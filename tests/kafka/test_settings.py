"""The mock speaks neither SASL nor TLS, so a client that tries them shows it by failing."""

import logging
import traceback

import pytest
from confluent_kafka import KafkaError

from cdc_engine import CDCError, ConfigurationError, Engine, SourceUnavailable, testing, urls
from cdc_engine.sinks.kafka import KafkaSink
from cdc_engine.sources import source_from_url
from cdc_engine.sources.kafka import KafkaSource

SECRET = "hunter2"
EVENT = testing.event("orders", after={"id": 1})
LOGIN = {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": "app"}


@pytest.mark.parametrize(
    ("url", "brokers", "settings"),
    [
        ("kafka://a:9092,b:9093/shop", "a:9092,b:9093", {}),
        ("kafka://[::1]:9092,[::1]:9093/shop", "[::1]:9092,[::1]:9093", {}),
        ("kafka://app:p%40ss@a/shop", "a", LOGIN | {"sasl.password": "p@ss"}),
        ("kafka://app:p@s/s?+@a:9092/shop", "a:9092", LOGIN | {"sasl.password": "p@s/s?+"}),
        (
            "kafka://app:pw@a/shop?sasl.mechanisms=SCRAM-SHA-512",
            "a",
            LOGIN | {"sasl.password": "pw", "sasl.mechanism": "SCRAM-SHA-512"},
        ),
        (
            "kafka://a:9092/shop?sasl.username=me@example&sasl.password=a+b@c/d",
            "a:9092",
            {"sasl.username": "me@example", "sasl.password": "a+b@c/d"},
        ),
        (
            "kafka://app:pw@a:9092/shop?ssl.key.password=x@y",
            "a:9092",
            LOGIN | {"sasl.password": "pw", "ssl.key.password": "x@y"},
        ),
    ],
)
def test_a_url_becomes_client_settings(url, brokers, settings):
    source = source_from_url(url)
    assert source.cluster.config == {"bootstrap.servers": brokers, **settings}
    assert repr(source) == f"KafkaSource('kafka://{brokers}/shop')"


def test_config_overrides_the_url_and_may_hold_callables():
    config = {"client.id": "b", "oauth_cb": print}
    assert KafkaSource("kafka://a/shop?client.id=a", config).cluster.config.items() > config.items()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"security.protocol": "SSL"}, "SSL"),
        ({"security.protocol": "SASL_PLAINTEXT"}, "SASL"),
        ({"ssl.ca.location": "missing.pem"}, "ssl.ca.location"),
        ({"sasl.mechanism": "PLANE"}, "PLANE"),
        ({"security.protocol": SECRET}, "security.protocol"),
        ({"sasl.pasword": SECRET}, "sasl.pasword"),
    ],
)
def test_security_settings_reach_the_client_and_no_password_shows(broker, caplog, settings, cause):
    caplog.set_level(logging.DEBUG)
    sink = KafkaSink(
        f"kafka://app:{SECRET}@{broker.address}", {"delivery.timeout.ms": 500, **settings}
    )
    with pytest.raises(CDCError, match=cause) as raised:
        sink([EVENT])
    shown = [repr(sink), caplog.text, *traceback.format_exception(raised.value)]
    assert SECRET not in "".join(shown)
    assert broker.topics() == set()


def test_the_source_takes_the_same_settings(broker):
    engine = Engine(
        f"kafka://app:{SECRET}@{broker.address}/shop?ssl.ca.location=missing.pem", name="test"
    )
    engine.on_change(print)
    with pytest.raises(ConfigurationError, match="ssl.ca.location") as raised:
        engine.run(until_caught_up=True)
    assert SECRET not in f"{raised.value}{engine!r}{engine.status()}"


@pytest.mark.parametrize(
    "url", [f"kafka://app:{SECRET}@a:9092/shop", f"kafka://a:1,b:2/shop?sasl.password={SECRET}"]
)
def test_a_printed_url_has_no_password(url):
    assert SECRET not in urls.redact(url)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        (f"kafka://app:{SECRET}@a:9092", "prefix"),
        (f"kafka://app:{SECRET}@", "no Kafka address"),
        (f"postgresql://app:{SECRET}@a/shop", "no Kafka address"),
        ("kafka://a/shop?enable.auto.commit=true", "enable.auto.commit"),
        ("kafka://a/shop?auto.offset.reset=latest", "auto.offset.reset"),
        ("kafka://a/shop?group.id=other", "name is the group"),
        ("kafka://a/shop?partition.assignment.strategy=range", "partition.assignment.strategy"),
        ("kafka://a/shop?enable.partition.eof=false", "enable.partition.eof"),
    ],
)
def test_a_wrong_url_is_explained(url, advice):
    with pytest.raises(ConfigurationError, match=advice) as raised:
        KafkaSource(url)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("login", "code", "expected"),
    [
        ("Invalid username or password", KafkaError._TRANSPORT, ConfigurationError),
        ("Invalid username or password", KafkaError.REBALANCE_IN_PROGRESS, SourceUnavailable),
        (
            "SaslAuthenticateRequest failed: Local: Broker transport failure",
            KafkaError._TRANSPORT,
            SourceUnavailable,
        ),
    ],
    ids=["refused", "unrelated", "cut"],
)
def test_only_a_refused_login_is_not_retried(login, code, expected):
    cluster = KafkaSource("kafka://a/shop").cluster
    cluster.client(dict, {})["error_cb"](KafkaError(KafkaError._AUTHENTICATION, login))
    assert type(cluster.explain(KafkaError(code))) is expected
